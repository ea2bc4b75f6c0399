"""A paper's table beside what was measured: as a page, and as text for a terminal."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from amdkit.evaluation.summary import aligned
from amdkit.evaluation.wording import (
    NOT_PERCENTAGES,
    listed,
    mark_lines,
    number,
    p_value,
    with_interval,
)
from amdkit.report.markup import write_page
from amdkit.settings import flag
from amdkit.words import count

Findings = Mapping[str, Any]
COLUMNS = {"paper-split": "The paper's split", "patients-apart": "Patients kept apart"}
OTHER_METRICS = {
    "precision": "Precision",
    "recall": "Recall",
    "specificity": "Specificity",
    "f1": "F1",
    "auc": "ROC AUC",
    "mcc": "MCC",
}
CHOOSERS = {"paper": "the paper's", "ours": "the recipe's", "default": "the default"}
NOT_MEASURED = {"state": "not measured"}
NO_SCANS = (
    "The data holds no scans, so nothing was trained and none of the paper's figures was measured. "
    "Add the scans, give their folder as --data, and repeat the command."
)


def duration(seconds: float) -> str:
    if seconds < 90 * 60:
        return f"{max(1, round(seconds / 60))} min"
    return f"{seconds / 3600:.1f} h" if seconds < 48 * 3600 else f"{seconds / 86400:,.1f} days"


def published(value: float | None, metric: str = "accuracy") -> str:
    """With the paper's own decimals."""
    if value is None:
        return "not given"
    return f"{value / 100:g}" if metric in NOT_PERCENTAGES else f"{value:g}%"


def leaks(found: Findings, name: str) -> bool:
    column = found["columns"].get(name)
    return bool(column and column["split_by"] == "image")


def cautions(found: Findings) -> list[tuple[str, str]]:
    """Why the columns may not be compared as they stand."""
    said = (_of_data(found), _of_settings(found), _of_leaks(found), _of_gaps(found))
    return [caution for caution in said if caution]


def _of_data(found: Findings) -> tuple[str, str] | None:
    paper, data = found["paper"], found["data"]
    lacks_test_set = paper["own_test_set"] and not data["marks_test_set"]
    if data["same_classes"] and data["images"] == paper["images"] and not lacks_test_set:
        return None
    ours, theirs = (
        f"{count(each['images'], 'image')} ({', '.join(map(str, each['classes']))})"
        for each in (data, paper)
    )
    text = (
        f"This data has {ours}. The published figures are for {paper['dataset_title']}: {theirs}."
    )
    if lacks_test_set:
        text += " It has its own test set. This data marks none, so one was drawn."
    return "Not the paper's data", f"{text} A gap from them may be due to the data alone."


def _of_settings(found: Findings) -> tuple[str, str] | None:
    changes = [
        f"{flag(each['name'])} is {each['value']}, "
        f"where {CHOOSERS[each['chosen_by']]} is {each['recipe']}"
        for each in found["settings"]
        if each["changed"]
    ]
    return ("Not the paper's budget or settings", "; ".join(changes) + ".") if changes else None


def _of_leaks(found: Findings) -> tuple[str, str] | None:
    if not leaks(found, "paper-split"):
        return None
    seen = found["columns"]["paper-split"]["leaks"]
    copies = f"{count(seen['copies'], 'has', 'have')} a copy there"
    if seen["patients"] is None:
        return "The paper's split may leak", (
            f"Without patient ids there is no telling how many of its {seen['tested']:,} test "
            f"images show a patient who is in training; {copies}."
        )
    if not seen["patients"] and not seen["copies"]:
        return "The paper's split ignores patients", "On this data, none happens to cross it."
    show = "shows" if seen["patients"] == 1 else "show"
    return "The paper's split leaks", (
        f"Of its {seen['tested']:,} test images, {seen['patients']:,} "
        f"({number(seen['patients'] / seen['tested'])}) {show} a patient who is also in "
        f"training, and {copies}. Its figures do not say how a model does on new patients."
    )


def _of_gaps(found: Findings) -> tuple[str, str] | None:
    states = [{cell["state"] for cell in row["measured"].values()} for row in found["rows"]]
    broken = sum(bool(each & {"cannot run", "failed"}) for each in states)
    waiting = sum(bool(each & {"unfinished", "not run yet"}) for each in states)
    seconds = sum(row["seconds_left"] or 0 for row in found["rows"])
    left = f", with about {duration(seconds)} to go" if seconds else ""
    sentences = [f"{count(broken, 'row')} could not run."] * bool(broken)
    if waiting:
        sentences.append(f"Unfinished: {count(waiting, 'row')}{left}. Repeat the command to go on.")
    return ("The table is incomplete", " ".join(sentences)) if sentences else None


def problems(found: Findings) -> list[tuple[str, str]]:
    reasons = (
        (row["title"], cell["reason"])
        for row in found["rows"]
        for cell in row["measured"].values()
        if "reason" in cell
    )
    return list(dict.fromkeys(reasons))


def _marks(found: Findings) -> list[str]:
    return ["synthetic data"] if found["data"]["synthetic"] else []


def _heading(found: Findings) -> str:
    paper = found["paper"]
    others = ", ".join(paper["other_datasets"])
    return f"{paper['name']}, as published on {paper['dataset_title']}." + (
        f" --dataset also takes: {others}." if others else ""
    )


def _caveats(found: Findings, said: list[tuple[str, str]]) -> list[str]:
    return [
        *mark_lines(_marks(found)),
        *(f"{title}. {text}" for title, text in said),
        *(f"{title} cannot run. {reason}" for title, reason in problems(found)),
    ]


def summarise_estimate(found: Findings) -> str:
    rows = []
    for row in found["rows"]:
        states = " and ".join(dict.fromkeys(cell["state"] for cell in row["measured"].values()))
        states = "the same run" if row["shares_run"] else states
        rows.append(
            [row["title"], duration(row["seconds_left"]) if row["seconds_left"] else states]
        )
    total = sum(row["seconds_left"] or 0 for row in found["rows"])
    devices = " or ".join(found["devices"])
    ending = f"About {duration(total)} in all on {devices}, judging by a few steps of each network."
    said = [caution for caution in cautions(found) if caution != _of_gaps(found)]
    return "\n".join(
        [_heading(found), *_caveats(found, said), *aligned(rows), *([ending] if total else [])]
    )


def summarise_table(found: Findings) -> str:
    titles = [title + " (leaky)" * leaks(found, name) for name, title in COLUMNS.items()]
    rows = [["Accuracy on scans", "Published", *titles]]
    for row in found["rows"]:
        cells = [row["measured"].get(name, NOT_MEASURED) for name in COLUMNS]
        shown = [with_interval(c["accuracy"]) if "accuracy" in c else c["state"] for c in cells]
        rows.append([row["title"], published(row["published"]["accuracy"]), *shown])
    lines = [_heading(found), *aligned(rows), "In brackets: 95% intervals."]
    lines += _confound_lines(found["confounds"])
    return "\n".join([*lines, *_caveats(found, cautions(found))])


def _confound_lines(found: Findings | None) -> list[str]:
    if not found or not found["cues"]:
        return []
    sizes = listed([f"{size:,} {name}" for name, size in found["classes"].items()])
    rows = [["Guessed from", "On these patients", "Held out (95% interval)", "p"]]
    rows += [
        [cue["title"], number(cue["accuracy"]), with_interval(cue["held_out"]), p_value(cue["p"])]
        for cue in found["cues"]
    ]
    return [
        f"\nAccuracy with no scan, for {sizes} patients:",
        *aligned(rows),
        f"Always giving the commonest class scores {number(found['commonest'])}.\n",
    ]


def summarise_participants(found: Findings) -> str:
    absent = found["confounds"]["absent"]
    lines = [f"{found['paper']['name']}, from the participant table alone."]
    lines += _confound_lines(found["confounds"])
    return "\n".join([*lines, *[f"No column for: {listed(absent)}."] * bool(absent), NO_SCANS])


def write_participants(folder: Path, found: Findings) -> Path:
    title = f"{found['paper']['name']}, without its scans"
    return write_page(
        folder / "report.html", "participants.html", **found, title=title, marks=[], why=NO_SCANS
    )


def write_reproduction(folder: Path, found: Findings) -> Path:
    return write_page(
        folder / "report.html",
        "reproduction.html",
        **found,
        title=f"Reproducing {found['paper']['name']}",
        marks=_marks(found),
        cautions=cautions(found),
        problems=problems(found),
        column_titles=COLUMNS,
        leaky=leaks(found, "paper-split"),
        not_measured=NOT_MEASURED,
        other_metrics={
            metric: name
            for metric, name in OTHER_METRICS.items()
            if any(row["published"][metric] is not None for row in found["rows"])
        },
        choosers=CHOOSERS,
        published=published,
        duration=duration,
        flag=flag,
    )
