"""`amdkit explain`."""

import base64
import html
import io
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from PIL import Image

from amdkit.api.common import options_for, scans_for
from amdkit.data.options import DataOptions
from amdkit.errors import UserError
from amdkit.files import PathLike, check_output_folder
from amdkit.heatmaps.folder import write_heatmaps
from amdkit.heatmaps.methods import check_method
from amdkit.inference.predict import predict_scans
from amdkit.runs import open_run
from amdkit.tables import write_table
from amdkit.words import count

INDEX = "heatmaps.csv"
SHOWN_IN_A_NOTEBOOK = 12


@dataclass(frozen=True, repr=False)
class Heatmaps:
    """A folder of overlays. `table` names each one's scan, class and file."""

    folder: Path
    table: pd.DataFrame

    def __repr__(self) -> str:
        return f"{count(len(self.table), 'heatmap')} in {self.folder}, listed in {INDEX}"

    def _repr_html_(self) -> str:
        figures = []
        for row in self.table.head(SHOWN_IN_A_NOTEBOOK).itertuples():
            with Image.open(self.folder / row.heatmap) as picture:
                picture.thumbnail((320, 320))
                picture.save(encoded := io.BytesIO(), "JPEG")
            figures.append(
                '<figure style="display:inline-block;margin:4px"><img src="data:image/jpeg;base64,'
                f'{base64.b64encode(encoded.getvalue()).decode()}">'
                f"<figcaption>{html.escape(row.explained)}</figcaption></figure>"
            )
        return f"<p>{html.escape(repr(self))}</p>{''.join(figures)}"


def explain(
    run: PathLike,
    data: PathLike | pd.DataFrame,
    out: PathLike,
    *,
    method: str = "gradcam",
    target: str | None = None,
    **options: Any,
) -> Heatmaps:
    """Draw a heatmap over each scan, for its predicted class or for the class `target`."""
    trained, folder = open_run(run), check_output_folder(out)
    if target is not None and target not in trained.classes:
        raise UserError(
            f"--target cannot be '{target}'. Choose from: {', '.join(trained.classes)}."
        )
    check_method(method)
    reading = options_for(trained, DataOptions(), options)
    scans = scans_for(trained, data, reading, folder)
    targets, classes = None, pd.Index(trained.classes)
    answers, scores = None, [f"p_{name}" for name in classes]
    # A later stage or a threshold may overrule the network's likeliest class.
    if trained.is_fusion or trained.config["training"]["threshold"]:
        answers = predict_scans(trained, scans, scans.manifest)
        targets = classes.get_indexer(answers["predicted"])
    if target is not None:
        targets = classes.get_indexer([target] * len(scans.manifest))
    table = write_heatmaps(trained.model, scans, reading, trained.classes, folder, method, targets)
    if answers is not None:
        table[scores] = answers[scores].to_numpy()
    write_table(table, folder / INDEX)
    return Heatmaps(folder, table)
