"""Random changes to training images. The default ones are those a real B-scan could show."""

import math

import numpy as np
from PIL import Image

from amdkit.data.b_scans import WHITE
from amdkit.training.recipe import Recipe

MOST_SHIFT = 0.08
MOST_ZOOM = (1.2, 1.2)  # Across, and down.
MOST_GAMMA = 1.4
# OCT devices differ more than that in their field of view, their depth and their grey scale.
DEVICE_ZOOM, DEVICE_GAMMA = (1.8, 1.4), 1.8
MOST_GAIN = 1.25
BRIGHTNESS = (0.85, 1.35)  # The MRI paper's range.


def _factor(random: np.random.Generator, most: float) -> float:
    return float(most ** random.uniform(-1, 1))


def _geometry(recipe: Recipe, random: np.random.Generator, side: int) -> np.ndarray:
    """The affine map from output to input positions, about the picture's centre."""
    names, matrix = recipe.augment, np.eye(2)
    if "flip" in names and random.random() < 0.5:
        matrix[0, 0] = -1
    if "vertical_flip" in names and random.random() < 0.5:
        matrix[1, 1] = -1
    if "zoom" in names or "device" in names:
        matrix *= [_factor(random, m) for m in (DEVICE_ZOOM if "device" in names else MOST_ZOOM)]
    if "rotate" in names:
        angle = math.radians(random.uniform(-recipe.rotation, recipe.rotation))
        matrix = matrix @ [[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]
    centre = np.full(2, side / 2)
    shift = random.uniform(-MOST_SHIFT, MOST_SHIFT, 2) * side if "shift" in names else 0
    return np.column_stack([matrix, centre - matrix @ centre + shift])


def augment(pixels: np.ndarray, recipe: Recipe, random: np.random.Generator) -> np.ndarray:
    """One (S, S, 3) image of bytes, changed in the ways that the recipe lists."""
    if not recipe.augment:
        return pixels
    grey = bool(
        (pixels[..., 0] == pixels[..., 1]).all() and (pixels[..., 0] == pixels[..., 2]).all()
    )
    picture = Image.fromarray(pixels[..., 0] if grey else pixels)
    coefficients = _geometry(recipe, random, len(pixels)).ravel().tolist()
    device = "device" in recipe.augment
    picture = picture.transform(
        picture.size,
        Image.Transform.AFFINE,
        coefficients,
        Image.Resampling.BILINEAR,
        fillcolor="white" if device else "black",
    )
    levels = np.linspace(0, 1, 256)
    if "intensity" in recipe.augment or device:
        gamma = _factor(random, DEVICE_GAMMA if device else MOST_GAMMA)
        levels = levels**gamma * _factor(random, MOST_GAIN)
    if "brightness" in recipe.augment:
        levels *= random.uniform(*BRIGHTNESS)
    if device:  # An exporter's borders are white however dim the scan is.
        levels[WHITE:] = 1
    changed = np.rint(255 * levels.clip(0, 1)).astype("uint8").take(np.asarray(picture))
    return np.dstack([changed] * 3) if grey else changed
