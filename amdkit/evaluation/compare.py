"""Several models on the same patients: their figures, paired differences and tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean
from typing import Any

import numpy as np
import pandas as pd

from amdkit.errors import UserError
from amdkit.evaluation.intervals import Draws
from amdkit.evaluation.matching import Tables, match_tables
from amdkit.evaluation.metrics import checked_classes, marks_of, positive_class
from amdkit.evaluation.scoring import score
from amdkit.evaluation.significance import holm, mcnemar, paired_t
from amdkit.evaluation.summary import summarise_comparison
from amdkit.evaluation.units import Units, pooled_units, scan_units
from amdkit.evaluation.wording import MARKS
from amdkit.words import count

MOST_RUNS = 30
OF_EACH_CLASS = ("precision", "sensitivity", "f1")


@dataclass(frozen=True)
class Comparison:
    """`figures` is what `comparison.json` holds. Each difference is `first` minus `second`.

    `samples` has what each run scored, by patient and by scan.
    """

    figures: dict[str, Any]
    samples: dict[str, dict[str, Units]]

    def summary(self) -> str:
        return summarise_comparison(self.figures)


def compare_tables(tables: Tables, positive: str | None = None) -> Comparison:
    """Compare predictions tables, given by name. They must hold the same test patients."""
    if not 2 <= len(tables) <= MOST_RUNS:
        raise UserError(f"Give 2 to {MOST_RUNS} different runs, or tables of predictions.")
    tables, same_scans = match_tables(tables)
    classes = list(dict.fromkeys(c for table in tables.values() for c in checked_classes(table)))
    positives = {positive_class(table, positive) for table in tables.values()} - {None}
    positive = positives.pop() if len(positives) == 1 else None
    scans = {name: scan_units(table, classes) for name, table in tables.items()}
    pooled = {name: pooled_units(tables[name], units)[0] for name, units in scans.items()}
    patients = {name: units for name, units in pooled.items() if units is not None}

    notes, folds = [], _shared_folds(tables, same_scans)
    image = patient = None
    if same_scans:
        _check_labels(scans, "scan")
        image = _level(scans, positive, folds.get("image"))
    else:
        notes.append(
            "The runs have the same patients, but their scans could not be matched by file name, "
            "so they are compared by patient only."
        )
    if patients:
        _check_labels(patients, "patient")
        patient = _level(patients, positive, folds.get("patient"))
    elif image:
        image["patients"] = None
    if not folds and any(table["fold"].nunique() > 1 for table in tables.values()):
        notes.append("The runs were not divided into the same folds, so folds are not compared.")
    marks = {name: marks_of(table)["marks"] for name, table in tables.items()}
    return Comparison(
        {
            "runs": list(tables),
            "classes": classes,
            "positive": positive,
            "marks": [mark for mark in MARKS if any(mark in each for each in marks.values())],
            "marks_by_run": marks,
            "patient": patient,
            "image": image,
            "notes": notes,
        },
        {"patient": patients, "scan": scans},
    )


def _check_labels(samples: Mapping[str, Units], noun: str) -> None:
    (first, ours), *others = samples.items()
    for name, theirs in others:
        if differing := int(np.sum(ours.labels != theirs.labels)):
            raise UserError(
                f"{first} and {name} give different true labels to {count(differing, noun)}, so "
                "they were not set the same task. Use the same labels and class names in both."
            )


def _shared_folds(tables: Tables, same_scans: bool) -> dict[str, np.ndarray]:
    """Each scan's and each patient's fold, where all runs were divided alike, under any names."""
    found = {"image": [table["fold"] for table in tables.values()]} if same_scans else {}
    pairs = [
        t.loc[t["patient"] != "", ["patient", "fold"]].drop_duplicates() for t in tables.values()
    ]
    if all(each["patient"].is_unique for each in pairs):
        found["patient"] = [each.sort_values("patient")["fold"] for each in pairs]
    return {
        level: first.to_numpy(dtype=object)
        for level, (first, *others) in found.items()
        if first.nunique() > 1
        and (first != "").all()
        and all(np.array_equal(pd.factorize(first)[0], pd.factorize(o)[0]) for o in others)
    }


def _level(
    samples: Mapping[str, Units], positive: str | None, folds: np.ndarray | None
) -> dict[str, Any]:
    any_run = next(iter(samples.values()))
    draws: dict[str, dict[str, Draws]] = {
        name: score(units).headline(positive) for name, units in samples.items()
    }
    right = {name: units.labels == units.predicted for name, units in samples.items()}
    names = [] if folds is None else sorted(set(folds), key=lambda name: (len(name), name))
    by_fold = {run: [float(hits[folds == f].mean()) for f in names] for run, hits in right.items()}
    pairs: list[dict[str, Any]] = [
        {
            "first": first,
            "second": second,
            "differences": {
                m: (draws[first][m] - draws[second][m]).estimate() for m in draws[first]
            },
            "mcnemar": mcnemar(right[first], right[second], any_run.patients),
            "t_test": paired_t(by_fold[first], by_fold[second]) if names else None,
        }
        for first, second in combinations(samples, 2)
    ]
    tests = [pair["mcnemar"] for pair in pairs]
    for test, corrected in zip(tests, holm([test["p"] for test in tests]), strict=True):
        test["p_holm"] = corrected
    over_folds = {
        run: _over_folds([units.subset(folds == name) for name in names], positive)
        for run, units in samples.items()
        if names
    }
    return {
        "n": len(any_run),
        "patients": any_run.patient_count,
        "runs": {run: {m: d.estimate() for m, d in each.items()} for run, each in draws.items()},
        "pairs": pairs,
        "folds": {"names": names, "accuracy": by_fold, "summary": over_folds} if names else None,
    }


def _over_folds(folds: list[Units], positive: str | None) -> dict[str, Any]:
    scored = [score(units, resamples=1) for units in folds]  # No interval is shown.
    return {
        "overall": _spreads([each.headline(positive) for each in scored]),
        "per_class": {
            name: _spreads([each.per_class[name] for each in scored], OF_EACH_CLASS)
            for name in folds[0].classes
        },
    }


def _spreads(folds: list[dict[str, Draws]], metrics: Sequence[str] = ()) -> dict[str, Any]:
    """Each metric's mean and range, over the folds in which it is defined."""
    spreads = {}
    for metric in metrics or folds[0]:
        values = [fold[metric].value for fold in folds if not np.isnan(fold[metric].value)]
        spreads[metric] = {
            "mean": fmean(values) if values else None,
            "min": min(values, default=None),
            "max": max(values, default=None),
            "folds": len(values),
        }
    return spreads
