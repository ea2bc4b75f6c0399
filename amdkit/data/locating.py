"""Finding the files that a table names, however it spells their paths."""

import os
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path

import pandas as pd

from amdkit.data import names
from amdkit.data.listing import is_litter, list_folder
from amdkit.errors import UserError, some_of
from amdkit.tables import find_column, folded
from amdkit.words import count


class FileIndex:
    """Finds files by the end of their path, whatever its case, with or without the suffix."""

    def __init__(self, paths: list[str]) -> None:
        self._named: dict[str, list[str]] = defaultdict(list)
        for path in paths:
            for name in {path.rpartition("/")[2], names.stem(path)}:
                self._named[folded(name)].append(path)
        self._by_ending: dict[tuple[str, int], dict[tuple[str, ...], list[str]]] = {}

    def find(self, given: str) -> list[str]:
        *folders, name = [part for part in folded(given).split("/") if part not in ("", ".")] or [
            ""
        ]
        key = (name, len(folders))
        if key not in self._by_ending:
            self._by_ending[key] = defaultdict(list)
            for path in self._named.get(name, ()):
                above = folded(path).split("/")[-1 - len(folders) : -1]
                self._by_ending[key][tuple(above)].append(path)
        return self._by_ending[key].get(tuple(folders), [])

    def find_all(self, given: list[str], labels: list[str]) -> list[list[str]]:
        """The files for each row. A label settles which `1.png` is meant, by its class folder."""
        given = [path.replace("\\", "/") for path in given]
        # Full paths from another machine have a beginning that is not here.
        shared = os.path.commonprefix([path for path in given if path]) if any(given) else ""
        cuts = [0, *(at + 1 for at, mark in enumerate(shared) if mark == "/")]
        sample = given[:: max(1, len(given) // 200)]
        cut = max(cuts, key=lambda cut: sum(bool(self.find(path[cut:])) for path in sample))
        found = []
        for path, label in zip(given, labels, strict=True):
            files = self.find(path[cut:])
            found.append(self.find(f"{label}/{path[cut:]}") or files if len(files) > 1 else files)
        return found


def join_folder_and_name(table: pd.DataFrame, base: Path) -> pd.DataFrame:
    """Where one column has the folders and another the file names, the whole paths as `path`."""
    folder = find_column(table, "path", "directory", "folder", "dir", "folder path", "folder name")
    name = find_column(table, "file name", "file", "image name", "image", "fname")
    if not folder or not name:
        return table
    paths = (table[folder].where(table[folder] != "", ".") + "/" + table[name]).str.replace(
        "\\", "/"
    )
    if not any(os.path.isfile(_absolute(path, base)) for path in paths[:50]):  # noqa: PTH113
        return table
    return table.drop(columns=[folder, name]).assign(path=paths)


def locate_files(manifest: pd.DataFrame, base: Path, where: str, notes: list[str]) -> pd.DataFrame:
    """Make the paths absolute. A file that is nowhere keeps its row, to be named as missing."""
    if (blank := manifest["path"] == "").any():
        raise UserError(
            f"In {where}, row {some_of(manifest.index[blank])} has no path. "
            "Fill it in, or delete the row."
        )
    given = [path.strip('"').replace("\\", "/") for path in manifest["path"]]
    paths = [_absolute(path, base) for path in given]
    missing = [at for at, path in enumerate(paths) if not os.access(path, os.F_OK)]
    found = {}
    if missing:
        in_any_case = _case_finder()
        found = {at: path for at in missing if (path := in_any_case(paths[at]))}
    if 2 * (len(missing) - len(found)) > len(paths):
        index = FileIndex([f"{base.as_posix()}/{scan}" for scan in list_folder(base).scans])
        for at, files in enumerate(index.find_all(given, manifest["label"].tolist())):
            if len(files) > 1 and not Path(paths[at]).exists():
                raise UserError(
                    f"In {where}, '{given[at]}' in row {manifest.index[at]} could be any of "
                    f"{some_of(files, 3)}. Give each path from the folder that holds the table."
                )
            if files and not Path(paths[at]).exists():
                found.setdefault(at, files[0])
    if found:
        notes.append(
            f"{count(len(found), 'file was', 'files were')} found in another folder or under "
            "another spelling."
        )
    located = manifest.assign(path=[found.get(at, path) for at, path in enumerate(paths)])
    litter = located["path"].map(is_litter)
    if litter.any() and not litter.all():
        notes.append(f"Skipped rows that name hidden or system files: {litter.sum():,}.")
        located = located[~litter]
    return _expand_folders(located, where)


def _absolute(path: str, base: Path) -> str:
    return os.path.normpath(Path(path).expanduser() if path.startswith("~/") else base / path)


def _case_finder() -> Callable[[str], str]:
    @cache
    def entries(folder: str) -> dict[str, list[str]]:
        found = defaultdict(list)
        for entry in Path(folder).glob("*"):
            found[folded(entry.name.strip())].append(str(entry))
        return found

    @cache
    def find(path: str) -> str:
        """The path as Windows or macOS would find it, or ""."""
        if os.access(path, os.F_OK):
            return path
        folder, name = os.path.split(path)
        matches = (
            entries(parent).get(folded(name.strip()), [])
            if name and (parent := find(folder))
            else []
        )
        return matches[0] if len(matches) == 1 else ""

    return find


def _expand_folders(manifest: pd.DataFrame, where: str) -> pd.DataFrame:
    """A row that names a folder stands for every scan in it."""
    files = {
        path: [str(Path(path) / scan) for scan in list_folder(Path(path)).scans]
        for path in manifest["path"].unique()
        if names.stem(path) == path.rpartition("/")[2] and Path(path).is_dir()
    }
    if empty := [path for path, scans in files.items() if not scans]:
        raise UserError(
            f"{where} names folders with no scans: {some_of(empty)}. Delete their rows."
        )
    if not files:
        return manifest
    lists = [files.get(path, [path]) for path in manifest["path"]]
    return manifest.assign(path=lists).explode("path").astype(str)
