"""Claiming a run folder: never one that holds results, unless it is the same run, resumed."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from amdkit.errors import UserError, some_of
from amdkit.files import (
    DRAFTS,
    PathLike,
    already_exists,
    atomic_path,
    read_json,
    write_json,
    write_text,
)
from amdkit.runs import CONFIG, read_config
from amdkit.settings import flag

LOCK = ".lock"
COPYING = ".copying"  # Marks the files beside it as an unfinished copy of another run.


def holds_run(folder: Path) -> bool:
    return (folder / CONFIG).exists()


def _whole_path(path: PathLike) -> str:
    return str(Path(path).expanduser().resolve())


def check_run_folder(folder: Path, resume: bool | PathLike) -> None:
    """Refuse a folder that holds anything but the run to resume. Creates nothing."""
    if resume and holds_run(folder):
        return
    if (folder / COPYING).exists():
        source = (folder / COPYING).read_text(encoding="utf-8")
        if not isinstance(resume, bool) and source == _whole_path(resume):
            return
        raise UserError(f"{folder} holds part of a copy of {source}. Add: --resume {source}")
    if folder.is_file() or set(folder.glob("*")) - {folder / LOCK, *folder.glob(DRAFTS)}:
        cure = ", or add --resume to carry on with the run there" if holds_run(folder) else ""
        raise already_exists(folder, cure)


@contextmanager
def claim(folder: Path, resume: bool | PathLike) -> Iterator[None]:
    """Hold the folder against other processes. The lock dies with the process that holds it."""
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / LOCK, timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(
            f"Another process is training in {folder}. Wait for it, or give --out a new name."
        ) from None
    try:
        check_run_folder(folder, resume)
        for draft in folder.rglob(DRAFTS):
            draft.unlink()
        yield
    finally:
        lock.release()
    (folder / LOCK).unlink(missing_ok=True)


def copy_run(source: Path, folder: Path, classifier: str) -> None:
    """Copy a run, which may be read-only. The top config comes last, and makes the copy a run.

    With another `classifier`, a fusion run's copy is left unfinished, to have its results redone.
    """
    files = [p for p in source.rglob("*") if p.is_file() and not p.name.startswith(".")]
    write_text(folder / COPYING, _whole_path(source))
    for path in sorted(files, key=lambda path: path == source / CONFIG):
        with atomic_path(folder / path.relative_to(source)) as draft:
            shutil.copyfile(path, draft)
            config = read_json(path) if path.name == CONFIG else None
            if config and config["recipe"]["classifier"] != classifier:
                config["recipe"]["classifier"] = classifier
                config.pop("training", None)
                write_json(draft, config)
    (folder / COPYING).unlink()


def _essence(name: str, value: Any) -> Any:
    """Files of weights and of code may have moved with the run."""
    if name == "tuned_on":
        return bool(value)
    if name == "weights":
        return value == "none"
    return Path(value).name if name in ("model", "backbone") else value


def check_same_job(folder: Path, config: dict[str, Any], in_place: bool) -> None:
    """Refuse to resume a run as something else."""
    stored = read_config(folder)
    changed = [
        f"{flag(name)} was {stored['recipe'][name]} and is now {value}"
        for name, value in config["recipe"].items()
        if _essence(name, stored["recipe"].get(name, value)) != _essence(name, value)
        and (in_place or name != "classifier")
    ]
    if stored["backend"] != config["backend"]:
        changed.append(f"the backend was {stored['backend']} and is now {config['backend']}")
    if not changed and stored["data"]["fingerprint"] != config["data"]["fingerprint"]:
        changed.append(
            f"the images, labels or patients have changed ({stored['data']['images']:,} images "
            f"then, {config['data']['images']:,} now)"
        )
    if changed:
        raise UserError(
            f"Cannot resume {folder}: {some_of(changed)}. "
            "Repeat the first command, or start afresh with a new --out."
        )
