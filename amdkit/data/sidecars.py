"""Joining the tables that come with a folder of scans: by file name, or by patient."""

from pathlib import Path

import pandas as pd

from amdkit.data import names
from amdkit.data.classes import label_key
from amdkit.data.ids import merge_sources
from amdkit.data.locating import FileIndex
from amdkit.data.manifests import (
    COLUMNS,
    find_roles,
    header_hints,
    is_vague_id,
    require_chosen_columns,
    standardise,
)
from amdkit.data.options import DataOptions
from amdkit.errors import UserError, some_of
from amdkit.tables import find_column, name_key, read_table
from amdkit.words import count

MOST_TABLES = 20
# Tables that a public dataset keeps above its scans.
PUBLISHED_TABLES = ("participants.tsv", "OCTDL_labels.csv", "data_information.csv")


def _find_tables(root: Path, listed: list[str]) -> list[Path]:
    """The tables nearest the top of the folder, and a public dataset's own just above it."""
    nearest = sorted(listed, key=lambda path: (path.count("/"), path))[:MOST_TABLES]
    above = (folder / name for folder in root.parents[:3] for name in PUBLISHED_TABLES)
    return [*(root / path for path in nearest), *filter(Path.is_file, above)]


def join_tables(
    manifest: pd.DataFrame, root: Path, listed: list[str], options: DataOptions, notes: list[str]
) -> pd.DataFrame:
    """Add what the tables say of these scans. A table's word outranks a folder's name."""
    tables = _find_tables(root, listed)
    said = pd.DataFrame(dict.fromkeys(COLUMNS, ""), index=manifest.index)
    index = FileIndex(manifest["path"].tolist() if tables else [])
    used: list[str] = []
    offered = [name for name in manifest.columns[2:] if (manifest[name] != "").any()]
    manifest = _choose_from_paths(manifest, options)
    sorted_by_class = bool(names.DIAGNOSES & set(map(name_key, manifest["label"].unique())))
    unreadable = 0
    sure_of_ids = False
    for file in tables:
        try:
            table = read_table(file, header_hints=header_hints(options))
        except UserError:
            if file.name in PUBLISHED_TABLES:
                raise
            unreadable += file.suffix.lower() != ".txt"
            continue
        roles = find_roles(table, options)
        if (
            sorted_by_class
            and not options.label
            and ("path" not in roles or root not in file.parents)
        ):
            # Neither a patient's diagnosis nor a table outside the folder undoes the sorting.
            roles.pop("label", None)
        if (rows := _rows_for(manifest, said, table, roles, index, file, notes)) is not None:
            used.append(file.name)
            sure_of_ids |= "path" in roles and not is_vague_id(roles, options)
            offered += list(table.columns)
            _combine(said, rows, manifest, used)
    if unreadable:
        notes.append(
            f"Skipped {count(unreadable, 'table')} that could not be read. "
            "Give one as the data to see why."
        )
    require_chosen_columns(offered, options)
    if not used:
        return manifest
    joined = manifest.copy()
    for column in said.columns.drop(["path", "frame"]):
        if column in COLUMNS or not find_column(joined, column):
            joined[column] = _overrule(joined, said, column, options, notes)
    if not sure_of_ids and (said["patient"] != "").any():
        joined["patient"] = merge_sources([manifest["patient"].tolist(), said["patient"].tolist()])
    return joined


def _choose_from_paths(manifest: pd.DataFrame, options: DataOptions) -> pd.DataFrame:
    """Apply --label and --patient-column to what the paths gave, such as NEH's `Class`."""
    chosen = manifest.copy()
    for role, name in (("label", options.label), ("patient", options.patient_column)):
        if name and (column := find_column(manifest, name)) != role:
            if column:
                chosen[role] = chosen.pop(column) if column not in COLUMNS else manifest[column]
            elif role == "label":
                chosen[role] = ""
    return chosen


def _rows_for(
    manifest: pd.DataFrame,
    said: pd.DataFrame,
    table: pd.DataFrame,
    roles: dict[str, str],
    index: FileIndex,
    file: Path,
    notes: list[str],
) -> pd.DataFrame | None:
    """The table's row for each scan, or None where it is about something else."""
    if find_column(table, "predicted") or not roles.keys() & {"path", "patient"}:
        return None
    if "path" in roles:
        labels = table[roles["label"]].tolist() if "label" in roles else [""] * len(table)
        found = index.find_all(table[roles["path"]].tolist(), labels)
        keys = [files[0] if len(files) == 1 else "" for files in found]
        wanted, noun = manifest["path"], "file"
    else:
        keys = [names.patient_key(patient) for patient in table[roles["patient"]]]
        patients = said["patient"].where(said["patient"] != "", manifest["patient"])
        wanted = patients.map({name: names.patient_key(name) for name in patients.unique()})
        noun = "patient"
    matched = (set(keys) & set(wanted)) - {""}
    if not matched or 2 * len(matched) < min(len(table), wanted.nunique()):
        return None

    rows = standardise(table, roles, str(file)).assign(path=keys)
    absent = ~rows["path"].isin(matched)
    rows = rows[~absent]
    if noun == "patient":
        rows["patient"] = ""
    varying = rows.groupby("path")[["label", "patient", "split"]].nunique().max(axis=1) > 1
    if varying.any():
        clash = rows.index[rows["path"] == varying.idxmax()]
        raise UserError(
            f"Rows {some_of(clash)} of {file} disagree about the same {noun}. "
            "Correct them, or give a manifest with a row for each scan as the data."
        )
    note = f"A table in the data describes {len(matched):,} of its {count(wanted.nunique(), noun)}"
    spare = count(absent.sum(), "of its rows has", "of its rows have")
    notes.append(note + (f"; {spare} no scan." if absent.any() else "."))
    rows = rows.drop_duplicates("path").set_index("path")
    return rows.reindex(wanted.to_numpy(), fill_value="").set_axis(manifest.index)


def _combine(
    said: pd.DataFrame, rows: pd.DataFrame, manifest: pd.DataFrame, used: list[str]
) -> None:
    for column in rows.columns:
        if column not in said:
            said[column] = ""
        known = said[column] != ""
        if column in ("label", "patient", "split"):
            both = known & (rows[column] != "")
            differ = said[column][both].map(name_key) != rows[column][both].map(name_key)
            if differ.any():
                raise UserError(
                    f"The tables {some_of(used)} disagree on the {column} of "
                    f"{manifest['path'][differ.idxmax()]}. Give the right table as the data, in "
                    "place of the folder."
                )
        said[column] = said[column].where(known, rows[column])


def _overrule(
    manifest: pd.DataFrame, said: pd.DataFrame, column: str, options: DataOptions, notes: list[str]
) -> pd.Series:
    """The tables' values. Those from the paths fill the gaps only if the two agree elsewhere."""
    if column not in manifest:
        return said[column]
    listed = said[column] != ""
    if not listed.any():
        return manifest[column]
    key = names.patient_key if column == "patient" else label_key
    both = listed & (manifest[column] != "")
    differing = (said[column][both].map(key) != manifest[column][both].map(key)).sum()
    if differing and column == "label" and not options.label:
        notes.append(
            f"The table's label differs from the folder's for {count(differing, 'file')}, "
            "and is used."
        )
    return said[column].where(listed, "" if differing else manifest[column])
