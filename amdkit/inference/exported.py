"""An exported model: its formats, and the description that travels inside each."""

import json
import math
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd

import amdkit
from amdkit.errors import UserError
from amdkit.evaluation.familiarity import Familiarity, load_familiarity
from amdkit.files import PathLike
from amdkit.inference import runtimes
from amdkit.runs import CONFIG, FAMILIARITY, Described, Run, open_run
from amdkit.words import count

EXPORT_VERSION = 1
KEY = "amdkit"
IN_ARCHIVE = "amdkit.json"
IN_SAVEDMODEL = "assets.extra/amdkit.json"


def _in_onnx(path: Path) -> str:
    import onnx

    model = onnx.load(path, load_external_data=False)
    return {entry.key: entry.value for entry in model.metadata_props}[KEY]


def _in_openvino(path: Path) -> str:
    (entry,) = ElementTree.parse(path).iterfind(f"rt_info/{KEY}")
    return entry.attrib["value"]


def _in_litert(path: Path) -> str:
    with zipfile.ZipFile(path) as archive:
        return archive.read(IN_ARCHIVE).decode()


@dataclass(frozen=True)
class Format:
    suffix: str  # Empty for a folder.
    read_description: Callable[[Path], str]
    load: Callable[[Path], runtimes.Runner]


FORMATS = {
    "savedmodel": Format("", lambda p: (p / IN_SAVEDMODEL).read_text(), runtimes.run_savedmodel),
    "onnx": Format(".onnx", _in_onnx, runtimes.run_onnx),
    "litert": Format(".tflite", _in_litert, runtimes.run_litert),
    "openvino": Format(".xml", _in_openvino, runtimes.run_openvino),
}


def describe(run: Run, int8: bool) -> str:
    """What `predict` needs of a run, under the keys of its config. No path or patient id."""
    config, usual = run.config, load_familiarity(run.folder / FAMILIARITY)
    description = {
        "export_version": EXPORT_VERSION,
        "amdkit": amdkit.__version__,
        "precision": "int8" if int8 else "float32",
        "classes": run.classes,
        "preprocessing": config["preprocessing"],
        "recipe": {name: config["recipe"][name] for name in ("slices", "plane", "positive")},
        "training": {name: config["training"][name] for name in ("threshold", "uncertain_below")},
        "data": {"synthetic": config["data"]["synthetic"]},
        "familiarity": {
            "examples": usual.examples.tolist(),
            "whitening": usual.whitening.tolist(),
            "limit": usual.limit if math.isfinite(usual.limit) else None,
        },
    }
    return json.dumps(description, allow_nan=False)


@dataclass(frozen=True)
class Check:
    """An export beside the Keras model, on the same scans."""

    noun: str
    images: int
    same_class: int
    largest_change: float

    def __str__(self) -> str:
        return (
            f"On {count(self.images, self.noun)}, it gives the Keras model's class for "
            f"{self.same_class:,}, and changes no probability by more than "
            f"{self.largest_change:.2g}."
        )


@dataclass(frozen=True, repr=False)
class Export(Described):
    path: Path
    format: str
    check: Check | None = None

    @cached_property
    def config(self) -> dict[str, Any]:
        try:
            config = dict(json.loads(FORMATS[self.format].read_description(self.path)))
            newer = config["export_version"] > EXPORT_VERSION
        except Exception as error:  # Each format's parser has errors of its own.
            raise UserError(
                f"{self.path} is missing or damaged, or `amdkit export` did not write it, so its "
                "classes are unknown. Give a run folder, or a whole copy of an export."
            ) from error
        if newer:
            raise UserError(f"{self.path} was written by a newer amdkit. Upgrade to open it.")
        return config

    @property
    def familiarity(self) -> Familiarity:
        saved = self.config["familiarity"]
        examples, whitening = np.array(saved["examples"], "float32"), np.array(saved["whitening"])
        return Familiarity(examples, whitening, saved["limit"] or math.inf)

    @cached_property
    def runner(self) -> runtimes.Runner:
        try:
            return FORMATS[self.format].load(self.path)
        except UserError:
            raise
        except Exception as error:
            beside = ", with its .bin file beside it" if self.format == "openvino" else ""
            raise UserError(
                f"{self.path} cannot be opened ({' '.join(str(error).split())[-200:]}). "
                f"Copy it again, whole{beside}."
            ) from error

    def predict(self, data: PathLike, out: PathLike | None = None, **options: Any) -> pd.DataFrame:
        """`amdkit.predict` with this export."""
        return amdkit.predict(self, data, out, **options)

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        title = f"Export: {self.path} ({self.format}, {self.config['precision']})"
        return f"{self.check}\n{title}" if self.check else title


def open_model(source: PathLike) -> Run | Export:
    """The run or the export at a path, which may be the folder that was made for an export."""
    if isinstance(source, Run | Export):
        return source
    path = Path(source).expanduser()
    if (path / "saved_model.pb").exists():
        return Export(path, "savedmodel")
    for name, kind in FORMATS.items():
        if kind.suffix and not (path / CONFIG).exists():
            file = path / f"model{kind.suffix}" if path.is_dir() else path
            if file.suffix.lower() == kind.suffix and (file is path or file.exists()):
                return Export(file, name)
    return open_run(path)
