"""Exporting a run: convert in a scratch folder, check against Keras, then move into place."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from amdkit.backend import choose_backend
from amdkit.data.scans import Scans
from amdkit.errors import UserError
from amdkit.files import already_exists
from amdkit.inference import runtimes
from amdkit.inference.exported import FORMATS, Check, Export, describe
from amdkit.inference.fast_copy import float_tolerance
from amdkit.inference.predict import keras_scores, label_scores
from amdkit.runs import Run, open_run

NEED_TENSORFLOW = ("savedmodel", "litert")
MOST_CHANGED_BY_INT8 = 0.05
EXAMPLES = "examples.npy"


def require_libraries(kind: str, int8: bool) -> None:
    """Name what is missing before any work is done."""
    if kind in NEED_TENSORFLOW and not find_spec("tensorflow"):
        raise UserError(f"Only TensorFlow writes the {kind} format. Run: pip install tensorflow")
    if kind == "litert":
        runtimes.load_litert()
    if kind == "openvino":
        runtimes.load_openvino("nncf" if int8 else "openvino")


def destination(out: Path, kind: str) -> Path:
    """`out` names the file if it has the format's suffix, and otherwise a new folder."""
    suffix = FORMATS[kind].suffix
    if out.suffix.lower() != suffix and out.suffix.lower() in (
        ".onnx",
        ".tflite",
        ".xml",
        ".keras",
    ):
        wanted = f"a name that ends in {suffix}" if suffix else "the name of a folder"
        raise UserError(
            f"{out.name} is a name for another format. For {kind}, give --out {wanted}."
        )
    is_file = suffix and out.suffix.lower() == suffix
    for path in [out, out.with_suffix(".bin")] if is_file and kind == "openvino" else [out]:
        if os.path.lexists(path) and (is_file or not path.is_dir() or any(path.iterdir())):
            raise already_exists(path)
    return out if is_file or not suffix else out / f"model{suffix}"


def _convert(run: Run, kind: str, draft: Path, examples: np.ndarray | None) -> None:
    model = run.model
    from amdkit.inference.convert import convert

    try:
        convert(model, kind, draft, describe(run, examples is not None), examples)
    except (UserError, OSError):
        raise
    except Exception as error:  # Each converter has errors of its own.
        raise UserError(
            f"This model cannot be converted to {kind}: {' '.join(str(error).split())[:300]} "
            "Try another --format."
        ) from error


def _convert_on_tensorflow(run: Run, kind: str, draft: Path, examples: np.ndarray | None) -> None:
    """Keras keeps the backend that it was loaded with, so this takes another process."""
    if examples is not None:
        np.save(draft.with_name(EXAMPLES), examples)
    command = [sys.executable, "-P", "-m", __name__, run.folder / run.model_file, kind, draft]
    # TensorFlow aborts on an XLA flag that only JAX knows.
    variables = os.environ | {"KERAS_BACKEND": "tensorflow", "XLA_FLAGS": ""}
    done = subprocess.run(list(map(str, command)), env=variables, capture_output=True, text=True)
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2].partition("UserError: ")
        raise UserError(
            f"{reason[2] or reason[0]} The {kind} format is written on TensorFlow, so for custom "
            "layers, start with KERAS_BACKEND=tensorflow."
        )


def _check(run: Run, export: Export, scans: Scans, rows: np.ndarray, about: str) -> Check:
    scores = keras_scores(run, scans, rows), export.runner(scans.pixels, rows)
    change = float(np.abs(scores[0] - scores[1]).max())
    if not np.isfinite(change):
        raise UserError("The export gives no numbers, and was not kept. Try another --format.")
    ours, theirs = (label_scores(run, scans.manifest.iloc[rows], s)["predicted"] for s in scores)
    check = Check(about, len(rows), int((ours == theirs).sum()), change)
    if export.config["precision"] == "int8":
        # Among a few scans, one on the border between two classes proves nothing.
        allowed = max(MOST_CHANGED_BY_INT8 * len(rows), change < 0.25)
        faithful, cure = len(rows) - check.same_class <= allowed, ", or leave out --int8"
    else:
        faithful, cure = change <= float_tolerance(), ""
    if not faithful:
        raise UserError(
            f"The export differs too much from the model, and was not kept. {check} "
            f"Try another --format{cure}."
        )
    return check


def export_run(
    run: Run,
    kind: str,
    out: Path,
    checked_on: tuple[Scans, np.ndarray, str],
    examples: np.ndarray | None,
) -> Export:
    target = destination(out, kind)
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{out.name[:50]}.", dir=out.parent) as scratch:
        draft = Path(scratch) / f"model{FORMATS[kind].suffix}"
        elsewhere = kind in NEED_TENSORFLOW and choose_backend() != "tensorflow"
        (_convert_on_tensorflow if elsewhere else _convert)(run, kind, draft, examples)
        check = _check(run, Export(draft, kind), *checked_on)
        destination(out, kind)  # Minutes may have passed.
        target.parent.mkdir(exist_ok=True)
        if kind == "openvino":  # The weights go first, since the .xml is what names the export.
            draft.with_suffix(".bin").rename(target.with_suffix(".bin"))
        if target.is_dir():
            target.rmdir()
        draft.rename(target)
    return Export(target, kind, check)


if __name__ == "__main__":
    file = Path(sys.argv[3]).with_name(EXAMPLES)
    saved = np.load(file) if file.exists() else None
    _convert(open_run(sys.argv[1]), sys.argv[2], Path(sys.argv[3]), saved)
