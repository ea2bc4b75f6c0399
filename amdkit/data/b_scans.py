"""Telling retinal B-scans from other pictures, by what the retina's network needs of them."""

from typing import Any

import numpy as np
from scipy.ndimage import maximum_filter1d

WHITE = 245  # Exporters fill what an alignment leaves empty with white, which JPEG then frays.
# Shares of the scan. Its edges are left out, where a wide scan's optic disc passes for a lesion.
STRIP_HEIGHT, STRIP_WIDTH = 0.5, 0.8
SAMPLE = 64
# Medians: B-scans have over 0.9 and about 0.5, and slices of a head under 0.87 and 0.1.
LEAST_IN_STRIP, LEAST_EVENNESS = 0.88, 0.3
MOST_COLOUR = 2
LIGHTEST_BACKGROUND = 128
MOST_IN_A_BAR = 4  # Grey levels between the extremes of a row of padding.


def _looks_like_one(picture: np.ndarray) -> bool:
    """Grey and dark, with a bright band from side to side that fits within the strip."""
    grey = picture.mean(axis=-1)
    grey = grey[np.ptp(grey, axis=1) > MOST_IN_A_BAR]  # Between bars, any picture is a band.
    if not len(grey) or np.median(grey) > LIGHTEST_BACKGROUND:
        return False
    white = np.pad(grey >= WHITE, ((1, 1), (0, 0)), constant_values=True)
    grey[maximum_filter1d(white, 5, axis=0)[1:-1]] = 0  # Resizing leaves a rim around white.
    weights = (grey - grey.mean()).clip(min=0) ** 2 + 1e-6
    rows, columns = np.arange(len(grey))[:, None], weights.sum(axis=0)
    in_strip = np.abs(rows - (weights * rows).sum(axis=0) / columns) < STRIP_HEIGHT * len(grey) / 2
    dim, bright = np.percentile(columns, (20, 80))
    return bool(
        np.ptp(picture, axis=-1).mean() <= MOST_COLOUR
        and weights[in_strip].sum() >= LEAST_IN_STRIP * weights.sum()
        and dim >= LEAST_EVENNESS * bright
    )


def are_b_scans(pixels: Any, rows: np.ndarray) -> bool:
    """Whether most of these cached rows are upright B-scans, with room above and below."""
    sample = rows[:: max(len(rows) // SAMPLE, 1)]
    return sum(_looks_like_one(pixels[row]) for row in sample) > len(sample) / 2
