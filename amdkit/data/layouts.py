"""From the paths of scans to a manifest, by a public dataset's layout or by plain folders."""

import re
from pathlib import Path

import pandas as pd

from amdkit.data import names
from amdkit.data.folders import read_folders
from amdkit.data.ids import merge_sources
from amdkit.data.listing import ARCHIVE_SUFFIXES, Listing, is_output_folder, list_folder
from amdkit.data.medmnist import read_medmnist
from amdkit.data.options import DataOptions
from amdkit.data.patients import find_patients
from amdkit.data.patterns import apply_pattern
from amdkit.data.published import recognise
from amdkit.data.sidecars import join_tables
from amdkit.errors import UserError, some_of
from amdkit.tables import name_key
from amdkit.words import count

_BIDS_FILE = re.compile(r"(?:^|/)(sub-[a-zA-Z0-9]+)_(?:[^/]*_)?([a-zA-Z0-9]+)\.nii(?:\.gz)?$")
_BIDS_ASIDE = re.compile(r"(^|/)(derivatives|sourcedata|code|stimuli)/")


def read_folder(root: Path, options: DataOptions, notes: list[str]) -> pd.DataFrame:
    if is_output_folder({entry.name for entry in root.glob("*")}):
        raise UserError(
            f"{root} holds amdkit's results, not scans. Give the data, or a run's split.csv."
        )
    listing = list_folder(root)
    if not listing.scans:
        raise UserError(_why_empty(root, listing))
    notes += listing.notes
    archives = [scan for scan in listing.scans if scan.lower().endswith(".npz")]
    if len(archives) == len(listing.scans):
        if len(archives) > 1:
            raise UserError(
                f"{root} holds several datasets: {some_of(archives)}. Give one of them."
            )
        return read_medmnist(root / archives[0])
    scans = _without(listing.scans, r"\.npz$", "stray .npz file", notes)
    scans = _without(scans, r"(^|/)chest_xray/", "chest X-ray", notes)
    scans = _bids_scans(root, scans, notes)

    path_notes: list[str] = []
    manifest = describe_paths(root, scans, options, path_notes)
    table_notes: list[str] = []
    joined = join_tables(manifest, root, listing.tables, options, table_notes)
    if options.patient_pattern:
        joined["patient"] = manifest["patient"]
    elif not joined["patient"].equals(manifest["patient"]):
        path_notes = [note for note in path_notes if "atient ids" not in note]
    notes += path_notes + table_notes
    return joined


def describe_paths(
    root: Path, scans: list[str], options: DataOptions, notes: list[str]
) -> pd.DataFrame:
    """A manifest from nothing but the paths, which are relative to the root."""
    top = root.as_posix().rstrip("/")
    paths = [f"{top}/{scan}" for scan in scans]
    folders = read_folders(scans)
    holders = [scan.rpartition("/")[0] for scan in scans]

    def by_folder(values: dict[str, str]) -> list[str]:
        return [values.get(folder, "") for folder in holders]

    layouts, named = recognise(paths)
    notes += [f"The files are named as in {layout.title}." for layout in layouts]
    labels = by_folder(folders.label)
    fixed = any(layout.fixes_label for layout in layouts)
    own_classes = set(map(name_key, set(labels))) - set(map(name_key, set(named["label"])))
    if (fixed and not own_classes & names.DIAGNOSES) or not any(labels):
        labels = named["label"].tolist()

    if options.patient_pattern:
        patients = apply_pattern(options.patient_pattern, paths, top)
    elif fixed:
        patients = named["patient"].tolist()
    elif any(named["patient"]):
        patients = merge_sources([named["patient"].tolist(), by_folder(folders.patient)])
    else:
        patients = find_patients(paths, labels, by_folder(folders.patient), notes)

    columns = {"path": paths, "frame": "", "label": labels, "patient": patients}
    manifest = pd.DataFrame({**columns, "split": by_folder(folders.split), "fold": ""}, dtype=str)
    if folders.source and not fixed:
        manifest["folder"] = by_folder(folders.source)
    return manifest.join(named.drop(columns=["label", "patient"]))


def _without(scans: list[str], pattern: str, what: str, notes: list[str]) -> list[str]:
    """Leave out the matching files, unless they are all there is."""
    search = re.compile(pattern, re.IGNORECASE).search
    kept = [scan for scan in scans if not search(scan)]
    if 0 < len(kept) < len(scans):
        notes.append(f"Skipped {count(len(scans) - len(kept), what)}.")
    return kept or scans


def _bids_scans(root: Path, scans: list[str], notes: list[str]) -> list[str]:
    """In a BIDS dataset, the T1-weighted volumes, or else the only kind that it has."""
    kinds = {scan: found[2] for scan in scans if (found := _BIDS_FILE.search(scan))}
    if not any(re.search(r"/sub-[^/]+/", f"/{root.as_posix()}/{scan}") for scan in kinds):
        return scans
    raw = {scan: kind for scan, kind in kinds.items() if not _BIDS_ASIDE.search(scan)} or kinds
    tops = {re.split(r"(?:^|(?<=/))sub-", scan)[0] for scan in raw}
    if foreign := [scan for scan in scans if not scan.startswith(tuple(tops))]:
        raise UserError(
            f"{root} holds a BIDS dataset in {some_of(sorted(tops))} and other scans, such as "
            f"{foreign[0]}. Give the folder of one dataset."
        )
    found_kinds = sorted(set(raw.values()))
    if "T1w" not in found_kinds and len(found_kinds) > 1:
        raise UserError(
            f"The BIDS dataset {root} has no T1w volumes, and several other kinds "
            f"({some_of(found_kinds)}). List the files that you want in a manifest."
        )
    wanted = "T1w" if "T1w" in found_kinds else found_kinds[0]
    kept = [scan for scan, kind in raw.items() if kind == wanted]
    others = len(scans) - len(kept)
    skipped = f"; skipped {count(others, 'other scan')}" if others else ""
    notes.append(f"Read {count(len(kept), f'{wanted} volume')} in BIDS layout{skipped}.")
    return kept


def _why_empty(root: Path, listing: Listing) -> str:
    start = f"There are no scans in {root}."
    if archives := [path for path in listing.others if path.lower().endswith(ARCHIVE_SUFFIXES)]:
        return f"{start} Unpack {some_of(archives, 3)} first."
    if tables := [path for path in listing.tables if path != "participants.tsv"]:
        return f"{start} If {tables[0]} lists them, give that file in place of the folder."
    held = f" It holds only {some_of(listing.others, 3)}." if listing.others else ""
    return f"{start}{held} Give a folder of JPEG, PNG, BMP, TIFF, DICOM or NIfTI files."
