"""The columns of a predictions table, and what other tools call them."""

import numpy as np
import pandas as pd

from amdkit.data import manifests
from amdkit.data.names import patient_key
from amdkit.errors import UserError, some_of
from amdkit.tables import find_column

SCORE_PREFIX = "p_"
POSITIVE, THRESHOLD = "positive_class", "decision_threshold"
SYNONYMS = {
    "label": (
        *("label", "true label", "true class", "y true", "ground truth", "gt", "truth", "true"),
        *("actual", "actual label", "actual class", "target", "y test", "reference", "labels"),
        *("diagnosis", "class", "y"),
    ),
    "predicted": (
        *("predicted", "prediction", "predicted label", "predicted class", "y pred", "pred"),
        *("pred label", "pred class", "prediction label", "y hat", "preds", "predictions"),
    ),
    "patient": (*manifests.SYNONYMS["patient"], "case", "case id"),
    "path": (
        *("path", "file path", "image path", "img path", "file", "file name", "image"),
        *("image name", "image id", "img", "scan"),
    ),
    "frame": ("frame",),
    "fold": ("fold", "cv fold", "fold id"),
    "split": ("split",),
    "split_by": ("split by",),
    "synthetic": ("synthetic",),
}
MISSING = ("na", "n/a", "#n/a", "nan", "null")


def name_columns(cells: pd.DataFrame) -> pd.DataFrame:
    """Give the columns that play a known role amdkit's names for them."""
    found = {}
    for role, headers in SYNONYMS.items():
        # A `p_id` or `p_red` column is a class's probability, not a `pid` or a `pred`.
        plain = cells[[name for name in cells if not name.startswith(SCORE_PREFIX)]]
        if column := role if role in cells else find_column(plain, *headers):
            found[column] = role
    if "label" not in found.values():
        raise UserError(
            f"none of its columns ({some_of(cells.columns, 10)}) holds the true class. "
            "Name that column 'label'."
        )
    cells = cells.rename(columns=found)
    if "patient" in cells:
        first = {"": ""}  # As in a manifest, P007 and p7 are one patient, and n/a is nobody.
        ids = {
            name: first.setdefault(patient_key(name), name) for name in cells["patient"].unique()
        }
        cells["patient"] = cells["patient"].map(ids)
    return cells


def sums_to_one(scores: np.ndarray) -> bool:
    """Whether each row is a distribution, allowing for rounding to two decimals."""
    slack = 0.005 * scores.shape[1] + 1e-6
    return bool(np.all(np.abs(scores.sum(axis=1) - 1) <= slack))
