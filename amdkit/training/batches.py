"""Training batches of one fixed shape, each a function of the seed and its step alone."""

from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

import keras
import numpy as np
import pandas as pd

from amdkit.cores import cores
from amdkit.data.classes import balancing_weights
from amdkit.training.augment import augment
from amdkit.training.recipe import Recipe
from amdkit.training.study import Study

Batch = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Examples:
    """Some rows of the pixel cache, and their class indices."""

    pixels: Any
    rows: np.ndarray
    labels: np.ndarray
    classes: int

    @classmethod
    def of(cls, study: Study, rows: pd.DataFrame) -> Self:
        labels = study.labels(rows)
        return cls(study.scans.pixels, rows.index.to_numpy(), labels, len(study.classes))

    def __len__(self) -> int:
        return len(self.rows)


class Batches(keras.utils.PyDataset):
    """All the steps of `epochs`, end to end, so that a resumed run sees what it would have.

    An epoch's last batch is filled from the start of its order. `share` is the part of each
    batch that this process makes.
    """

    def __init__(
        self,
        examples: Examples,
        recipe: Recipe,
        size: int,
        steps: int,
        epochs: range,
        share: slice = slice(None),
    ) -> None:
        super().__init__()
        self.examples, self.recipe, self.share = examples, recipe, share
        self.size, self.steps, self.epochs = size, steps, epochs
        weights = balancing_weights(examples.labels, examples.classes)
        self.class_weights = weights if recipe.class_weights else np.ones_like(weights)
        self.ahead = min(cores(), 16)
        self.pool = ThreadPoolExecutor(self.ahead)
        self.coming: dict[int, Future[Batch]] = {}
        self.orders: dict[int, np.ndarray] = {}

    def __len__(self) -> int:
        return self.steps * len(self.epochs)

    def __getitem__(self, index: int) -> Batch:
        wanted = range(index, min(index + self.ahead, len(self)))
        self.coming = {step: self.coming.get(step) or self._start(step) for step in wanted}
        return self.coming.pop(index).result()

    def _start(self, index: int) -> Future[Batch]:
        epoch, step = self.epochs[index // self.steps], index % self.steps
        if epoch not in self.orders:
            random = np.random.default_rng([self.recipe.seed, epoch])
            self.orders = {epoch: random.permutation(len(self.examples))}
        places = np.arange(step * self.size, (step + 1) * self.size)[self.share]
        chosen = self.orders[epoch].take(places, mode="wrap")
        return self.pool.submit(self._make, epoch, places, chosen)

    def _make(self, epoch: int, places: np.ndarray, chosen: np.ndarray) -> Batch:
        pixels = np.array(self.examples.pixels[self.examples.rows[chosen]])
        for image, place in zip(pixels, places, strict=True):
            random = np.random.default_rng([self.recipe.seed, epoch, 1, place])
            image[:] = augment(image, self.recipe, random)
        labels = self.examples.labels[chosen]
        one_hot = np.eye(self.examples.classes, dtype="float32")[labels]
        return pixels, one_hot, self.class_weights[labels]

    def close(self) -> None:
        self.pool.shutdown(cancel_futures=True)
