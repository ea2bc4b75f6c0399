"""24-bit weights, in a file that is still a Keras model. Importing this loads no Keras.

Each weight is rounded to its first three bytes. HDF5's own filters then group the bytes by place
and deflate them, which leaves nothing of the fourth.
"""

import zipfile
from pathlib import Path
from tempfile import TemporaryDirectory

import h5py
import numpy as np

from amdkit.files import PathLike, atomic_path

COMPRESSED = "model-24bit.keras"
WEIGHTS = "model.weights.h5"
# A filtered array has an index of its own, which outweighs the saving on a small one.
FEWEST_TO_FILTER = 4096


def round_to_24_bits(values: np.ndarray) -> np.ndarray:
    """The nearest float32 whose last byte is zero: a relative change of at most 2**-16."""
    bits = values.reshape(-1).view(np.uint32)
    rounded = ((bits + np.uint32(0x80)) & np.uint32(0xFFFFFF00)).view(np.float32)
    rounded = rounded.reshape(values.shape)
    return np.where(np.isfinite(values) & np.isfinite(rounded), rounded, values)


def _copy_rounded(source: h5py.Group, target: h5py.Group) -> None:
    target.attrs.update(source.attrs)
    for name, item in source.items():
        if isinstance(item, h5py.Group):
            _copy_rounded(item, target.create_group(name))
        elif item.dtype == np.float32:
            large = item.size >= FEWEST_TO_FILTER
            filters = {"shuffle": True, "compression": "gzip"} if large else {}
            target.create_dataset(name, data=round_to_24_bits(item[...]), **filters)
        else:
            source.copy(item, target, name)


def compress_model(model_keras_path: PathLike, out_path: PathLike) -> None:
    with (
        zipfile.ZipFile(model_keras_path) as source,
        TemporaryDirectory() as scratch,
        atomic_path(out_path) as draft,
        zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as target,
    ):
        rounded = Path(scratch) / "rounded.h5"
        with h5py.File(source.extract(WEIGHTS, scratch)) as old, h5py.File(rounded, "w") as new:
            _copy_rounded(old, new)
        for name in source.namelist():
            if name != WEIGHTS:
                target.writestr(name, source.read(name))
        # Stored, since HDF5 seeks, and a deflated member is read from its start for each seek.
        target.write(rounded, WEIGHTS, zipfile.ZIP_STORED)
