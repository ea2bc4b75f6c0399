"""Cutting the retina out of a B-scan as a level strip, in stock operations.

Every step is in float32, since mixed precision would round positions to whole pixels.
"""

import numpy as np
from keras import KerasTensor, layers, ops

from amdkit.data.b_scans import STRIP_HEIGHT, STRIP_WIDTH, WHITE

SMOOTHING_SHARE = 1 / 8  # Of the width. Wider than a druse, so that levelling leaves its bump.
SHARE_ABOVE = 0.53  # Of the strip, above the centre line.
LEAST_MASS = 10.0  # So that an empty column has its centre in the middle.
LEAST_DEVIATION = 2.55  # Grey levels, so that a blank strip stays blank.
STRIP_ROWS = "strip_rows"  # The layer by which heatmaps find their way back to the scan.


def _without_borders(grey: KerasTensor) -> KerasTensor:
    """Black out the white that reaches the top or bottom edge, and two rows beyond it."""
    inside = ops.clip(WHITE - grey, 0, 1)
    above = ops.cumsum(inside, axis=1)
    below = ops.sum(inside, axis=1, keepdims=True) - above + inside
    return grey * ops.clip(ops.minimum(above, below) - 2, 0, 1)


def _without_white_patches(grey: KerasTensor) -> KerasTensor:
    """Black out white that is three rows thick, wherever it is, and two rows beyond it."""
    _, height, width, _ = grey.shape
    # Pooling kernels work on many channels at once, so the columns become channels.
    x = layers.Reshape((height, 1, width), dtype="float32", name="columns")(grey)
    x = layers.MaxPooling2D((3, 1), 1, "same", dtype="float32", name="not_thick")(WHITE - x)
    x = layers.MaxPooling2D((7, 1), 1, "same", dtype="float32", name="near_white")(1 - x)
    x = layers.Reshape((height, width, 1), dtype="float32", name="white_patches")(x)
    return grey * ops.clip(1 - x, 0, 1)


def _centre_line(grey: KerasTensor) -> KerasTensor:
    """The row about which each column's brightness lies, smoothed from side to side."""
    _, height, width, _ = grey.shape
    grey = _without_white_patches(grey)  # A frame or padding can part a border from the edge.
    weights = ops.square(ops.maximum(grey - ops.mean(grey, axis=(1, 2), keepdims=True), 0))
    window = (1, 2 * round(SMOOTHING_SHARE * width / 2) + 1)

    def smoothed(x: KerasTensor, name: str) -> KerasTensor:
        x = ops.sum(x, axis=1, keepdims=True)
        for turn in (1, 2):
            x = layers.AveragePooling2D(window, 1, "same", dtype="float32", name=f"{name}{turn}")(x)
        return x

    # Counting from the middle keeps sums small, so that every runtime rounds them nearly alike.
    middle = (height - 1) / 2
    moments = smoothed(weights * (_column(height) - middle), "moments")
    return middle + moments / (smoothed(weights, "masses") + LEAST_MASS)


def _column(height: int) -> np.ndarray:
    return np.arange(height, dtype="float32").reshape(1, -1, 1, 1)


def retina_strip(pixels: KerasTensor, step: int) -> KerasTensor:
    """One grey channel with a mean of 0 and a deviation of 1. Its sides are multiples of `step`."""
    side = pixels.shape[1]
    height, width = (step * round(share * side / step) for share in (STRIP_HEIGHT, STRIP_WIDTH))
    margins = (0, 0), ((side - width) // 2, (side - width + 1) // 2)
    grey = _without_borders(ops.mean(pixels, axis=-1, keepdims=True))
    centre = layers.Cropping2D(margins, dtype="float32", name="middle_line")(_centre_line(grey))
    grey = layers.Cropping2D(margins, dtype="float32", name="middle")(grey)
    rows = centre + (_column(height) - SHARE_ABOVE * height)
    rows = layers.Identity(dtype="float32", name=STRIP_ROWS)(rows)
    upper = ops.floor(rows)
    first, second = (
        ops.take_along_axis(grey, ops.cast(ops.clip(row, 0, side - 1), "int32"), axis=1)
        for row in (upper, upper + 1)
    )
    strip = first + (second - first) * (rows - upper)
    strip -= ops.mean(strip, axis=(1, 2), keepdims=True)
    deviation = ops.sqrt(ops.mean(ops.square(strip), axis=(1, 2), keepdims=True))
    return strip / (deviation + LEAST_DEVIATION)
