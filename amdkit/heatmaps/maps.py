"""From coarse class activation maps to one heatmap a scan."""

from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
from PIL import Image

from amdkit.errors import UserError

Explanation = tuple[np.ndarray, np.ndarray]
PREDICTED = -1


class Explainer(Protocol):
    def __call__(self, pixels: np.ndarray, classes: np.ndarray | None = None) -> Explanation:
        """Heatmaps (n, S, S) from 0 to 1 and probabilities (n, C), for pixels (n, S, S, 3)."""


def explain_in_batches(
    explain: Callable[[np.ndarray, np.ndarray], Explanation],
    pixels: np.ndarray,
    classes: np.ndarray | None,
    shapes: tuple[tuple[int, ...], int],
    batch_size: int,
) -> Explanation:
    """Check a request against the model's (input shape, class count), and answer it in pieces."""
    shape, class_count = shapes
    if pixels.shape[1:] != shape:
        raise UserError(f"The model takes pictures of shape {shape}, not {pixels.shape[1:]}.")
    if classes is None:
        classes = np.full(len(pixels), PREDICTED)
    elif np.shape(classes) != (len(pixels),) or not np.isin(classes, range(class_count)).all():
        raise UserError(f"Give one class index from 0 to {class_count - 1} for each picture.")
    classes = np.asarray(classes, np.int32)
    heatmaps = np.empty(pixels.shape[:3], np.float32)
    probabilities = np.empty((len(pixels), class_count), np.float32)
    for start in range(0, len(pixels), batch_size):
        rows = slice(start, start + batch_size)
        heatmaps[rows], probabilities[rows] = explain(pixels[rows], classes[rows])
    return heatmaps, probabilities


def merge_maps(
    members: Sequence[Sequence[np.ndarray]], size: tuple[int, int], strip: np.ndarray | None = None
) -> np.ndarray:
    """Add up each member's branches, then give every member the same weight.

    Where the maps are of a strip, `strip` has the picture's row for each of its pixels.
    """
    if strip is not None:
        return peak_at_one(_put_back(merge_maps(members, strip.shape[1:3]), strip[..., 0], size))
    totals = [np.sum([_enlarge(maps, size) for maps in branches], axis=0) for branches in members]
    return peak_at_one(np.sum([peak_at_one(total) for total in totals], axis=0))


def _put_back(maps: np.ndarray, rows: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """What lies outside the strip was never seen, and so has no heat."""
    in_strip = np.arange(size[0])[:, None] - np.rint(rows[:, :1]).astype(int)
    bordered = np.pad(maps, ((0, 0), (1, 1), (0, 0)))
    columns = np.take_along_axis(bordered, in_strip.clip(-1, maps.shape[1]) + 1, axis=1)
    margins = size[1] - maps.shape[2]
    return np.pad(columns, ((0, 0), (0, 0), (margins // 2, margins - margins // 2)))


def peak_at_one(maps: np.ndarray) -> np.ndarray:
    """A map with no evidence for the class stays all zero."""
    peaks = maps.max(axis=(1, 2), keepdims=True)
    return maps / np.where(peaks > 0, peaks, 1)


def _enlarge(maps: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    maps = np.nan_to_num(np.asarray(maps, np.float32), posinf=0).clip(min=0)
    enlarged = (Image.fromarray(m).resize(size[::-1], Image.Resampling.BILINEAR) for m in maps)
    return np.stack([np.asarray(picture) for picture in enlarged])
