"""Decoding a manifest's files once, in parallel, through the cache."""

import hashlib
import os
import stat
import threading
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
import PIL
from PIL import ImageFile

from amdkit.cores import cores
from amdkit.data import cache
from amdkit.data.decode import failure_reason, model_input, open_frames
from amdkit.data.frames import Unreadable, central_frames
from amdkit.data.options import DataOptions
from amdkit.data.packs import Pack, PackWriter, Pixels, all_records, find_packs
from amdkit.data.signatures import SIGNATURE_SIZE, is_blank, pixel_digest, signature
from amdkit.errors import UserError
from amdkit.progress import progress_bar, say
from amdkit.words import count

# Raise this whenever a file would decode to other pixels or facts than before.
DECODING_VERSION = 2
_WHOLE_FILE = -(2**62)  # stands for an empty `frame`
_MOST_THREADS = 16


@dataclass
class Scans:
    manifest: pd.DataFrame
    unreadable: dict[str, str]
    facts: pd.DataFrame
    signatures: np.ndarray
    resized: Pixels | None

    @property
    def pixels(self) -> Pixels:
        assert self.resized is not None, "These scans were loaded without an image size."
        return self.resized

    def require_readable(self) -> None:
        if self.unreadable:
            listed = "".join(f"\n  {path}: {why}" for path, why in self.unreadable.items())
            raise UserError(
                f"{count(len(self.unreadable), 'file')} cannot be read:{listed}\n"
                "Restore or export each again, or take it out of the folder or the manifest."
            )


class _File(NamedTuple):
    key: int
    size: int


def load_scans(
    manifest: pd.DataFrame, options: DataOptions, image_size: int | None = None
) -> Scans:
    """Decode whatever the cache lacks. Without `image_size`, facts and signatures only."""
    if options.slices is not None and options.slices < 1:
        raise UserError(f"--slices is {options.slices}. Give a number of 1 or more.")
    limit = cache.cache_limit()
    paths = manifest["path"].tolist()
    frames = manifest["frame"].astype("Int64").fillna(_WHOLE_FILE).tolist()
    files, unreadable = _identify(dict.fromkeys(paths), options)
    packs = find_packs(np.array([file.key for file in files.values()], np.uint64), image_size)

    index = _Index(packs, options)
    wanted = [
        (row, path, frame)
        for row, (path, frame) in enumerate(zip(paths, frames, strict=True))
        if path in files
    ]
    places = [index.find(files[path].key, frame) for _, path, frame in wanted]
    lacking = defaultdict(list)
    for (_, path, frame), held in zip(wanted, places, strict=True):
        if held is None:
            lacking[path].append(frame)
    if lacking:
        decoder = _Decoder(index, options, image_size)
        packs += decoder.run([(path, files[path].key, asked) for path, asked in lacking.items()])
        unreadable |= decoder.unreadable
        index = _Index(packs, options)
        places = [index.find(files[path].key, frame) for _, path, frame in wanted]
    if (size := cache.trim_cache()) > limit and lacking:
        say(
            f"The scans in use take {size / 1e6:,.1f} MB of cache, more than AMDKIT_CACHE_LIMIT. "
            "They will be removed once another job needs the room."
        )

    rows: list[int] = []
    found: list[int] = []
    for (row, path, _), held in zip(wanted, places, strict=True):
        if held and path not in unreadable:
            rows += [row] * len(held)
            found += held
    in_order = {path: unreadable[path] for path in paths if path in unreadable}
    return _assemble(manifest.iloc[rows], files, packs, np.array(found, int), in_order, image_size)


def _assemble(
    manifest: pd.DataFrame,
    files: dict[str, _File],
    packs: list[Pack],
    found: np.ndarray,
    unreadable: dict[str, str],
    image_size: int | None,
) -> Scans:
    records = all_records(packs)[found]
    manifest = manifest.reset_index(drop=True)
    is_single = (records["frames"] == 1) & manifest["frame"].isna().to_numpy()
    manifest["frame"] = pd.arrays.IntegerArray(records["frame"].copy(), is_single)
    facts = pd.DataFrame(
        {
            "width": records["width"].astype(int),
            "height": records["height"].astype(int),
            "file_size": np.array([files[path].size for path in manifest["path"].tolist()], int),
            "digest": records["digest"].astype(str),
            "blank": records["blank"],
        }
    )
    none = np.empty((0, SIGNATURE_SIZE, SIGNATURE_SIZE), np.uint8)
    signatures = np.concatenate([none, *(pack.signatures for pack in packs)])[found]
    pixels = None if image_size is None else Pixels(packs, found, image_size)
    return Scans(manifest, unreadable, facts, signatures, pixels)


def _identify(
    paths: Iterable[str], options: DataOptions
) -> tuple[dict[str, _File], dict[str, str]]:
    """Key each file by its state. The change time catches copies that preserve size and mtime."""
    files, unreadable = {}, {}
    reader = f"{DECODING_VERSION} {PIL.__version__} {options.plane}"
    for path in paths:
        try:
            state = os.stat(path)  # noqa: PTH116 (a Path for each file would double the time)
        except (OSError, ValueError) as error:
            unreadable[path] = failure_reason(error)
            continue
        if not stat.S_ISREG(state.st_mode):
            unreadable[path] = "a folder or a device, not a file"
            continue
        text = f"{reader} {state.st_size} {state.st_mtime_ns} {state.st_ctime_ns} {path}"
        key = hashlib.blake2b(os.fsencode(text), digest_size=8).digest()
        files[path] = _File(int.from_bytes(key), state.st_size)
    return files, unreadable


def _frames_meant(frame: int, frames: int, usual_slices: int, options: DataOptions) -> range:
    if frame == _WHOLE_FILE:
        return central_frames(frames, options.slices or usual_slices)
    return range(frame, frame + 1)


class _Index:
    """Where the frames of each file are, among the records of some packs laid end to end."""

    def __init__(self, packs: list[Pack], options: DataOptions) -> None:
        records = all_records(packs)
        keys, frames = records["file"].tolist(), records["frame"].tolist()
        self.places = dict(zip(zip(keys, frames, strict=True), range(len(keys)), strict=True))
        self._extents = dict(zip(keys, records[["frames", "usual_slices"]].tolist(), strict=True))
        self._options = options

    def find(self, key: int, frame: int) -> list[int] | None:
        """The records that a manifest row stands for, or None unless all are there."""
        try:
            frames, usual_slices = self._extents[key]
            meant = _frames_meant(frame, frames, usual_slices, self._options)
            return [self.places[key, number] for number in meant]
        except KeyError:
            return None


class _Decoder:
    """Threads, not processes: decoders release the GIL, and a fork is unsafe beside TensorFlow."""

    def __init__(self, known: _Index, options: DataOptions, image_size: int | None) -> None:
        self.unreadable: dict[str, str] = {}
        self._known, self._options, self._image_size = known, options, image_size
        self._writer = PackWriter(image_size)
        self._stop = threading.Event()

    def run(self, jobs: list[tuple[str, int, list[int]]]) -> list[Pack]:
        threads = min(cores(), _MOST_THREADS, len(jobs))
        waiting = iter(jobs)
        total = sum(len(asked) for _, _, asked in jobs)

        def work() -> None:
            for job in waiting:
                if not self._stop.is_set():
                    self._decode(*job)

        with progress_bar("Reading scans", total) as self._bar, _strict_and_quiet():
            pool = ThreadPoolExecutor(threads)
            try:
                for worker in as_completed([pool.submit(work) for _ in range(threads)]):
                    worker.result()
            finally:  # after Ctrl-C too, what was decoded is kept
                self._stop.set()
                pool.shutdown()
                self._writer.commit()
        return self._writer.packs

    def _decode(self, path: str, key: int, asked: list[int]) -> None:
        try:
            with open_frames(path, self._options) as frames:
                extent = frames.count, frames.usual_slices
                meant = {n for frame in asked for n in _frames_meant(frame, *extent, self._options)}
                lacking = sorted(n for n in meant if (key, n) not in self._known.places)
                self._bar.total += len(lacking) - len(asked)
                for number in lacking:
                    if self._stop.is_set():
                        return
                    picture = frames.picture(number)
                    thumbnail = signature(picture)
                    facts = (*picture.size, pixel_digest(picture), is_blank(thumbnail))
                    pixels = model_input(picture, self._image_size) if self._image_size else None
                    self._writer.add((key, number, *extent, *facts), thumbnail, pixels)
                    self._bar.update()
        except Unreadable as error:
            self.unreadable[path] = str(error)


@contextmanager
def _strict_and_quiet() -> Iterator[None]:
    """Notebooks often tell Pillow to pad truncated files, which would pass them as whole."""
    lenient, ImageFile.LOAD_TRUNCATED_IMAGES = ImageFile.LOAD_TRUNCATED_IMAGES, False
    try:
        with warnings.catch_warnings(action="ignore"):  # a file that matters is named instead
            yield
    finally:
        ImageFile.LOAD_TRUNCATED_IMAGES = lenient
