"""A result in a few lines, for a terminal."""

from collections.abc import Mapping
from typing import Any

from amdkit.evaluation.wording import (
    levels_of,
    listed,
    mark_lines,
    mcnemar_note,
    number,
    p_value,
    threshold_clause,
    with_interval,
)
from amdkit.words import count

SIGNIFICANT = 0.05


def summarise(metrics: Mapping[str, Any]) -> str:
    positive = metrics["positive"]
    shown = _columns(positive)
    rows = [["", *shown.values()]]
    for unit, level in levels_of(metrics).items():
        rows.append([count(level["n"], unit), *(with_interval(level[m], m) for m in shown)])
    lines = [*mark_lines(metrics["marks"]), *aligned(rows)]
    resampled = "patients" if metrics["patient"] else "scans"
    lines.append(f"In brackets: 95% intervals, from resampling {resampled}.")
    if positive is not None:
        lines.append(f"The positive class is {positive}{threshold_clause(metrics['threshold'])}.")
    for column, groups in metrics["breakdowns"].items():
        if column != "fold":
            lines.append(f"Accuracy on scans, by {column}:")
            lines += aligned(
                [
                    [f"  {name}", count(group["n"], "scan"), with_interval(group["accuracy"])]
                    for name, group in groups.items()
                ]
            )
    return "\n".join([*lines, *metrics["notes"]])


def summarise_comparison(comparison: Mapping[str, Any]) -> str:
    shown = _columns(comparison["positive"])
    unit, level = next(iter(levels_of(comparison).items()))
    rows = [[count(level["n"], unit), *shown.values()]]
    for run, scores in level["runs"].items():
        rows.append([run, *(with_interval(scores[metric], metric) for metric in shown)])
    lines = [*mark_lines(comparison["marks"]), *aligned(rows), "In brackets: 95% intervals."]
    return "\n".join([*lines, verdict(comparison), mcnemar_note(comparison), *comparison["notes"]])


def leaders_of(level: Mapping[str, Any]) -> list[str]:
    accuracy = {run: scores["accuracy"]["value"] for run, scores in level["runs"].items()}
    return [run for run, value in accuracy.items() if value == max(accuracy.values())]


def verdict(comparison: Mapping[str, Any]) -> str:
    """Which run was the most accurate, and over which others its lead is more than chance."""
    unit, level = next(iter(levels_of(comparison).items()))
    leaders, size = leaders_of(level), count(level["n"], unit)
    best = leaders[0]
    top = level["runs"][best]["accuracy"]["value"]
    if len(leaders) > 1:
        text = f"{listed(leaders)} tied for the highest accuracy, {number(top)} of {size}."
    else:
        text = f"{best} had the highest accuracy, {number(top)} of {size}."
    tests = {
        pair["second" if pair["first"] == best else "first"]: pair["mcnemar"]["p_holm"]
        for pair in level["pairs"]
        if best in (pair["first"], pair["second"])
    }
    behind = {run: p for run, p in tests.items() if run not in leaders}
    whose = "Its" if len(leaders) == 1 else f"{best}'s"
    for clear, finding in ((True, "is unlikely to be chance"), (False, "could be chance")):
        if runs := [run for run, p in behind.items() if (p < SIGNIFICANT) == clear]:
            p = p_value((max if clear else min)(behind[run] for run in runs))
            sign = (
                "" if "<" in p else "= " if len(runs) == 1 else "at most " if clear else "at least "
            )
            name = "Holm's" if len(level["runs"]) > 2 else "McNemar's"
            whom = f"the other {len(runs)} runs" if len(runs) == len(behind) > 3 else listed(runs)
            text += f" {whose} lead over {whom} {finding} ({name} p {sign}{p})."
    return text


def _columns(positive: str | None) -> dict[str, str]:
    either = ("balanced_accuracy",) if positive is None else ("sensitivity", "specificity")
    return {metric: metric.replace("_", " ") for metric in ("accuracy", *either)} | {"auc": "AUC"}


def aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
