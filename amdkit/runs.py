"""A run folder: the names of its files, and reading it back."""

from __future__ import annotations

import html
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import pandas as pd

from amdkit.backend import load_keras
from amdkit.errors import UserError
from amdkit.evaluation.predictions import read_predictions
from amdkit.evaluation.summary import summarise
from amdkit.files import PathLike, read_json
from amdkit.models.compression import COMPRESSED

if TYPE_CHECKING:
    import keras

FORMAT_VERSION = 1
CONFIG = "config.json"
SPLIT = "split.csv"
LEFT_OUT = "left_out.csv"
HISTORY = "history.csv"
MODEL = "model.keras"
FAST_COPY = "fast.onnx"
PREDICTIONS = "predictions.csv"
VALIDATION = "validation.csv"
METRICS = "metrics.json"
AUDIT = "audit.json"
REPORT = "report.html"
SEEN = "seen.npz"
FAMILIARITY = "familiarity.npz"
CHECKPOINT = "checkpoint.npz"
FUSION = "fusion"
COMPARISON = "comparison"


def inline_page(path: Path) -> str:
    """A self-contained page as a notebook shows it, with its styles kept to itself."""
    page = html.escape(path.read_text(encoding="utf-8"))
    return f'<iframe srcdoc="{page}" sandbox style="width:100%;height:50em;border:0"></iframe>'


@dataclass(frozen=True, repr=False)
class Results:
    """A folder with predictions, their metrics and a report."""

    folder: Path

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return dict(read_json(self.folder / METRICS))

    @cached_property
    def predictions(self) -> pd.DataFrame:
        return read_predictions(self.folder / PREDICTIONS)

    @property
    def report(self) -> Path:
        return self.folder / REPORT

    def __fspath__(self) -> str:
        return str(self.folder)

    def __repr__(self) -> str:
        return f"{summarise(self.metrics)}\nReport: {self.report}"

    def _repr_html_(self) -> str:
        return inline_page(self.report)


class Described:
    """A model with a config: a run, or an export of one."""

    @cached_property
    def config(self) -> dict[str, Any]:
        raise NotImplementedError

    @property
    def classes(self) -> list[str]:
        return list(self.config["classes"])

    @property
    def image_size(self) -> int:
        return int(self.config["preprocessing"]["image_size"])


@dataclass(frozen=True, repr=False)
class Run(Results, Described):
    """A trained model, and its results on the test patients."""

    model_file: str = MODEL

    @cached_property
    def config(self) -> dict[str, Any]:
        return read_config(self.folder)

    @property
    def finished(self) -> bool:
        """False while it trains, and where a time limit stopped it."""
        return bool(self.config.get("training", {}).get("finished"))

    @property
    def is_fusion(self) -> bool:
        return "fusion" in self.config["training"]

    @cached_property
    def history(self) -> pd.DataFrame:
        return pd.read_csv(self.folder / HISTORY, dtype={"fold": str})

    @cached_property
    def model(self) -> keras.Model:
        saving, path = load_keras().saving, self.folder / self.model_file
        try:
            return saving.load_model(path, compile=False)
        except (OSError, ValueError, TypeError) as error:
            if custom := re.search(r"Could not locate (?:class|function) '(\w+)'", str(error)):
                raise UserError(
                    f"{path} needs the code of its custom layer {custom[1]}, and amdkit runs none "
                    "unasked. If you trust the file that defines it, add --layers FILE.py, or in "
                    f"Python import it first. The run's model was {self.config['recipe']['model']}."
                ) from error
            raise UserError(
                f"{path} cannot be opened: {str(error).splitlines()[0]} "
                "Copy the run folder again, whole."
            ) from error

    def fold_folder(self, name: str) -> Path:
        return self.folder / f"fold-{quote(name, safe='')}"

    def predict(self, data: PathLike, out: PathLike | None = None, **options: Any) -> pd.DataFrame:
        """`amdkit.predict` with this run."""
        import amdkit

        return amdkit.predict(self, data, out, **options)


def read_config(folder: Path) -> dict[str, Any]:
    try:
        config = dict(read_json(folder / CONFIG))
        version = config["format_version"]
    except (OSError, ValueError, TypeError, KeyError) as error:
        raise UserError(
            f"{folder} is not a run folder: it has no readable {CONFIG} from amdkit. "
            "Give the folder that `amdkit train --out` wrote."
        ) from error
    if version > FORMAT_VERSION:
        raise UserError(f"{folder} was written by a newer amdkit. Upgrade amdkit to open it.")
    return config


def open_run(run: PathLike) -> Run:
    """The finished run in a folder, which may also be named by one of its model files."""
    if isinstance(run, Run):
        return run
    folder = Path(run).expanduser()
    opened = Run(folder.parent, folder.name) if folder.name in (MODEL, COMPRESSED) else Run(folder)
    if "training" not in opened.config:
        raise UserError(
            f"The run in {opened.folder} did not finish. Repeat its command with --resume."
        )
    return opened
