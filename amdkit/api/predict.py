"""`amdkit predict`."""

from typing import Any

import pandas as pd

from amdkit.api.common import check_output_file, options_for, scans_for
from amdkit.data.options import DataOptions
from amdkit.files import PathLike
from amdkit.inference.exported import open_model
from amdkit.inference.predict import note_on_unfamiliar, predict_scans
from amdkit.progress import say
from amdkit.tables import write_table


def predict(
    run: PathLike,
    data: PathLike | pd.DataFrame,
    out: PathLike | None = None,
    *,
    overwrite: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Label the scans in `data` with a run or an export, and write the table to `out` if given.

    `uncertain` marks scans to pass to a person, and `unfamiliar` those unlike the training data.
    """
    trained = open_model(run)
    path = None if out is None else check_output_file(out, overwrite)
    scans = scans_for(trained, data, options_for(trained, DataOptions(), options), path)
    table = predict_scans(trained, scans, scans.manifest)
    if path:
        write_table(table, path)
    if unfamiliar := note_on_unfamiliar(table):
        say(f"{unfamiliar} Do not rely on a label that is marked `unfamiliar`.")
    return table
