"""The predictions table: a row for each scan, with its label and a probability for each class."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from amdkit.data.classes import label_key
from amdkit.errors import UserError, some_of
from amdkit.evaluation.columns import (
    POSITIVE,
    SCORE_PREFIX,
    SYNONYMS,
    THRESHOLD,
    name_columns,
    sums_to_one,
)
from amdkit.evaluation.score_columns import read_classes
from amdkit.files import PathLike
from amdkit.tables import read_table
from amdkit.words import count

LEADING = ("path", "frame", "patient", "label", "fold")
NOT_TEST = ("train", "training", "val", "valid", "validation")


@dataclass(frozen=True)
class Threshold:
    """Call a scan `positive` when that class's probability is at least `value`."""

    positive: str
    value: float


def make_predictions(
    manifest_rows: pd.DataFrame,
    probabilities: np.ndarray,
    classes: Sequence[str],
    threshold: Threshold | None = None,
) -> pd.DataFrame:
    """Join manifest rows to their probabilities. A threshold travels in the table, as columns."""
    rows = manifest_rows.reset_index(drop=True)
    names = [str(name) for name in classes]
    scores = np.asarray(probabilities, dtype=float).reshape(len(rows), len(names))
    if not np.isfinite(scores).all():
        raise UserError(
            "The model gave probabilities that are not numbers, so its training diverged. "
            "Train it again with a lower learning rate."
        )
    chosen = scores.argmax(axis=1)
    if threshold is not None:
        positive = names.index(check_positive(threshold.positive, names))
        chosen = np.where(scores[:, positive] >= threshold.value, positive, 1 - positive)
    others = rows.drop(columns=list(LEADING), errors="ignore").rename(columns=_out_of_the_way)
    table = pd.concat(
        [
            rows.reindex(columns=list(LEADING), fill_value=""),
            pd.DataFrame({"predicted": np.array(names, dtype=object)[chosen]}, dtype=str),
            pd.DataFrame(scores, columns=[SCORE_PREFIX + name for name in names]),
            others,
        ],
        axis=1,
    )
    table["frame"] = rows.get("frame", pd.Series(pd.NA, index=rows.index)).astype("Int64")
    if threshold is not None:
        table[POSITIVE], table[THRESHOLD] = names[positive], threshold.value
    return table


def _out_of_the_way(column: str) -> str:
    taken = column.startswith(SCORE_PREFIX) or column in ("predicted", POSITIVE, THRESHOLD)
    return f"given_{column}" if taken else column


def check_positive(positive: str, classes: Sequence[str]) -> str:
    """The class that `positive` names, in its own spelling."""
    if len(classes) != 2:
        raise UserError(
            f"A positive class needs exactly two classes, and there are {len(classes)}: "
            f"{some_of(classes)}. Leave out --positive; each class gets its own figures anyway."
        )
    for name in sorted(classes, key=lambda name: name != positive):
        if label_key(name) == label_key(str(positive)):
            return name
    raise UserError(f"The positive class '{positive}' is not one of {some_of(classes)}.")


def scored_classes(table: pd.DataFrame) -> list[str]:
    return [name.removeprefix(SCORE_PREFIX) for name in table if name.startswith(SCORE_PREFIX)]


def class_names(table: pd.DataFrame) -> list[str]:
    """The model's classes in output order or, with no scores, every class that the table names."""
    return scored_classes(table) or all_classes(table)


def all_classes(table: pd.DataFrame) -> list[str]:
    """The model's classes, then any that only the labels or the predictions name."""
    scored = scored_classes(table)
    named = {*table["label"].unique(), *table["predicted"].unique()}
    return scored + sorted(named - {"", *scored})


def probabilities(table: pd.DataFrame) -> np.ndarray:
    """(scans, classes), in the order of `class_names`. It has no columns if there are no scores."""
    return table[[SCORE_PREFIX + name for name in scored_classes(table)]].to_numpy(dtype=float)


def has_probabilities(table: pd.DataFrame) -> bool:
    return sums_to_one(probabilities(table))


def confidence(table: pd.DataFrame) -> np.ndarray:
    """The probability that each scan's predicted class was given."""
    predicted = table["predicted"].to_numpy(dtype=object)[:, None]
    return np.sum(probabilities(table) * (predicted == np.array(scored_classes(table), object)), 1)


def confident_mistakes(table: pd.DataFrame, most: int = 8) -> pd.DataFrame:
    """The surest wrong answers, with their `confidence`. Each patient's worst is taken first."""
    wrong = (table["label"] != table["predicted"]) & (table["label"] != "")
    mistakes = table.assign(confidence=confidence(table))[wrong]
    mistakes = mistakes.sort_values("confidence", ascending=False, kind="stable")
    turn = mistakes.groupby("patient").cumcount().where(mistakes["patient"] != "", 0)
    return mistakes.iloc[np.sort(np.argsort(turn.to_numpy(), kind="stable")[:most])]


def read_predictions(source: PathLike | pd.DataFrame, positive: str | None = None) -> pd.DataFrame:
    """Read amdkit's table or another tool's. `positive` names the class of a lone score column."""
    if isinstance(source, pd.DataFrame):
        name, cells = "The predictions table", _as_cells(source)
    else:
        hints = [header for headers in SYNONYMS.values() for header in headers]
        name, cells = Path(source).name, read_table(source, header_hints=hints)
    try:
        return _standardise(name_columns(cells), positive)
    except UserError as error:
        raise UserError(f"{name}: {error}") from None


def _as_cells(frame: pd.DataFrame) -> pd.DataFrame:
    """Text cells, as a file gives. Whole numbers that pandas made floats become whole again."""
    frame = frame.rename(columns=lambda name: str(name).strip()).reset_index(drop=True)
    if frame.columns.has_duplicates:
        repeated = frame.columns[frame.columns.duplicated()]
        raise UserError(f"The predictions table repeats {some_of(repeated)}. Keep one of each.")
    cells = frame.convert_dtypes().astype(object).where(frame.notna(), "")
    return cells.map(lambda cell: str(cell).strip())


def _standardise(cells: pd.DataFrame, positive: str | None) -> pd.DataFrame:
    _check_rows(cells)
    labels, predicted, scores, used = read_classes(cells, positive)
    table = cells.reindex(columns=list(LEADING), fill_value="")
    frames = pd.to_numeric(table["frame"], errors="coerce")
    table["frame"] = frames.where(frames % 1 == 0).astype("Int64")
    table["label"], table["predicted"] = labels, predicted
    others = cells.drop(columns=[*LEADING, "predicted", *used], errors="ignore")
    if POSITIVE in others and THRESHOLD in others:
        values = pd.to_numeric(others.pop(THRESHOLD).str.replace(",", "."), errors="coerce")
        decision = pd.DataFrame({POSITIVE: others.pop(POSITIVE), THRESHOLD: values})
    else:
        decision = None
    parts = [table, scores.add_prefix(SCORE_PREFIX), others.rename(columns=_out_of_the_way)]
    return pd.concat([*parts, decision], axis=1).reset_index(drop=True)


def _check_rows(cells: pd.DataFrame) -> None:
    if cells.empty:
        raise UserError("it has no rows. It needs a row for each test scan.")
    if len(unlabelled := cells.index[cells["label"] == ""]):
        raise UserError(
            f"there is no true label in row {some_of(unlabelled)}. Fill in or remove those rows."
        )
    if "path" in cells and len(twice := cells.index[cells.duplicated() & (cells["path"] != "")]):
        raise UserError(
            f"row {some_of(twice)} repeats an earlier row, and would count a scan twice. "
            "Remove the repeats."
        )
    if "split" in cells:
        splits = cells["split"].str.casefold()
        if (not_test := splits.isin(NOT_TEST).sum()) and splits.nunique() > 1:
            raise UserError(
                f"its split column marks {count(not_test, 'row')} as training or "
                "validation scans, which would flatter the model. Keep only the test rows or, if "
                "the model has seen none of these scans, remove the split column."
            )
