"""Lining up several predictions tables, patient by patient and scan by scan."""

import re
import unicodedata
from collections.abc import Callable, Mapping

import pandas as pd

from amdkit.data.classes import label_key
from amdkit.data.names import patient_key
from amdkit.errors import UserError, some_of
from amdkit.evaluation.columns import POSITIVE, SCORE_PREFIX
from amdkit.evaluation.predictions import all_classes
from amdkit.words import count

Tables = Mapping[str, pd.DataFrame]
SAME_SPLIT = "Train every run on the same data with the same --split-seed, --folds and --split-by."


def match_tables(tables: Tables) -> tuple[Tables, bool]:
    """The tables in one spelling, and whether they hold the same scans, now row for row.

    If they do not, they still hold the same patients. Anything less is refused.
    """
    tables = _in_one_spelling(tables)
    _check_patients(tables)
    if (keys := _scan_keys(tables)) is not None:
        order = {name: key.argsort().to_numpy() for name, key in keys.items()}
        return {
            name: t.iloc[order[name]].reset_index(drop=True) for name, t in tables.items()
        }, True
    if all((table["patient"] == "").all() for table in tables.values()):
        raise UserError(
            f"{some_of(tables)} have no patient ids, and no file names that show them to hold the "
            f"same test scans. Give each table a patient or path column. {SAME_SPLIT}"
        )
    return tables, False


def _in_one_spelling(tables: Tables) -> Tables:
    """Tools differ over capitals in class names, and spreadsheets drop the zeros of patient 007."""
    classes = _spellings([all_classes(table) for table in tables.values()], label_key)
    ids = [list(table["patient"].unique()) for table in tables.values()]
    patients = _spellings(ids, patient_key)
    spelt = {}
    for name, table in tables.items():
        table = table.rename(
            columns={SCORE_PREFIX + a: SCORE_PREFIX + b for a, b in classes.items()}
        )
        named = {
            c: table[c].replace(classes) for c in ("label", "predicted", POSITIVE) if c in table
        }
        spelt[name] = table.assign(patient=table["patient"].map(patients), **named)
    return spelt


def _spellings(names: list[list[str]], key: Callable[[str], str]) -> dict[str, str]:
    """Each name's first spelling, unless some table tells two such spellings apart."""
    if any(len(set(map(key, each))) < len(each) for each in names):
        key = str
    first: dict[str, str] = {}
    return {name: first.setdefault(key(name), name) for each in names for name in each}


def _check_patients(tables: Tables) -> None:
    (first, ours), *others = ((name, set(t["patient"]) - {""}) for name, t in tables.items())
    for name, theirs in others:
        if bool(ours) != bool(theirs):
            raise UserError(
                f"{name if ours else first} has no patient ids, so its test patients cannot be "
                f"matched with those of {first if ours else name}. Add a patient column to it."
            )
        if ours != theirs:
            alone = [
                f"{len(only):,} only in {owner} ({some_of(sorted(only), 3)})"
                for owner, only in ((first, ours - theirs), (name, theirs - ours))
                if only
            ]
            raise UserError(
                f"The test patients of {first} and {name} differ, so the two cannot be compared: "
                f"{count(len(ours & theirs), 'patient')} in both, {', '.join(alone)}. {SAME_SPLIT}"
            )


def _scan_keys(tables: Tables) -> dict[str, pd.Series] | None:
    """What names each scan in every table, wherever the files lay.

    That is its patient, its frame, and the shortest end of its path that no other scan shares.
    """
    parts = {name: [_path_parts(path) for path in t["path"]] for name, t in tables.items()}
    for length in range(1, max(len(path) for paths in parts.values() for path in paths) + 1):
        keys = {
            name: table["patient"]
            + "\n"
            + ["/".join(path[-length:]) for path in parts[name]]
            + "\n"
            + table["frame"].fillna(0).astype(str)
            for name, table in tables.items()
        }
        if all(key.is_unique for key in keys.values()):
            first, *others = map(set, keys.values())
            return keys if all(other == first for other in others) else None
    return None


def _path_parts(path: str) -> list[str]:
    return re.split(r"[\\/]+", unicodedata.normalize("NFC", path))
