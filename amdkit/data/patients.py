"""Patient ids from file names and headers, and one spelling for each patient."""

import re
from contextlib import suppress
from pathlib import Path

import pandas as pd

from amdkit.data import names
from amdkit.data.decode import open_frames
from amdkit.data.frames import Unreadable
from amdkit.data.ids import merge_sources, shorten
from amdkit.data.options import DataOptions
from amdkit.errors import UserError, some_of
from amdkit.tables import name_key
from amdkit.words import count

VOLUME_SUFFIXES = (".nii", ".nii.gz", ".vol", ".e2e", ".fda", ".fds")
FLAT_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".webp", ".npz")
ANONYMOUS = {"anonymous", "anonymized", "anonymised", "anon", "0", "patient", "patientid", "id"}


def find_patients(
    paths: list[str], labels: list[str], by_folder: list[str], notes: list[str]
) -> list[str]:
    """The best ids that the files offer. Where two sources disagree, the patients are merged."""
    sources = {
        "folder names": by_folder,
        "file names": _from_file_names(paths),
        "DICOM headers": _from_dicom(paths, by_folder),
    }
    sources = {where: ids for where, ids in sources.items() if any(ids)}
    if sources:
        notes.append(f"Patient ids come from {' and '.join(sources)}.")
        return merge_sources(list(sources.values()))
    if all(map(is_volume, paths)) and all(ids := _from_volume_names(paths, labels)):
        notes.append("Patient ids come from the names of the volumes.")
        return ids
    return [""] * len(paths)


def unify_patients(patients: pd.Series, notes: list[str]) -> pd.Series:
    """Give `007`, `7` and `7.0` one spelling, the longest, and blank the words for "none"."""
    given = sorted(patients.unique(), key=lambda name: (name.endswith(".0"), -len(name), name))
    if rounded := [name for name in given if re.fullmatch(r"\d([.,]\d+)?[eE]\+\d+", name)]:
        raise UserError(
            f"A spreadsheet has rounded some patient ids, such as {some_of(rounded, 2)}, so they "
            "no longer tell patients apart. Export them again with the column formatted as text."
        )
    spelling = {"": ""}
    mapping = {name: spelling.setdefault(names.patient_key(name), name) for name in given}
    if merged := sum(new not in (old, "") for old, new in mapping.items()):
        notes.append(
            f"{count(merged, 'patient id differs', 'patient ids differ')} from another only in "
            "spelling, the eye or the visit. Such ids count as the same patient."
        )
    return patients.map(mapping).astype(str)


def _from_file_names(paths: list[str]) -> list[str]:
    matches = [names.NAMED_PATIENT.search(names.stem(path)) for path in paths]
    ids = [match[0] if match else "" for match in matches]
    return ids if 2 * sum(map(bool, ids)) > len(ids) else []


def _from_dicom(paths: list[str], by_folder: list[str]) -> list[str]:
    """PatientID of every file, or of the first in each folder that is one patient's already."""
    ids = []
    visited = set()
    for path, known in zip(paths, by_folder, strict=True):
        folder = path.rpartition("/")[0]
        other_format = path.lower().endswith((*FLAT_SUFFIXES, *VOLUME_SUFFIXES, ".tif", ".tiff"))
        if other_format or (known and folder in visited):
            ids.append("")
        else:
            visited.add(folder)
            ids.append(_dicom_patient(path))
    # Anonymising tools often give every patient the same id.
    distinct = set(ids) - {""}
    constant = len(distinct) == 1 and len(paths) > 1
    return [] if constant or 4 * len(distinct) < len(set(by_folder) - {""}) else ids


def _dicom_patient(path: str) -> str:
    import pydicom

    # A damaged file raises anything at all, and is named when the pictures are read.
    with suppress(Exception):
        header = pydicom.dcmread(
            path, force=True, stop_before_pixels=True, specific_tags=["PatientID"]
        )
        patient = str(header.PatientID or "").strip()
        if name_key(patient) not in ANONYMOUS | names.NO_VALUE:
            return patient
    return ""


def is_volume(path: str) -> bool:
    if path.lower().endswith(VOLUME_SUFFIXES + FLAT_SUFFIXES):
        return path.lower().endswith(VOLUME_SUFFIXES)
    with suppress(Unreadable), open_frames(path, DataOptions()) as frames:
        return frames.count > 1
    return False


def _from_volume_names(paths: list[str], labels: list[str]) -> list[str]:
    """`12_OD.vol` and `12_OS.vol` are one patient, `smith/T1.nii` is Smith, `scan1.nii` nobody."""
    found = {}
    for path, label in zip(paths, labels, strict=True):
        folder = Path(path).parent.name
        telling = (
            name
            for name in (names.stem(path), "" if name_key(folder) == name_key(label) else folder)
            if not any(p.fullmatch(name) for p in (names.ONE_SCAN, names.NEVER_A_PATIENT))
        )
        found[path] = next(telling, "")
    short = shorten(found, dict(zip(paths, labels, strict=True)))
    return [short[path] for path in paths] if len(set(short.values())) > 1 else [""]
