"""From a predictions table to `metrics.json`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from amdkit.errors import UserError, some_of
from amdkit.evaluation.breakdowns import groups_of, require_column
from amdkit.evaluation.calibration import measure_calibration
from amdkit.evaluation.columns import POSITIVE, THRESHOLD
from amdkit.evaluation.intervals import RESAMPLES
from amdkit.evaluation.predictions import (
    all_classes,
    check_positive,
    class_names,
    has_probabilities,
    scored_classes,
)
from amdkit.evaluation.scoring import confusion_matrix, score
from amdkit.evaluation.units import Units, pooled_units, scan_units
from amdkit.tables import find_column
from amdkit.words import count

AUTOMATIC_UNITS = ("eye", "visit")
MOST_CLASSES = 100
FEW_PATIENTS = 20


def compute_metrics(
    table: pd.DataFrame,
    *,
    positive: str | None = None,
    units: Sequence[str] = (),
    by: Sequence[str] = (),
) -> dict[str, Any]:
    """Figures for scans, patients and other `units`, and for the groups of each column in `by`."""
    classes = checked_classes(table)
    positive = positive_class(table, positive)
    unit_columns = _unit_columns(table, units)
    folded = ["fold"] if "fold" in table and table["fold"].nunique() > 1 else []
    group_columns = dict.fromkeys([*(require_column(table, name) for name in by), *folded])

    scans = scan_units(table, classes)

    def pooled(column: str | None) -> dict[str, Any] | None:
        sample, facts = pooled_units(table, scans, column)
        return None if sample is None else _level(sample, positive) | facts

    metrics = {
        "classes": classes,
        "positive": positive,
        "threshold": sorted(map(float, table[THRESHOLD].dropna().unique()))
        if THRESHOLD in table
        else None,
        **marks_of(table),
        "intervals": {
            "level": 0.95,
            "resamples": RESAMPLES,
            "resampled": "patient" if (table["patient"] != "").any() else "image",
        },
        "image": _level(scans, positive),
        "patient": pooled(None),
        "units": {column: level for column in unit_columns if (level := pooled(column))},
        "calibration": measure_calibration(table) if has_probabilities(table) else None,
        "breakdowns": {
            column: _breakdown(table, scans, column, positive) for column in group_columns
        },
    }
    if metrics["patient"] is None:
        _forget_patient_counts(metrics)
    return metrics | {"notes": _notes(table, metrics)}


def check_columns(manifest: pd.DataFrame, units: Sequence[str], by: Sequence[str]) -> None:
    """Refuse a misspelt column before the work of predicting, which adds three of its own."""
    table = manifest.assign(predicted="", uncertain="", unfamiliar="")
    _unit_columns(table, units)
    for name in by:
        require_column(table, name)


def checked_classes(table: pd.DataFrame) -> list[str]:
    if table.empty:
        raise UserError("There are no test scans to score.")
    if unlabelled := int((table["label"] == "").sum()):
        raise UserError(f"There is no label for {count(unlabelled, 'scan')}. Label or remove them.")
    classes = all_classes(table)
    if not 2 <= len(classes) <= MOST_CLASSES:
        raise UserError(
            f"The table names {count(len(classes), 'class')} ({some_of(classes)}), and amdkit "
            f"scores 2 to {MOST_CLASSES}. Check that its label and predicted columns hold classes."
        )
    return classes


def positive_class(table: pd.DataFrame, asked: str | None) -> str | None:
    """The class asked for, or else the one that the table's threshold is for."""
    if asked is None and POSITIVE in table:
        asked = table[POSITIVE].iloc[0]
    return None if asked is None else check_positive(asked, class_names(table))


def marks_of(table: pd.DataFrame) -> dict[str, Any]:
    """What a reader must be told wherever the figures go. One marked row marks the table."""

    def marked(column: str, *values: str) -> bool:
        return column in table and bool(table[column].astype(str).str.lower().isin(values).any())

    known = table[table["patient"] != ""]
    folds = (
        known[known["fold"] != ""].groupby("patient")["fold"].nunique() if "fold" in table else []
    )
    by_image = marked("split_by", "image") or bool(np.any(np.asarray(folds) > 1))
    synthetic = marked("synthetic", "yes", "true", "1")
    marks = {
        "synthetic data": synthetic,
        "split by image": by_image,
        "no patient ids": known.empty,
    }
    return {
        "split_by": "image" if by_image else None,
        "synthetic": synthetic,
        "marks": [mark for mark, applies in marks.items() if applies],
    }


def _unit_columns(table: pd.DataFrame, asked: Sequence[str]) -> list[str]:
    named = [require_column(table, name) for name in asked if name not in ("image", "patient")]
    if named and (table["patient"] == "").all():
        raise UserError(
            f"Scans are pooled by {named[0]} within each patient, and there are no patient ids. "
            "Add a patient column."
        )
    if given_away := {"label", "predicted"}.intersection(named):
        raise UserError(
            f"Pooling scans by '{given_away.pop()}' would sort them by the answer. "
            "Choose a unit such as eye or visit, or ask for a breakdown with --by."
        )
    automatic = filter(None, (find_column(table, name) for name in AUTOMATIC_UNITS))
    return list(dict.fromkeys([*automatic, *named]))


def _level(units: Units, positive: str | None) -> dict[str, Any]:
    scored, matrix = score(units), confusion_matrix(units)
    per_class = {
        name: {
            "n": int(matrix[index].sum()),
            "patients": len(np.unique(units.patients[units.labels == index])),
            **{metric: draws.estimate() for metric, draws in scored.per_class[name].items()},
        }
        for index, name in enumerate(units.classes)
    }
    return {
        "n": len(units),
        "patients": units.patient_count,
        **{metric: draws.estimate() for metric, draws in scored.headline(positive).items()},
        "confusion_matrix": matrix.tolist(),
        "per_class": per_class,
    }


def _breakdown(
    table: pd.DataFrame, scans: Units, column: str, positive: str | None
) -> dict[str, Any]:
    groups = {}
    for name, rows in groups_of(table[column]).items():
        units = scans.subset(rows)
        figures = {m: draws.estimate() for m, draws in score(units).headline(positive).items()}
        groups[name] = {"n": len(units), "patients": units.patient_count, **figures}
    return groups


def _forget_patient_counts(metrics: dict[str, Any]) -> None:
    """Without ids each scan was resampled alone, which does not make it a patient."""
    groups = [group for column in metrics["breakdowns"].values() for group in column.values()]
    for figures in (metrics["image"], *metrics["image"]["per_class"].values(), *groups):
        figures["patients"] = None


def _notes(table: pd.DataFrame, metrics: dict[str, Any]) -> list[str]:
    notes = []
    scored, patient = scored_classes(table), metrics["patient"]
    sizes = {name: figures["n"] for name, figures in metrics["image"]["per_class"].items()}
    if patient and patient["n"] < FEW_PATIENTS:
        notes.append(f"The test has only {count(patient['n'], 'patient')}, so intervals are wide.")
    if patient and patient["scans_left_out"]:
        notes.append(
            f"No patient id is given for {count(patient['scans_left_out'], 'scan')}. They are left "
            "out of the patient figures, and the scan intervals take each as a separate person."
        )
    for unit, level in {"patient": patient, **metrics["units"]}.items():
        if level and level["mixed_labels"]:
            ties = level["tied_labels"]
            notes.append(
                f"Scans have different labels within {count(level['mixed_labels'], unit)}. "
                "Each is judged against its commonest label"
                + (f"; {ties:,} tied, and took the first in alphabetical order." if ties else ".")
            )
        if level and level["scans_left_out"] and unit != "patient":
            left_out = count(level["scans_left_out"], "scan")
            notes.append(f"The {unit} figures leave out {left_out} whose {unit} is not known.")
    if absent := [name for name, size in sizes.items() if not size]:
        note = f"No test scan is labelled {some_of(absent)}, so nothing is shown about it."
        if called := int(table["predicted"].isin(absent).sum()):
            note += (
                f" It was predicted for {count(called, 'scan')}, so it enters macro precision and "
                "macro F1 as a zero."
            )
        notes.append(note)
    if scored and (unknown := [name for name in sizes if sizes[name] and name not in scored]):
        notes.append(
            f"The model has no score for {some_of(unknown)} "
            f"({count(sum(sizes[name] for name in unknown), 'scan')}). Those scans count like "
            "any others, but AUC and average precision are averaged over the model's own classes."
        )
    if not scored:
        notes.append(
            "The table has no score for each class, so AUC, average precision and calibration "
            "are undefined."
        )
    elif metrics["calibration"] is None:
        notes.append("The scores do not sum to one, so they are ranked but not read as chances.")
    return notes
