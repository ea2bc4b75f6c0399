"""The figures of one result. Each function draws on the empty figure that it is given."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from amdkit.evaluation.calibration import referral_curve
from amdkit.evaluation.ranking import roc_curve
from amdkit.evaluation.units import Units
from amdkit.evaluation.wording import number
from amdkit.report.figures import COLOURS, INK, MUTED, WIDTH, line_style, percentages, short_names
from amdkit.words import count

MOST_NAMED = 14
MOST_SIDE_BY_SIDE = 7


def _panels(figure: Figure, number: int, height: float) -> list[Axes]:
    figure.set_size_inches(WIDTH if number > 1 else WIDTH * 0.6, height)
    return list(figure.subplots(1, number, squeeze=False)[0])


def unit_square(axes: Axes, across: str, up: str) -> None:
    axes.plot([0, 1], [0, 1], color=MUTED, linewidth=0.7, linestyle="--")
    axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02), xlabel=across, ylabel=up)
    percentages(axes.xaxis, axes.yaxis)


def training_curves(figure: Figure, history: pd.DataFrame, best_epoch: object) -> None:
    folds = (
        [rows for _, rows in history.groupby("fold", dropna=False)]
        if "fold" in history
        else [history]
    )
    single = len(folds) == 1
    look: dict[str, Any] = {"linewidth": 1.6 if single else 0.9, "markersize": 2.5}
    look["marker"] = "o" if len(folds[0]) <= 20 else None
    for axes, metric in zip(_panels(figure, 2, 2.7), ("loss", "accuracy"), strict=True):
        legend = {}
        for colour, name, column in zip(
            COLOURS, ("Training", "Validation"), (metric, f"val_{metric}"), strict=False
        ):
            for rows in folds if column in history else ():
                epochs, values = (
                    pd.to_numeric(rows[c], errors="coerce") for c in ("epoch", column)
                )
                legend[name] = axes.plot(epochs, values, color=colour, **look)[0]
        if single and isinstance(best_epoch, int):
            legend["Epoch kept"] = axes.axvline(best_epoch, color=MUTED, linewidth=0.8, ls="--")
        axes.set(title=metric.capitalize(), xlabel="Epoch")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    percentages(axes.yaxis)
    axes.legend(legend.values(), legend.keys(), loc="best")


def confusion_matrices(figure: Figure, classes: Sequence[str], levels: Mapping[str, Any]) -> None:
    size, names = len(classes), short_names(classes, 20)
    slanted = max(map(len, names)) * size > 32
    if size <= MOST_SIDE_BY_SIDE:
        panels = _panels(figure, len(levels), 3.9 if slanted else 3.2)
    else:
        figure.set_size_inches(WIDTH, 5.2 * len(levels))
        panels = list(figure.subplots(len(levels), squeeze=False)[:, 0])
    for axes, (unit, level) in zip(panels, levels.items(), strict=True):
        matrix = np.array(level["confusion_matrix"])
        shares = matrix / np.maximum(matrix.sum(axis=1, keepdims=True), 1)
        edges = np.arange(size + 1) - 0.5
        axes.grid(False)
        axes.pcolormesh(edges, edges, shares, cmap="Blues", vmin=0, vmax=1.1, ec="white", lw=1)
        for (row, column), cell in np.ndenumerate(matrix if size <= MOST_NAMED else []):
            text = f"{cell:,}" + (f"\n{number(shares[row, column])}" if cell and size <= 4 else "")
            colour = "white" if shares[row, column] > 0.6 else INK if cell else MUTED
            axes.text(column, row, text, ha="center", va="center", color=colour)
        slant: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
        font = min(8.5, 220 / size)
        axes.set_xticks(range(size), names, size=font, **(slant if slanted else {}))
        axes.set_yticks(range(size), names, size=font)
        axes.set(title=count(level["n"], unit), xlabel="Predicted", ylabel="True label")
        axes.invert_yaxis()
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)


def roc_curves(
    figure: Figure, samples: Mapping[str, Units], levels: Mapping[str, Any], positive: str | None
) -> None:
    for axes, (unit, units) in zip(
        _panels(figure, len(samples), 3.4), samples.items(), strict=True
    ):
        unit_square(axes, "1 − specificity", "Sensitivity")
        names, legend = short_names(units.classes), {}
        only = positive or (units.classes[1] if len(units.classes) == 2 else None)
        for index, name in enumerate(units.classes):
            figures = levels[unit]["per_class"][name]
            if figures["auc"]["value"] is None or only not in (None, name):
                continue
            style = line_style(index)
            curve = roc_curve(units.ranking_scores(index), units.labels == index)
            label = f"{names[index]}: AUC {number(figures['auc']['value'], 'auc')}"
            legend[label] = axes.plot(*curve, **style)[0]
            point = 1 - figures["specificity"]["value"], figures["sensitivity"]["value"]
            axes.plot(*point, "o", color=style["color"], markersize=5, markeredgecolor="white")
        axes.set_title(count(len(units), unit))
        if 0 < len(legend) <= MOST_NAMED:
            axes.legend(legend.values(), legend.keys(), loc="lower right")


def calibration_plots(figure: Figure, table: pd.DataFrame, calibration: Mapping[str, Any]) -> None:
    reliability, referral = _panels(figure, 2, 3.2)
    unit_square(reliability, "Confidence", "Scans classified correctly")
    most = max(group["n"] for group in calibration["reliability"])
    for group in calibration["reliability"]:
        across, up = group["confidence"], group["accuracy"]
        reliability.vlines(across, up["low"], up["high"], color=COLOURS[0], linewidth=1, alpha=0.5)
        size = 3 + 7 * np.sqrt(group["n"] / most)
        reliability.plot(across, up["value"], "o", color=COLOURS[0], markersize=size, clip_on=False)
    reliability.set_title("Reliability")

    referred, accuracy = referral_curve(table)
    shown = referred <= 0.8
    referral.plot(referred[shown], accuracy[shown], color=COLOURS[0])
    floor = max(0, min(accuracy[shown].min() - 0.02, 0.9))
    referral.set(xlim=(0, 0.8), ylim=(floor, 1 + (1 - floor) * 0.02), title="Passing scans on")
    referral.set(xlabel="Least confident scans passed to a person", ylabel="Accuracy on the rest")
    percentages(referral.xaxis, referral.yaxis)
