"""A trial of `amdkit tune`: one recipe through the one `Fit`, scored on validation patients."""

import gc
import hashlib
import math
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean
from typing import Any

import keras
import numpy as np

from amdkit.data.splits import make_split
from amdkit.errors import UserError
from amdkit.progress import say
from amdkit.runs import CHECKPOINT
from amdkit.search.space import Space, describe
from amdkit.search.study import OutOfTime, Pruned, Trial, Unusable
from amdkit.training.balancing import GanOutOfTime, balance
from amdkit.training.batches import Examples
from amdkit.training.checkpoint import read_checkpoint
from amdkit.training.fit import Fit
from amdkit.training.networks import Network
from amdkit.training.recipe import Recipe
from amdkit.training.strategy import Strategy
from amdkit.training.study import Study

Pair = tuple[Examples, Examples]


def search_pairs(study: Study, folds: int, seed: int) -> list[Pair]:
    """The training and validation examples of a trial's fits. The test rows end here."""
    table = study.table()
    table = table[table["split"] != "test"]
    held = [table["split"] == "val"]
    if folds > 1:
        unmarked = table.assign(split="", fold="").reset_index(drop=True)
        inner = make_split(unmarked, np.empty(0), split_by=study.split_by, folds=folds, seed=seed)
        held = [(inner.table["fold"] == name).to_numpy() for name in inner.folds]
    return [(Examples.of(study, table[~rows]), Examples.of(study, table[rows])) for rows in held]


class _Pruning(keras.callbacks.Callback):
    """Reports the mean of each fit's best score, this one's so far included."""

    def __init__(self, trial: Trial, recipe: Recipe, earlier: list[float]) -> None:
        super().__init__()
        self.trial, self.recipe, self.earlier = trial, recipe, earlier
        self.seen: list[dict[str, float]] = []
        self.behind = False

    def best(self) -> dict[str, float]:
        sign = 1 if self.recipe.monitor == "val_loss" else -1
        return min(self.seen, key=lambda row: sign * row[self.recipe.monitor])

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        # An epoch that the clock cut short is done again, so it must not end the trial.
        if not self.model.stop_training and self.hear(logs | {"epoch": epoch + 1}):
            self.model.stop_training = True

    def hear(self, row: dict[str, float]) -> bool:
        if math.isfinite(row["val_loss"]) and len(self.seen) < row["epoch"]:
            self.seen.append(row)
            epochs = int(self.recipe.epochs or 0)
            score = fmean([*self.earlier, self.best()[self.recipe.monitor]])
            step = len(self.earlier) * epochs + int(row["epoch"])
            self.behind = self.behind or self.trial.is_behind(step, score)
        return self.behind


@dataclass(frozen=True)
class Objective:
    """Checkpoints go under `scratch`, so a stopped trial carries on from its last whole epoch."""

    recipe_with: Callable[[dict[str, Any]], Recipe]
    space: Space
    pairs: list[Pair]
    classes: list[str]
    strategy: Strategy
    scratch: Path

    def __call__(self, trial: Trial) -> float:
        values = {name: part.suggest(trial.optuna, name) for name, part in self.space.items()}
        trial.keep("settings", values)
        say(f"Trial {trial.place + 1}: {describe(values)}")
        name = hashlib.sha256(repr(values).encode()).hexdigest()[:8]
        try:
            return self._score(trial, self.recipe_with(values), self.folder(trial.place) / name)
        except UserError as error:
            raise Unusable(error) from None
        finally:
            _release_memory()

    def folder(self, place: int) -> Path:
        return self.scratch / f"trial-{place + 1}"

    def forget(self, place: int) -> None:
        shutil.rmtree(self.folder(place), ignore_errors=True)

    def _score(self, trial: Trial, recipe: Recipe, folder: Path) -> float:
        network = Network(recipe, len(self.classes))
        network.prepare()
        bests: list[dict[str, float]] = []
        epochs_run = 0
        for fold, (train, validation) in enumerate(self.pairs):
            if time.monotonic() > trial.deadline:
                raise OutOfTime
            if recipe.balance == "bdcgan":  # The same pictures serve every trial.
                pictures = self.scratch / f"bdcgan-{fold}"
                try:
                    train = balance(train, recipe, self.classes, pictures, trial.deadline)
                except GanOutOfTime:
                    raise OutOfTime from None
            here = folder / str(fold)
            pruning = _Pruning(trial, recipe, [best[recipe.monitor] for best in bests])
            for row in read_checkpoint(here / CHECKPOINT, self.strategy.hosts).history:
                pruning.hear(row)
            fit = Fit(network, train, validation, self.strategy, here, trial.deadline)
            state = replace(fit, callbacks=[pruning]).run().state
            if not state.finished:
                raise OutOfTime
            bests.append(state.history[state.best_epoch - 1])
            epochs_run += len(state.history)
            trial.facts["scores"] = {
                "val_loss": fmean(best["val_loss"] for best in bests),
                "val_accuracy": fmean(best["val_accuracy"] for best in bests),
                "epochs_run": epochs_run,
            }
            at_the_end = fold + 1 == len(self.pairs) and len(state.history) == recipe.epochs
            if pruning.behind and not at_the_end:
                raise Pruned
        return fmean(best[recipe.monitor] for best in bests)


def _release_memory() -> None:
    keras.utils.clear_session()
    if keras.backend.backend() == "jax":
        import jax

        jax.clear_caches()
    gc.collect()
