"""`amdkit export`."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from amdkit.api.common import check_outside_data, options_for
from amdkit.data.dataset import read_dataset
from amdkit.data.options import DataOptions
from amdkit.errors import UserError
from amdkit.files import PathLike
from amdkit.inference.export import destination, export_run, require_libraries
from amdkit.inference.exported import FORMATS, Export
from amdkit.inference.samples import calibration_pixels, own_split, scans_to_check
from amdkit.models.registry import RETINA_MODEL
from amdkit.progress import say
from amdkit.runs import open_run
from amdkit.words import count


def export(
    run: PathLike,
    format: str,
    out: PathLike,
    *,
    int8: bool = False,
    data: PathLike | pd.DataFrame | None = None,
    **options: Any,
) -> Export:
    """Write a run's model as savedmodel, onnx, litert or openvino, for `predict` or other programs.

    It is kept only if it answers as the Keras model does, on the validation scans or on `data`.
    """
    trained, path = open_run(run), Path(out).expanduser().absolute()
    if format not in FORMATS:
        raise UserError(f"--format cannot be {format!r}. Choose from: {', '.join(FORMATS)}.")
    if trained.is_fusion:
        raise UserError(
            "A gradcam-fusion run cannot be exported: its answer needs gradients, region "
            "measurements and a second classifier, which are not one graph. Use `amdkit predict` "
            f"on the run, or train its backbone alone with --model "
            f"{trained.config['recipe']['backbone']} and export that."
        )
    destination(path, format)
    require_libraries(format, int8)
    reading = options_for(trained, DataOptions(), options)
    dataset = own_split(trained) if data is None else read_dataset(data, reading)
    check_outside_data(path, data, dataset)
    given = None if data is None else dataset.manifest
    scans, rows = scans_to_check(trained, given, reading)
    examples, how = None, ""
    if int8 and format == "savedmodel":
        examples, how = np.empty(0), ", with int8 weights: it is smaller, but no faster"
    elif int8 and format == "litert" and trained.config["recipe"]["model"] == RETINA_MODEL:
        examples, how = np.empty(0), ", with int8 convolutions that need no calibration"
    elif int8:
        examples = calibration_pixels(trained, given, reading)
        how = f", calibrated on {count(len(examples), 'training scan')}"
    say(f"Converting to {format}{how}")
    about = "synthetic " * dataset.synthetic + ("validation scan" if data is None else "scan")
    return export_run(trained, format, path, (scans, rows, about), examples)
