"""How figures and their caveats are put into words, in terminals, pages and tables alike."""

from collections.abc import Mapping, Sequence
from typing import Any

METRIC_NAMES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "precision": "Precision",
    "f1": "F1",
    "macro_specificity": "Macro specificity",
    "macro_precision": "Macro precision",
    "macro_f1": "Macro F1",
    "geometric_mean": "Geometric mean",
    "mcc": "MCC",
    "auc": "ROC AUC",
    "average_precision": "Average precision",
}
NOT_PERCENTAGES = ("mcc", "auc", "average_precision")
MARKS = {
    "synthetic data": "These scans were generated, so the figures say nothing about real patients.",
    "split by image": (
        "One patient's scans may be in both training and test, so the figures are likely to be "
        "too high for new patients."
    ),
    "no patient ids": (
        "There are no patient figures, and the intervals take each scan as a separate person. "
        "They are too narrow if anyone has several scans."
    ),
}
UNDEFINED = "undefined"


def listed(items: Sequence[object]) -> str:
    names = [str(item) for item in items]
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def number(value: float | None, metric: str = "accuracy", signed: bool = False) -> str:
    """A percentage or a three-place number, never rounded up to perfect. Differences are signed."""
    if value is None:
        return UNDEFINED
    value = min(value, 0.999) if value < 1 - 1e-9 else value
    sign = "+" if signed else ""
    if metric in NOT_PERCENTAGES:
        return f"{value:{sign}z.3f}"
    return f"{100 * value:{sign}z.1f}" + ("" if signed else "%")


def interval(estimate: Mapping[str, Any], metric: str = "accuracy", signed: bool = False) -> str:
    if estimate["value"] is None:
        return ""
    low, high = (number(estimate[end], metric, signed) for end in ("low", "high"))
    return f"{low.rstrip('%')} to {high.rstrip('%')}"


def with_interval(
    estimate: Mapping[str, Any], metric: str = "accuracy", signed: bool = False
) -> str:
    limits = interval(estimate, metric, signed)
    return number(estimate["value"], metric, signed) + (f" ({limits})" if limits else "")


def p_value(value: float | None) -> str:
    return UNDEFINED if value is None else "< 0.001" if value < 0.001 else f"{value:.3f}"


def decimal(value: float | None) -> str:
    return UNDEFINED if value is None else f"{value:z.2f}"


def mcnemar_note(comparison: Mapping[str, Any]) -> str:
    """What McNemar's test took to be independent."""
    if not comparison["patient"]:
        return (
            "With no patient ids, McNemar's exact test took each scan as a separate person, so p "
            "is too small if anyone has several scans."
        )
    return "McNemar's exact test took patients as independent, not scans" + (
        ": by scan, each patient's scans counted as one cluster." if comparison["image"] else "."
    )


def threshold_clause(values: Sequence[float] | None) -> str:
    if not values:
        return ""
    if len(values) == 1:
        return f", from a probability of {values[0]:.3g}"
    return f", from each fold's own threshold ({min(values):.3g} to {max(values):.3g})"


def mark_lines(marks: list[str]) -> list[str]:
    return [f"{mark.upper()}: {MARKS[mark]}" for mark in marks]


def levels_of(metrics: Mapping[str, Any]) -> dict[str, Any]:
    """The figures that exist, under the noun for their unit, from patients down to scans."""
    units = {("scan group" if k == "scan" else k): v for k, v in metrics.get("units", {}).items()}
    levels = {"patient": metrics["patient"], **units, "scan": metrics["image"]}
    return {unit: level for unit, level in levels.items() if level}
