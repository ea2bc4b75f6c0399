"""Finding the scans and tables under a folder, and counting what else is there."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from amdkit.data.decode import is_scan_file
from amdkit.errors import UserError, some_of
from amdkit.tables import TABLE_SUFFIXES
from amdkit.words import count

ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".7z", ".rar")

_LITTER = re.compile(
    r"\..*|~\$.*|__macosx|__pycache__|@eadir|\$recycle\.bin|system volume information"
    r"|(eh)?thumbs\.db|desktop\.ini|icon\r|.*:zone\.identifier|dicomdir"
    r"|(read[ _-]?me|licen[cs]e)([\W_].*)?",
    re.IGNORECASE,
)
# As the name of a folder or a picture, these may be a class.
_PAPERWORK = re.compile(r"(citation|changes)(\.(md|txt|rst|cff|bib))?", re.IGNORECASE)
_LITTER_FOLDER = re.compile(r"/(\.ipynb_checkpoints|__macosx|@eadir)/", re.IGNORECASE)
_MASK_FILE = re.compile(r"[_-](mask(_\d)?|seg|segmentation)\.[a-z.]+$", re.IGNORECASE)
_MASK_FOLDER = re.compile(r"masks?|segmentations?|annotations?|thumbnails", re.IGNORECASE)
# A folder that has both files of a pair is one that amdkit wrote.
_OUTPUT_MARKS = (
    {"config.json", "split.csv"},
    {"metrics.json", "report.html"},
    {"figures", "report.html"},
)


@dataclass
class Listing:
    """Paths are relative to the root, with forward slashes, and sorted."""

    scans: list[str] = field(default_factory=list)
    tables: list[str] = field(default_factory=list)
    others: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    empty_folders: int = 0


def is_litter(path: str) -> bool:
    """Whether a full path is one that listing its folder would pass over."""
    return bool(_LITTER.fullmatch(path.rpartition("/")[2]) or _LITTER_FOLDER.search(path))


def is_output_folder(names: set[str]) -> bool:
    return any(marks <= names for marks in _OUTPUT_MARKS)


def list_folder(root: Path) -> Listing:
    listing = Listing()
    mask_folders: list[str] = []
    _walk(str(root), "", {os.path.realpath(root)}, listing, mask_folders)
    for paths in (listing.scans, listing.tables, listing.others):
        paths.sort()
    masks = {scan for scan in listing.scans if _MASK_FILE.search(scan)}
    if len(masks) == len(listing.scans):
        masks = set()  # they are the data
    if masks := masks | {scan for scan in listing.scans if scan.startswith(tuple(mask_folders))}:
        listing.scans = [scan for scan in listing.scans if scan not in masks]
        listing.notes.append(f"Skipped masks and thumbnails: {len(masks):,}.")
    if listing.empty_folders:
        listing.notes.append(f"Skipped folders that are empty: {listing.empty_folders:,}.")
    if copies := _nested_copies(root, listing.scans):
        listing.scans = [scan for scan in listing.scans if scan not in copies]
        listing.notes.append(
            f"Skipped {count(len(copies), 'file')} in a nested second copy of the data."
        )
    if listing.others:
        suffixes = Counter(_kind(other) for other in listing.others)
        kinds = some_of(f"{files:,} {suffix}" for suffix, files in suffixes.most_common())
        listing.notes.append(f"Skipped files that are not scans: {kinds}.")
    return listing


def _kind(path: str) -> str:
    """The suffix, where it cannot be part of someone's name or number."""
    found = re.search(r"\.[a-z][a-z0-9]{0,4}$", path.lower())
    return found[0] if found else "of no known type"


def _walk(folder: str, prefix: str, above: set[str], listing: Listing, masks: list[str]) -> None:
    try:
        with os.scandir(folder) as found:
            entries = [entry for entry in found if not _LITTER.fullmatch(entry.name)]
    except OSError as error:
        raise UserError(
            f"Cannot open the folder {folder}: {error.strerror}. "
            "Make it readable, or move it out of the data."
        ) from error
    if prefix and is_output_folder({entry.name for entry in entries}):
        return
    listing.empty_folders += not entries
    for entry in entries:
        path = prefix + entry.name
        if entry.is_dir():
            if _MASK_FOLDER.fullmatch(entry.name):
                masks.append(path + "/")
            # Links are followed, except those that lead back up.
            if (real := os.path.realpath(entry.path)) not in above:
                _walk(entry.path, path + "/", above | {real}, listing, masks)
        elif _PAPERWORK.fullmatch(entry.name):
            continue
        elif entry.name.lower().endswith(TABLE_SUFFIXES):
            listing.tables.append(path)
        elif is_scan_file(entry.path):
            listing.scans.append(path)
        else:
            listing.others.append(path)


def _nested_copies(root: Path, scans: list[str]) -> set[str]:
    """Files such as `data/data/a/1.png` beside `data/a/1.png`, as Kaggle's archives unpack."""
    plain_folders: dict[str, tuple[str, ...]] = {}
    first: dict[tuple[tuple[str, ...], str], str] = {}
    copies = set()
    for scan in sorted(scans, key=lambda scan: scan.count("/")):
        folder, _, name = scan.rpartition("/")
        if folder not in plain_folders:
            plain_folders[folder] = _without_repeats([root.name, *folder.split("/")])
        original = first.setdefault((plain_folders[folder], name), scan)
        if original.count("/") < scan.count("/") and _same_size(root / original, root / scan):
            copies.add(scan)
    return copies


def _without_repeats(folders: list[str]) -> tuple[str, ...]:
    names = [folder.strip().casefold() for folder in folders]
    return tuple(
        name
        for at, name in enumerate(names)
        if not at or name != names[at - 1] or name.isdigit() or at == len(names) - 1
    )


def _same_size(first: Path, second: Path) -> bool:
    return first.exists() and second.exists() and first.stat().st_size == second.stat().st_size
