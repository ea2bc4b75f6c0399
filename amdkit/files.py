"""Writing files so that nothing is ever half written or overwritten by mistake."""

import json
import os
import secrets
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from amdkit.errors import UserError

PathLike = str | os.PathLike[str]
DRAFTS = ".*." + "[0-9a-f]" * 8 + ".*"  # What `atomic_path` leaves behind when it is killed.


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a hidden sibling with the same suffix, which replaces `path` once it is whole."""
    target = Path(path)
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".{target.stem}.{secrets.token_hex(4)}{target.suffix}")
    try:
        yield draft
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_text(path: PathLike, text: str) -> None:
    with atomic_path(path) as draft:
        draft.write_text(text, encoding="utf-8")


def write_json(path: PathLike, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def read_json(path: PathLike) -> Any:
    return json.loads(Path(path).read_text(encoding="utf-8"))


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise UserError(f"{path} is not a TOML file in UTF-8: {error}") from error


def already_exists(path: Path, other_cure: str = "") -> UserError:
    return UserError(
        f"{path} already exists, and amdkit never overwrites results. "
        f"Give --out a new name{other_cure}."
    )


def check_output_folder(path: PathLike) -> Path:
    """Refuse an output folder that already holds something. Creates nothing."""
    folder = Path(path).expanduser()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise already_exists(folder)
    return folder
