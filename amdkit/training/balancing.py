"""Topping up the smaller training classes with synthetic pictures from a B-DCGAN."""

import math
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import keras
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from amdkit.errors import UserError
from amdkit.files import atomic_path
from amdkit.hosts import Hosts
from amdkit.models.bdcgan import NOISE, SIDE, Contest
from amdkit.progress import progress_bar, say
from amdkit.training.batches import Examples
from amdkit.training.checkpoint import Checkpoint, read_checkpoint
from amdkit.training.recipe import Recipe
from amdkit.words import count

SYNTHETIC = "bdcgan-synthetic.npz"
SHEET = "bdcgan-synthetic.png"
GAN_CHECKPOINT = "bdcgan-checkpoint.npz"
BATCH = 8
CHUNK = 256
SHEET_COLUMNS, SHEET_ROWS, TILE, CAPTION = 8, 2, 128, 28


class GanOutOfTime(Exception):
    """The time limit came first. With more, the GAN carries on from its last whole epoch."""


@dataclass(frozen=True)
class ToppedUp:
    """The pixel cache, then from row `first` the synthetic pictures, enlarged when read."""

    real: Any
    synthetic: np.ndarray
    first: int
    side: int

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        batch = np.empty((len(rows), self.side, self.side, 3), np.uint8)
        drawn = rows >= self.first
        if not drawn.all():
            batch[~drawn] = self.real[rows[~drawn]]
        for place in np.flatnonzero(drawn):
            batch[place] = _resized(self.synthetic[rows[place] - self.first], self.side)
        return batch


def balance(
    train: Examples, recipe: Recipe, classes: list[str], folder: Path, deadline: float = math.inf
) -> Examples:
    """`train`, with synthetic pictures added until every class is as large as the largest.

    Raises GanOutOfTime at `deadline`, which is on `time.monotonic`'s clock.
    """
    counts = np.bincount(train.labels, minlength=train.classes)
    labels = np.repeat(np.arange(train.classes), counts.max() - counts)
    if not len(labels):
        say("The training classes are already the same size, so B-DCGAN has nothing to add.")
        return train
    if not (folder / SYNTHETIC).exists():
        generator = _train(train, recipe, folder, deadline)
        pictures = _draw(generator, labels, train.classes, recipe.seed)
        _save_sheet(pictures, labels, classes, folder / SHEET)
        with atomic_path(folder / SYNTHETIC) as draft:
            np.savez(draft, pictures=pictures, labels=labels)
    (folder / GAN_CHECKPOINT).unlink(missing_ok=True)
    with np.load(folder / SYNTHETIC) as stored:
        pictures = stored["pictures"]
    say(f"B-DCGAN adds {count(len(labels), 'synthetic training image')}. Look at {folder / SHEET}.")
    first = int(train.rows.max()) + 1
    return Examples(
        ToppedUp(train.pixels, pictures, first, recipe.image_size),
        np.concatenate([train.rows, first + np.arange(len(labels))]),
        np.concatenate([train.labels, labels]),
        train.classes,
    )


def seconds_an_image(classes: int) -> float:
    """What an epoch of B-DCGAN costs for each training image, from a few steps on blanks."""
    contest, seconds = Contest(classes, 1), []
    batch = tuple(np.zeros((BATCH, *n), "float32") for n in ((SIDE, SIDE, 1), [classes], [NOISE]))
    for _ in range(9):
        began = time.monotonic()
        contest.train_on_batch(batch)
        seconds.append(time.monotonic() - began)
    return float(np.median(seconds)) / BATCH


def _resized(pixels: np.ndarray, side: int) -> np.ndarray:
    """RGB, from one channel or three."""
    picture = Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels)
    return np.asarray(picture.resize((side, side), Image.Resampling.BILINEAR).convert("RGB"))


def _thumbnails(train: Examples) -> np.ndarray:
    """The training pictures at the GAN's size, with one channel if all are grey."""
    small = np.empty((len(train), SIDE, SIDE, 3), np.uint8)
    for start in range(0, len(train), CHUNK):
        chunk = train.pixels[train.rows[start : start + CHUNK]]
        small[start : start + CHUNK] = [_resized(pixels, SIDE) for pixels in chunk]
    grey = all((picture == picture[..., :1]).all() for picture in small)
    return small[..., :1].copy() if grey else small


def _train(
    train: Examples, recipe: Recipe, folder: Path, deadline: float = math.inf
) -> keras.Model:
    """The generator, carried on from the last whole epoch if an earlier attempt was stopped."""
    real, one_hot = _thumbnails(train), np.eye(train.classes, dtype="float32")[train.labels]
    keras.utils.set_random_seed(recipe.seed)
    contest = Contest(train.classes, real.shape[-1])
    variables = [*contest.weights, *contest.optimizer.variables]
    state = read_checkpoint(folder / GAN_CHECKPOINT, Hosts())
    for variable, value in zip(variables, state.variables, strict=False):
        variable.assign(value)
    epochs, steps = range(len(state.history), recipe.gan_epochs), math.ceil(len(train) / BATCH)
    say(f"Training B-DCGAN on {len(train):,} training images, for {count(len(epochs), 'epoch')}.")
    with progress_bar("B-DCGAN", steps * len(epochs), "step") as bar:
        for epoch in epochs:
            random = np.random.default_rng([recipe.seed, 2, epoch])
            for chosen in np.resize(random.permutation(len(train)), (steps, BATCH)):
                if time.monotonic() > deadline:
                    raise GanOutOfTime
                batch = real[chosen].astype("float32") / 127.5 - 1
                batch[::2] = batch[::2, :, ::-1]
                noise = random.standard_normal((BATCH, NOISE), "float32")
                loss = float(contest.train_on_batch((batch, one_hot[chosen], noise)))
                bar.update()
            if not math.isfinite(loss):
                raise UserError("B-DCGAN diverged. Try another --seed, or --balance none.")
            values = [keras.ops.convert_to_numpy(variable) for variable in variables]
            state = Checkpoint([*state.history, {"loss": loss}], variables=values)
            state.save(folder / GAN_CHECKPOINT)
    return contest.generator


def _draw(generator: keras.Model, labels: np.ndarray, classes: int, seed: int) -> np.ndarray:
    random = np.random.default_rng([seed, 3])
    pictures = np.empty((len(labels), *generator.output.shape[1:]), np.uint8)
    for start in range(0, len(labels), CHUNK):
        wanted = np.eye(classes, dtype="float32")[labels[start : start + CHUNK]]
        noise = random.standard_normal((len(wanted), NOISE), "float32")
        drawn = keras.ops.convert_to_numpy(generator([noise, wanted]))
        pictures[start : start + CHUNK] = np.rint(127.5 * (drawn + 1))
    return pictures


def _save_sheet(pictures: np.ndarray, labels: np.ndarray, classes: list[str], path: Path) -> None:
    """The first pictures of each class that was topped up, as they came: none is picked."""
    block, present = CAPTION + SHEET_ROWS * TILE, np.unique(labels)
    sheet = Image.new("RGB", (SHEET_COLUMNS * TILE, block * len(present)), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(18)
    for place, label in enumerate(present):
        own = np.flatnonzero(labels == label)
        caption = f"SYNTHETIC, not real scans: {len(own):,} drawn by B-DCGAN for {classes[label]}"
        pen.text((6, place * block + 3), caption, "#a8321f", font)
        for number, index in enumerate(own[: SHEET_COLUMNS * SHEET_ROWS]):
            row, column = divmod(number, SHEET_COLUMNS)
            corner = column * TILE, place * block + CAPTION + row * TILE
            sheet.paste(Image.fromarray(_resized(pictures[index], TILE - 2)), corner)
    with atomic_path(path) as draft:
        sheet.save(draft)
