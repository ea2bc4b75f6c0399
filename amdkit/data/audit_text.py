"""An audit's figures in words. Findings go into reports, so they name no path and no patient."""

import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

from amdkit.data.shortcuts import FEWEST_PATIENTS
from amdkit.errors import some_of
from amdkit.words import count

LEVELS = ("leak", "warning", "note")
_MOST_LISTED = 10
_WIDTH = 100
_SUSPICIOUS_GROUP = 20


@dataclass(frozen=True)
class Finding:
    level: Literal["leak", "warning", "note"]
    text: str


def list_findings(figures: dict[str, Any]) -> list[Finding]:
    found = [*_on_patients(figures), *_on_copies(figures), *_on_files(figures)]
    found += _on_shortcuts(figures)
    return sorted(found, key=lambda finding: LEVELS.index(finding.level))


def summarise_audit(figures: dict[str, Any], findings: list[Finding]) -> str:
    patients = f" of {count(figures['patients'], 'patient')}" if figures["patients"] else ""
    mark = " (synthetic data)" if figures["synthetic"] else ""
    heading = f"{figures['name']}: {count(figures['images'], 'image')}{patients}{mark}"
    verdicts = [_wrapped(f"{finding.level}:", finding.text) for finding in findings]
    if all(finding.level == "note" for finding in findings):
        verdicts.append(f"No leak{' or shortcut' if figures['shortcuts'] else ''} found.")
    blocks = [
        [heading, *(_wrapped("", note, indent=2) for note in figures["notes"])],
        _class_table(figures),
        _shortcut_table(figures["shortcuts"]),
        verdicts,
        _listed("Unreadable", [f"{p}: {why}" for p, why in figures["unreadable_reasons"].items()]),
        _listed("Without a label", figures["unlabelled"]),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _on_patients(figures: dict[str, Any]) -> Iterator[Finding]:
    for unit in ("split", "fold"):
        if shared := len(figures[f"patients_in_several_{unit}s"]):
            yield Finding(
                "leak",
                f"{count(shared, 'patient has', 'patients have')} scans in more than one {unit}, "
                f"so a score on the {unit}s as given would be too high.",
            )
    if unknown := figures["images_without_patient"]:
        which = count(unknown, "image has", "images have") if figures["patients"] else "There are"
        yield Finding(
            "warning",
            f"{which} no patient id{'' if figures['patients'] else 's'}, so one person's scans "
            "could fall in both training and test. Give --patient-pattern, or a manifest with a "
            "patient column.",
        )
    counts = figures["patients_by_class"]
    if few := [name for name, held in counts.items() if 0 < held < FEWEST_PATIENTS]:
        yield Finding(
            "note",
            f"Too few patients to fill training, validation and test: {some_of(few)}. "
            "Add patients, or merge or leave out classes with --classes.",
        )


def _on_copies(figures: dict[str, Any]) -> Iterator[Finding]:
    kinds = {"identical": "identical images", "near": "near copies (re-encoded or resized)"}
    for kind, noun in kinds.items():
        counts = figures["copies"][kind]
        if not counts["pairs"]:
            continue
        across = [
            f"{counts[f'across_{unit}']:,} across {unit}"
            for unit in ("patients", "splits", "folds")
            if counts[f"across_{unit}"]
        ]
        pairs = f"{count(counts['pairs'], 'pair')} of {noun}"
        if across:
            yield Finding("leak", f"{pairs}: {', '.join(across)}.")
        else:
            yield Finding("note", f"{pairs}, none across known patients or splits.")
    if conflicts := sum(counts["across_labels"] for counts in figures["copies"].values()):
        yield Finding(
            "warning",
            f"{count(conflicts, 'pair of copies has', 'pairs of copies have')} two different "
            "labels, of which one must be wrong.",
        )
    linked = figures["linked_patients"]
    if linked["groups"]:
        yield Finding(
            "note",
            f"Copies join {linked['ids']:,} patient ids into {count(linked['groups'], 'group')} "
            f"of at most {linked['largest']:,}. A split by patient counts each group as one.",
        )
    if linked["largest"] >= _SUSPICIOUS_GROUP:
        yield Finding(
            "warning",
            f"One group of copies joins {linked['largest']:,} patient ids, which then cannot be "
            "split. If they share a placeholder picture, remove it: `amdkit audit --json` lists "
            "the files.",
        )


def _on_files(figures: dict[str, Any]) -> Iterator[Finding]:
    if figures["unreadable"]:
        files = count(len(figures["unreadable"]), "file")
        yield Finding("warning", f"{files} cannot be read. Restore or remove each before training.")
    if figures["blank"]:
        blank = count(figures["blank"], "image is", "images are")
        yield Finding("note", f"{blank} blank or nearly so, and left out of the search for copies.")
    if figures["classes"] and figures["images_without_label"]:
        unlabelled = count(figures["images_without_label"], "image has", "images have")
        yield Finding("warning", f"{unlabelled} no label. Label or remove each before training.")
    if len(figures["classes"]) == 1:
        yield Finding("warning", "There is only one class, and training needs two or more.")


def _on_shortcuts(figures: dict[str, Any]) -> Iterator[Finding]:
    if not figures["shortcuts"]:
        need = (
            f"two classes of {FEWEST_PATIENTS} or more patients" if figures["classes"] else "labels"
        )
        yield Finding("note", f"Shortcuts were not tested: that needs {need}.")
    for shortcut in figures["shortcuts"]:
        if not shortcut["flagged"]:
            continue
        score = f"{shortcut['score']:.0%} against {shortcut['chance']:.0%} by chance"
        if shortcut["kind"] == "column":
            text = (
                f"The column '{shortcut['name']}' predicts the label, {score}. Unless it restates "
                "the diagnosis, a model may learn it instead."
            )
        else:
            detail = f": {shortcut['detail']}" if shortcut["detail"] else ""
            text = f"The {shortcut['name']} alone predicts the label, {score}{detail}."
        yield Finding("warning", text)


def _class_table(figures: dict[str, Any]) -> list[str]:
    columns = {"images": figures["classes"]}
    if figures["patients"]:
        columns["patients"] = figures["patients_by_class"]
    columns |= figures["splits"]
    rows = [
        [name, *(f"{counts.get(name, 0):,}" for counts in columns.values())]
        for name in figures["classes"]
    ]
    if len(rows) > 3 * _MOST_LISTED:
        return [f"{len(rows):,} classes; --json lists them."]
    return _aligned([["class", *columns], *rows]) if rows else []


def _shortcut_table(shortcuts: list[dict[str, Any]]) -> list[str]:
    if not shortcuts:
        return []
    shown = sorted(shortcuts, key=lambda s: (not s["flagged"], -s["score"]))[:_MOST_LISTED]
    rows = [
        [
            s["name"],
            f"{s['score']:.0%}",
            f"{s['low']:.0%}-{s['high']:.0%}",
            "shortcut" * s["flagged"],
        ]
        for s in shown
    ]
    header = ["label guessed from", "balanced accuracy", "95% interval", ""]
    return _aligned([header, *rows, ["(chance)", f"{shortcuts[0]['chance']:.0%}", "", ""]])


def _listed(title: str, items: list[str]) -> list[str]:
    lines = [f"  {item}" for item in items[:_MOST_LISTED]]
    if len(items) > len(lines):
        lines.append(f"  and {len(items) - len(lines):,} more; --json lists them")
    return [f"{title}:", *lines] if lines else []


def _aligned(rows: list[list[str]]) -> list[str]:
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for name, *cells in rows
    ]


def _wrapped(label: str, text: str, indent: int = 9) -> str:
    return textwrap.fill(
        text,
        _WIDTH,
        initial_indent=label.ljust(indent),
        subsequent_indent=" " * indent,
        break_on_hyphens=False,
    )
