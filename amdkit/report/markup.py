"""Filling the page templates. Everything put into one is escaped, and embedded in the file."""

import base64
import datetime
import functools
import io
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from amdkit import __version__
from amdkit.errors import some_of
from amdkit.evaluation import wording
from amdkit.files import PathLike, write_text
from amdkit.words import count, plural

LONGEST_SIDE = 640


def data_uri(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def picture_uri(picture: Image.Image) -> str:
    """A small copy of the pixels alone: a scan's own metadata may name its patient."""
    small = picture.convert("RGB")
    small.info = {}
    small.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
    content = io.BytesIO()
    small.save(content, "JPEG", quality=85)
    return data_uri(content.getvalue(), "jpeg")


@functools.cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("amdkit.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"picture": picture_uri, "thousands": "{:,}".format}
    environment.globals |= {"count": count, "plural": plural, "some_of": some_of}
    environment.globals |= {"words": wording, "version": __version__}
    return environment


def write_page(path: PathLike, template: str, **content: Any) -> Path:
    """Render a template that extends `base.html`, which needs `title` and `marks`."""
    page = _environment().get_template(template).render(today=datetime.date.today(), **content)
    write_text(path, page)
    return Path(path)
