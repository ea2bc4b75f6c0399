"""Making probabilities mean what they say, measuring whether they do, and choosing cut-offs."""

from typing import Any

import numpy as np
import pandas as pd

from amdkit.errors import UserError
from amdkit.evaluation.intervals import share, typical_size
from amdkit.evaluation.predictions import (
    Threshold,
    check_positive,
    class_names,
    confidence,
    probabilities,
)
from amdkit.evaluation.ranking import ranked_counts
from amdkit.evaluation.units import patient_numbers

TEMPERATURES = (0.25, 20.0)
LOG_TEMPERATURE_SPREAD = 0.5
BINS = 10
REFERRED_SHARES = (0.0, 0.05, 0.1, 0.2, 0.3, 0.5)
UNCERTAIN_RANGE, UNCERTAIN_DEFAULT, ENOUGH_OF_EACH = (0.6, 0.95), 0.8, 5


def fit_temperature(logits: np.ndarray, labels: np.ndarray, patients: Any) -> float:
    """The number to divide logits by, from validation scans.

    Likelihood alone drives it to zero when validation has no errors. So a prior holds it near 1,
    and the scans weigh against that prior only as much as their number of patients.
    """
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax

    logits = np.asarray(logits, dtype=float)
    if not len(logits) or not np.isfinite(logits.max(axis=1)).all():
        return 1.0
    logits = np.maximum(logits - logits.max(axis=1, keepdims=True), -100)
    rows, labels = np.arange(len(logits)), np.asarray(labels, dtype=int)
    evidence = len(logits) / typical_size(patient_numbers(patients))

    def cost(log_temperature: float) -> float:
        loss = -log_softmax(logits / np.exp(log_temperature), axis=1)[rows, labels].mean()
        return float(evidence * loss + (log_temperature / LOG_TEMPERATURE_SPREAD) ** 2 / 2)

    return float(np.exp(minimize_scalar(cost, bounds=np.log(TEMPERATURES), method="bounded").x))


def _parse_rule(rule: str | float) -> tuple[str, float]:
    """A threshold rule's kind and target."""
    kind, _, target = str(rule).lower().replace(" ", "").rpartition("=")
    if (kind, target) == ("", "youden"):
        return "youden", np.nan
    try:
        value = float(target.rstrip("%").replace(",", ".")) / (100 if "%" in target else 1)
    except ValueError:
        value = np.nan
    if kind not in ("", "sensitivity", "specificity") or not 0 < value <= 1:
        raise UserError(
            f"'{rule}' is not a threshold. Give youden, sensitivity=0.95, specificity=0.9, "
            "or a probability such as 0.3."
        )
    return kind or "fixed", value


def choose_threshold(validation_table: pd.DataFrame, positive: str, rule: str) -> Threshold:
    """The cut-off on the positive class's probability that meets `rule` on validation scans."""
    classes = class_names(validation_table)
    positive = check_positive(positive, classes)
    kind, target = _parse_rule(rule)
    if kind == "fixed":
        return Threshold(positive, target)
    members = (validation_table["label"] == positive).to_numpy()
    if members.all() or not members.any():
        raise UserError(
            f"A threshold is chosen on validation patients of both {' and '.join(classes)}, and "
            "one class has none. Add patients, or give the threshold as a number."
        )
    scores = probabilities(validation_table)[:, classes.index(positive)]
    cuts, sensitivity, specificity = _operating_points(scores, members)
    merit = sensitivity + specificity
    if kind == "sensitivity":
        merit = np.where(sensitivity >= target - 1e-12, specificity + 1e-9 * sensitivity, -1)
    elif kind == "specificity":
        merit = np.where(specificity >= target - 1e-12, sensitivity + 1e-9 * specificity, -1)
    best = cuts[merit >= merit.max() - 1e-15]
    return Threshold(positive, float(best[np.argmin(np.abs(best - 0.5))]))


def _operating_points(
    scores: np.ndarray, members: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Every cut-off with its sensitivity and specificity. Each lies midway between two scores."""
    falling = np.r_[1 + 1e-9, np.unique(scores)[::-1], 0]
    found, others = (np.r_[0, counts.cumsum()] for counts in ranked_counts(scores, members))
    return (falling[:-1] + falling[1:]) / 2, found / found[-1], 1 - others / others[-1]


def _right(table: pd.DataFrame) -> np.ndarray:
    return (table["label"] == table["predicted"]).to_numpy(dtype=bool)


def uncertain_below(validation_table: pd.DataFrame) -> float:
    """The confidence that best parts validation's mistakes from its right answers."""
    right = _right(validation_table)
    if min(right.sum(), (~right).sum()) < ENOUGH_OF_EACH:
        return UNCERTAIN_DEFAULT
    cuts, kept, caught = _operating_points(confidence(validation_table), right)
    return float(np.clip(cuts[np.argmax(kept + caught)], *UNCERTAIN_RANGE))


def referral_curve(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """The share of scans passed to a person, least confident first, and the accuracy on the rest.

    Scans of equal confidence leave in equal measure, so the order of the rows plays no part.
    """
    right, wrong = ranked_counts(confidence(table), _right(table))
    kept = np.arange(len(table), 0, -1)
    kept_right = np.interp(kept, np.r_[0, np.cumsum(right + wrong)], np.r_[0, right.cumsum()])
    return 1 - kept / len(table), kept_right / kept


def measure_calibration(table: pd.DataFrame) -> dict[str, Any]:
    """How well each scan's confidence foretells that it is right."""
    sure, right, patients = confidence(table), _right(table), patient_numbers(table["patient"])
    place = np.clip(np.ceil(np.round(sure * BINS, 9)) - 1, 0, BINS - 1)
    bins: list[dict[str, Any]] = [
        {
            "n": int(rows.sum()),
            "confidence": float(sure[rows].mean()),
            "accuracy": share(right[rows], patients[rows]),
        }
        for rows in (place == index for index in np.unique(place))
    ]
    gaps = sum(b["n"] * abs(b["confidence"] - b["accuracy"]["value"]) for b in bins)
    truth = table["label"].to_numpy(dtype=object)[:, None] == np.array(class_names(table), object)
    squares = np.sum((probabilities(table) - truth) ** 2, axis=1) + ~truth.any(axis=1)
    accuracy = referral_curve(table)[1]
    return {
        "ece": gaps / len(table),
        "brier": float(squares.mean()),
        "mean_confidence": float(sure.mean()),
        "reliability": bins,
        "referral": [
            {"referred": part, "accuracy": float(accuracy[int(part * len(table))])}
            for part in REFERRED_SHARES
        ],
    }
