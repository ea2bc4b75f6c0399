"""A comparison's page, figures and tables."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from amdkit.evaluation.compare import Comparison
from amdkit.evaluation.ranking import roc_curve
from amdkit.evaluation.summary import leaders_of, verdict
from amdkit.evaluation.units import Units
from amdkit.evaluation.wording import (
    METRIC_NAMES,
    decimal,
    levels_of,
    mcnemar_note,
    number,
    p_value,
    with_interval,
)
from amdkit.files import PathLike, write_json
from amdkit.report import narrative
from amdkit.report.exports import INTERVALS, write_tables
from amdkit.report.figures import MUTED, WIDTH, Gallery, line_style, percentages, short_names
from amdkit.report.markup import write_page
from amdkit.report.plots import unit_square
from amdkit.words import count

Facts = Mapping[str, Any]
MOST_IN_FULL = 4
MOST_IN_A_LEGEND = 12
OVER_FOLDS, ENDS = ("accuracy", "auc", "mcc"), ("mean", "min", "max")
FIGURES, PAGE = "comparison.json", "report.html"


def write_comparison(folder: PathLike, comparison: Comparison, baseline: str | None = None) -> Path:
    """Write `report.html`, `comparison.json`, `figures/` and `tables/`.

    Of many runs, the page shows the pairs with `baseline`, or else with the most accurate.
    """
    folder, figures = Path(folder), comparison.figures
    levels = levels_of(figures)
    unit, top = next(iter(levels.items()))
    either = ("balanced_accuracy", "macro_precision", "macro_f1")
    either = ("sensitivity", "specificity", "f1") if figures["positive"] else either
    shown = ("accuracy", *either, "mcc", "auc")

    write_json(folder / FIGURES, figures)
    _write_tables(folder / "tables", figures, levels, shown)
    gallery = Gallery(folder / "figures", figures["marks"], figures["runs"])
    gallery.add("accuracy", accuracy_plot, levels)
    gallery.add("radar", radar_chart, top["runs"], shown, count(top["n"], unit))
    if any(scores["auc"]["value"] is not None for scores in top["runs"].values()):
        gallery.add("roc", roc_plot, comparison)
    return write_page(
        folder / PAGE,
        "comparison.html",
        title=" against ".join(figures["runs"])
        if len(figures["runs"]) == 2
        else f"{len(figures['runs'])} runs compared",
        marks=figures["marks"],
        figures=figures,
        levels=levels,
        shown=shown,
        over_folds=_over_folds,
        leader=(baseline or leaders_of(top)[0]) if len(figures["runs"]) > MOST_IN_FULL else None,
        verdict=verdict(figures),
        methods=narrative.comparison_methods(figures),
        pictures=gallery.pictures,
    )


def accuracy_plot(figure: Figure, levels: Facts) -> None:
    runs = list(next(iter(levels.values()))["runs"])
    figure.set_size_inches(WIDTH, 1.1 + 0.26 * len(runs))
    panels = figure.subplots(1, len(levels), sharex=True, sharey=True, squeeze=False)[0]
    for axes, (unit, level) in zip(panels, levels.items(), strict=True):
        for place, run in enumerate(runs):
            accuracy, colour = level["runs"][run]["accuracy"], line_style(place)["color"]
            axes.hlines(place, accuracy["low"], accuracy["high"], color=colour)
            axes.plot(accuracy["value"], place, "o", color=colour, clip_on=False)
        axes.set(title=count(level["n"], unit), xlabel="Accuracy", ylim=(len(runs) - 0.5, -0.5))
        axes.tick_params(axis="y", length=0)
        axes.grid(False, axis="y")
    axes.set_xlim(max(axes.get_xlim()[0], 0), min(axes.get_xlim()[1], 1))
    axes.set_yticks(range(len(runs)), short_names(runs, 32))
    percentages(axes.xaxis)


def radar_chart(figure: Figure, runs: Facts, metrics: Sequence[str], title: str) -> None:
    """A metric that is undefined for one run leaves a gap in its line."""
    metrics = [m for m in metrics if any(run[m]["value"] is not None for run in runs.values())]
    values = np.array([[run[m]["value"] for m in metrics] for run in runs.values()], dtype=float)
    centre = min(np.floor(np.nanmin(values) * 10 - 1) / 10, 0.8)
    angles = np.linspace(0, 2 * np.pi, len(metrics) + 1)
    figure.set_size_inches(WIDTH, max(3.6, 0.19 * len(runs)))
    axes: Any = figure.add_subplot(projection="polar", theta_offset=np.pi / 2, theta_direction=-1)
    lines = [
        axes.plot(angles, np.r_[row, row[0]], marker="o", markersize=3, **line_style(place))[0]
        for place, row in enumerate(values)
    ]
    axes.set_xticks(angles[:-1], [METRIC_NAMES[m].replace(" ", "\n") for m in metrics])
    axes.set(ylim=(centre, 1), rlabel_position=180 / len(metrics))
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    axes.tick_params(axis="x", pad=16)
    axes.tick_params(axis="y", labelcolor=MUTED, labelsize=7.5)
    names = short_names(list(runs), 32)
    axes.legend(lines, names, title=title, loc="center left", bbox_to_anchor=(1.25, 0.5))


def roc_plot(figure: Figure, comparison: Comparison) -> None:
    figures, levels = comparison.figures, levels_of(comparison.figures)
    names = short_names(figures["runs"])
    figure.set_size_inches(WIDTH if len(levels) > 1 else WIDTH * 0.6, 3.7)
    panels = figure.subplots(1, len(levels), squeeze=False)[0]
    for axes, (unit, level) in zip(panels, levels.items(), strict=True):
        unit_square(axes, "1 − specificity", "Sensitivity")
        legend = {}
        for place, (run, scores) in enumerate(level["runs"].items()):
            if (auc := scores["auc"]["value"]) is not None:
                curve = mean_roc(comparison.samples[unit][run], figures["positive"])
                line = axes.plot(*curve, linewidth=1.2, **line_style(place))[0]
                legend[f"{names[place]}: AUC {number(auc, 'auc')}"] = line
        axes.set_title(count(level["n"], unit))
        if 0 < len(legend) <= MOST_IN_A_LEGEND:
            axes.legend(legend.values(), legend.keys(), loc="lower right")


def mean_roc(units: Units, positive: str | None) -> tuple[np.ndarray, np.ndarray]:
    """With more than two classes, the mean of each one's curve against the rest."""
    curves = {
        units.classes[index]: roc_curve(units.ranking_scores(index), units.labels == index)
        for index in np.unique(units.labels)
        if not np.isnan(units.scores[0, index])
    }
    if len(units.classes) == 2:
        return curves.get(positive or "") or list(curves.values())[-1]
    grid = np.linspace(0, 1, 1001)
    heights = np.mean([np.interp(grid, *curve) for curve in curves.values()], axis=0)
    return np.r_[0, grid], np.r_[0, heights]


def _over_folds(level: Facts) -> list[list[str]]:
    """A header, then for each run the mean, minimum and maximum over its folds."""
    rows = [["Run", *(f"{METRIC_NAMES[m]}, {end}" for m in OVER_FOLDS for end in ENDS)]]
    for run, summary in level["folds"]["summary"].items():
        rows.append([run])
        for metric in OVER_FOLDS:
            spread = summary["overall"][metric]
            mean, *others = (number(spread[end], metric) for end in ENDS)
            if 0 < spread["folds"] < len(level["folds"]["names"]):
                mean += f" ({count(spread['folds'], 'fold')})"
            rows[-1] += [mean, *others]
    return rows


def _write_fold_summary(folder: Path, levels: Facts, marks: Sequence[str]) -> None:
    records = [
        {"unit": unit, "run": run, "class": name, "metric": metric, **spread}
        for unit, level in levels.items()
        for run, summary in level["folds"]["summary"].items()
        for name, spreads in [("", summary["overall"]), *summary["per_class"].items()]
        for metric, spread in spreads.items()
    ]
    tables = {unit: _over_folds(level) for unit, level in levels.items()}
    rows = [["Unit", *next(iter(tables.values()))[0]]]
    rows += [[unit, *row] for unit, table in tables.items() for row in table[1:]]
    caption = "Mean, minimum and maximum over the folds in which a figure is defined."
    write_tables(folder / "fold_summary", records, rows, caption, marks)


def _write_tables(folder: Path, figures: Facts, levels: Facts, shown: Sequence[str]) -> None:
    def write(name: str, records: list, rows: list, caption: str) -> None:
        write_tables(folder / name, records, rows, caption, figures["marks"])

    positive = f" The positive class is {figures['positive']}." if figures["positive"] else ""
    runs = [(u, run, scores) for u, v in levels.items() for run, scores in v["runs"].items()]
    records = [
        {"unit": unit, "run": run, "n": levels[unit]["n"], "metric": metric, **estimate}
        for unit, run, scores in runs
        for metric, estimate in scores.items()
    ]
    rows = [["Unit", "Run", *(METRIC_NAMES[metric] for metric in shown)]]
    rows += [[u, run, *(with_interval(scores[m], m) for m in shown)] for u, run, scores in runs]
    write("runs", records, rows, INTERVALS + positive)

    pairs = [
        ({"unit": unit, "first": pair["first"], "second": pair["second"]}, pair)
        for unit, level in levels.items()
        for pair in level["pairs"]
    ]
    records = [
        {**key, "metric": metric, **estimate}
        for key, pair in pairs
        for metric, estimate in pair["differences"].items()
    ]
    rows = [["Unit", "First", "Second", *(METRIC_NAMES[metric] for metric in shown)]]
    rows += [
        [*key.values(), *(with_interval(pair["differences"][m], m, signed=True) for m in shown)]
        for key, pair in pairs
    ]
    caption = f"First minus second, in percentage points but for MCC and AUC. {INTERVALS}"
    write("differences", records, rows, caption + positive)

    records = [key | pair["mcnemar"] for key, pair in pairs]
    rows = [["Unit", "First", "Second", "Only first right", "Only second right", "p", "Holm p"]]
    rows += [
        [*map(str, list(test.values())[:5]), p_value(test["p"]), p_value(test["p_holm"])]
        for test in records
    ]
    write("mcnemar", records, rows, mcnemar_note(figures))

    if records := [key | pair["t_test"] for key, pair in pairs if pair["t_test"]]:
        rows = [["Unit", "First", "Second", "Folds", "t", "Cohen's d", "p", "Corrected p"]]
        rows += [
            [
                *map(str, list(test.values())[:4]),
                *(decimal(test[name]) for name in ("t", "cohens_d")),
                *(p_value(test[name]) for name in ("p", "p_corrected")),
            ]
            for test in records
        ]
        caption = (
            "Paired t-test of accuracy over folds. Corrected p allows for shared training data."
        )
        write("folds", records, rows, caption)
        folded = {unit: level for unit, level in levels.items() if level["folds"]}
        _write_fold_summary(folder, folded, figures["marks"])
