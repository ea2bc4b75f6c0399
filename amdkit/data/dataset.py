"""From whatever the user gives as DATA to a manifest."""

import os
import shlex
from collections import defaultdict
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from amdkit.data.classes import map_classes, unify_labels
from amdkit.data.decode import is_scan_file
from amdkit.data.ids import merge_sources
from amdkit.data.known import KNOWN, fetch_known
from amdkit.data.layouts import describe_paths, read_folder
from amdkit.data.listing import ARCHIVE_SUFFIXES
from amdkit.data.locating import join_folder_and_name, locate_files
from amdkit.data.manifests import (
    COLUMNS,
    find_roles,
    header_hints,
    is_vague_id,
    require_chosen_columns,
    standardise,
)
from amdkit.data.medmnist import read_medmnist
from amdkit.data.options import DataOptions
from amdkit.data.patients import is_volume, unify_patients
from amdkit.data.patterns import apply_pattern, suggest_pattern
from amdkit.data.published import recognise
from amdkit.errors import UserError, some_of
from amdkit.files import PathLike
from amdkit.tables import TABLE_SUFFIXES, cell_text, find_column, read_table
from amdkit.words import count


@dataclass
class Dataset:
    manifest: pd.DataFrame
    name: str
    root: Path
    synthetic: bool
    notes: list[str]
    # For data given as a table: the row of it that each row of the manifest came from.
    rows: list[object] = field(default_factory=list, repr=False)


def read_dataset(
    source: PathLike | pd.DataFrame,
    options: DataOptions = DataOptions(),  # noqa: B008 (frozen)
) -> Dataset:
    """Read a folder, a manifest, a scan, a known dataset's name or "demo"."""
    if options.patient_column and options.patient_pattern:
        raise UserError("Give either --patient-column or --patient-pattern, not both.")
    notes: list[str] = []
    if isinstance(source, pd.DataFrame):
        name, from_table = "table", True
        manifest, root = _read_manifest(_as_text(source), Path.cwd(), "the table", options, notes)
    else:
        path, name = _find_source(source)
        from_table = path.is_file() and path.name.lower().endswith(TABLE_SUFFIXES)
        if from_table:
            table = read_table(path, header_hints=header_hints(options))
            manifest, root = _read_manifest(table, path.parent, str(path), options, notes)
        else:
            root = path if path.is_dir() else path.parent
            manifest = _read_scans(path, options, notes)

    manifest["label"] = _tidy_labels(manifest["label"], notes)
    manifest["patient"] = unify_patients(manifest["patient"], notes)
    manifest = _select_classes(_without_repeats(manifest, notes), options, notes)
    notes += _patient_notes(manifest)
    rows = manifest.index.tolist() if from_table else []
    manifest = manifest.reset_index(drop=True).astype(str)
    frames = [int(frame) if frame else None for frame in manifest["frame"]]
    manifest["frame"] = pd.array(frames, dtype="Int64")
    synthetic = "synthetic" in manifest and bool((manifest["synthetic"] == "yes").any())
    return Dataset(manifest, name, root, synthetic, notes, rows)


def require_labels(dataset: Dataset) -> None:
    blank = dataset.manifest["label"] == ""
    if blank.all():
        raise UserError(
            f"No labels were found in {dataset.name}. Put the scans in a folder for each class, or "
            f"give a manifest with the columns path, label and patient.{_offer(dataset, '--label')}"
        )
    if blank.any():
        cure = "Fill it in, delete the row" if dataset.rows else "Give each a class, remove it"
        raise UserError(
            f"There is no label for {_name_rows(dataset, blank)}. "
            f"{cure}, or name the classes to keep with --classes."
        )


def require_patients(dataset: Dataset) -> None:
    manifest = dataset.manifest
    blank = manifest["patient"] == ""
    if not blank.any():
        return
    if blank.all():
        problem = f"No patient ids were found in {dataset.name}."
        fill = "Give a manifest: a CSV or Excel file with the columns path, label and patient."
    else:
        problem = f"There is no patient id for {_name_rows(dataset, blank)}."
        fill = "Give them ids in a manifest's patient column, or leave them out."
    cures = [
        _pattern_cure(dataset),
        fill + _offer(dataset, "--patient-column"),
        "Use --split-by image. The results are marked as such, and may not hold on new patients.",
    ]
    raise UserError(
        f"{problem} Without ids, one patient's scans can land in both training and test, which "
        "inflates the accuracy. Do one of these:\n" + "\n".join(f"  - {cure}" for cure in cures)
    )


def _pattern_cure(dataset: Dataset) -> str:
    paths = dataset.manifest["path"].tolist()
    suggestion = suggest_pattern(paths, dataset.manifest["label"].tolist(), str(dataset.root))
    if suggestion is None and is_volume(paths[0]) and dataset.manifest["frame"].isna().all():
        return "Use --patient-pattern '.*/.*' if no patient has more than one of the volumes."
    if suggestion is None:
        return (
            "If the paths hold an id, give --patient-pattern a regular expression that finds it. "
            f"No part of names such as {Path(paths[0]).name} looks like one."
        )
    pattern, ids = suggestion
    examples = sorted({0, len(paths) // 2, len(paths) - 1})
    shown = (f"{ids[at]} in {os.path.relpath(paths[at], dataset.root)}" for at in examples)
    return (
        f"Use --patient-pattern {shlex.quote(pattern)} if these are patients: it finds "
        f"{len(set(ids)):,} ids in {len(ids):,} files, such as {some_of(shown)}."
    )


def _offer(dataset: Dataset, option: str) -> str:
    others = dataset.manifest.columns.drop(list(COLUMNS))
    return f" Or choose a column with {option}: {some_of(others, 20)}." if len(others) else ""


def _name_rows(dataset: Dataset, chosen: pd.Series) -> str:
    paths = dataset.manifest["path"][chosen]
    if dataset.rows:
        return some_of(f"row {dataset.rows[at]} ({Path(path).name})" for at, path in paths.items())
    return some_of(paths)


def _find_source(source: PathLike) -> tuple[Path, str]:
    """The file or folder to read, and a name to show for it."""
    text = os.fspath(source)
    path = Path(text).expanduser()
    if text and not path.exists() and Path(f"{path} ").exists():
        path = Path(f"{path} ")  # Kaggle's `OCT2017 `, whose space nobody sees
    if text and path.exists():
        if path.is_dir():
            return path.resolve(), Path(os.path.normpath(path.absolute())).name.strip()
        return path.parent.resolve() / path.name, path.name
    name = text.lower()
    if name == "demo":
        from amdkit.data.demo import demo_folder

        return demo_folder().resolve(), name
    if name in KNOWN:
        return fetch_known(name).resolve(), name
    raise UserError(
        f"There is no file or folder '{text}'. Give a folder of scans, a manifest, or one of the "
        f"names {', '.join(['demo', *KNOWN])}."
    )


def _as_text(source: pd.DataFrame) -> pd.DataFrame:
    """A named index, such as the patient, counts as a column."""
    named = [name for name in source.index.names if name and name not in source.columns]
    table = source.reset_index(named).set_axis(source.index.to_flat_index().rename(None))
    table = table.astype(object).map(cell_text).rename(columns=cell_text).astype(str)
    if len(repeated := table.columns[table.columns.duplicated()]):
        raise UserError(f"The table has two columns named '{repeated[0]}'. Rename one of them.")
    return table


def _read_scans(path: Path, options: DataOptions, notes: list[str]) -> pd.DataFrame:
    if path.is_dir():
        return read_folder(path, options, notes)
    if path.suffix.lower() == ".npz":
        return read_medmnist(path)
    if path.name.lower().endswith(ARCHIVE_SUFFIXES):
        raise UserError(f"{path} is an archive. Unpack it, and give the folder.")
    if not is_scan_file(path):
        raise UserError(
            f"{path} is neither a scan nor a table. Give a folder of scans, or a manifest saved "
            "as .csv, .tsv or .xlsx."
        )
    return describe_paths(path.parent, [path.name], options, [])


def _read_manifest(
    table: pd.DataFrame, base: Path, where: str, options: DataOptions, notes: list[str]
) -> tuple[pd.DataFrame, Path]:
    require_chosen_columns(list(table.columns), options)
    if table.empty:
        raise UserError(f"There are no rows in {where}. Add a row for each scan, under a header.")
    table = join_folder_and_name(table, base)
    roles = find_roles(table, options)
    if "path" not in roles:
        raise UserError(
            f"No column of {where} names the scans; its columns are {some_of(table.columns, 12)}. "
            "Head the column of file names 'path', or give the folder of scans in its place."
        )
    for role in ("label", "patient"):
        if role in roles and roles[role] != find_column(table, role):
            notes.append(f"The {role} is read from the column '{roles[role]}'.")
    manifest = locate_files(standardise(table, roles, where), base, where, notes)
    paths = manifest["path"].tolist()
    root = Path(os.path.commonpath({path.rpartition(os.sep)[0] or os.sep for path in paths}))
    if options.patient_pattern:
        top = base if root.is_relative_to(base) else root
        manifest["patient"] = apply_pattern(options.patient_pattern, paths, str(top))
    elif is_vague_id(roles, options):
        files = sorted(set(paths))
        below = [file.removeprefix(str(root)).lstrip("/") for file in files]
        found = describe_paths(root, below, options, notes)["patient"]
        from_paths = manifest["path"].map(dict(zip(files, found, strict=True)))
        manifest["patient"] = merge_sources([manifest["patient"].tolist(), from_paths.tolist()])
    if "synthetic" not in manifest and any("amdkit-synthetic" in path for path in paths):
        manifest["synthetic"] = list(recognise(paths)[1].get("synthetic", [""] * len(paths)))
    return manifest, root


def _tidy_labels(labels: pd.Series, notes: list[str]) -> pd.Series:
    unified = unify_labels(labels)
    if respelt := ((unified != labels) & (unified != "")).sum():
        notes.append(
            f"{count(respelt, 'label')} differed from the class's name in case or spacing only."
        )
    return unified


def _without_repeats(manifest: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    identity = ["path", "frame"]
    repeated = manifest[manifest.duplicated(identity, keep=False)]
    if repeated.empty:
        return manifest
    for column in ("label", "patient", "split"):
        clashing = repeated[repeated.groupby(identity)[column].transform("nunique") > 1]
        if not clashing.empty:
            rows = clashing[clashing["path"] == clashing["path"].iloc[0]]
            values = some_of(f"'{value}'" for value in rows[column].unique())
            raise UserError(
                f"Rows {some_of(rows.index)} list {rows['path'].iloc[0]} with a different "
                f"{column} ({values}). Keep the right row."
            )
    kept = manifest.drop_duplicates(identity)
    notes.append(f"Dropped {count(len(manifest) - len(kept), 'row')} that repeated an earlier one.")
    return kept


def _select_classes(manifest: pd.DataFrame, options: DataOptions, notes: list[str]) -> pd.DataFrame:
    if not options.classes or (manifest["label"] == "").all():
        return manifest
    labels = map_classes(manifest["label"], options.classes)
    left_out = manifest["label"][labels == ""].value_counts().sort_index()
    if len(left_out):
        counts = (f"{files:,} of {label or 'no class'}" for label, files in left_out.items())
        notes.append(f"--classes left out {count(left_out.sum(), 'file')}: {some_of(counts, 10)}.")
    return manifest.assign(label=labels)[(labels != "").to_numpy()]


def _patient_notes(manifest: pd.DataFrame) -> list[str]:
    classes_of = defaultdict(set)
    for patient, label in zip(
        manifest["patient"].tolist(), manifest["label"].tolist(), strict=True
    ):
        if patient and label:
            classes_of[patient].add(label)
    notes = []
    if several := sum(len(classes) > 1 for classes in classes_of.values()):
        notes.append(f"Patient ids in several classes: {several:,}. Each counts as one patient.")
    if 2 * several > len(classes_of) and not any(
        patient.startswith(f"{label}-") for patient in classes_of for label in classes_of[patient]
    ):
        notes.append(
            "If the numbers start again in each class, put the class in the id with a manifest or "
            "--patient-pattern."
        )
    if len(classes_of) == len(manifest) > 1 and not is_volume(manifest["path"].iloc[0]):
        notes.append(
            "Every file has a patient id of its own. Check that these are not serial numbers."
        )
    return notes
