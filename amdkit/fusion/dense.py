"""The MRI paper's dense network, and the search for its settings."""

from __future__ import annotations

import hashlib
import json
import math
import shutil
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from joblib import cpu_count
from scipy.special import log_softmax
from threadpoolctl import threadpool_limits

from amdkit.backend import load_keras
from amdkit.data.classes import balancing_weights
from amdkit.errors import UserError
from amdkit.files import atomic_path
from amdkit.fusion.dense_training import NORM_EPSILON, NORM_MOMENTUM, Settings, Trainer
from amdkit.search.helpers import helpers, helping
from amdkit.search.storage import JOURNAL
from amdkit.search.study import Budget, OutOfTime, Pruned, Search, Trial, Unusable

if TYPE_CHECKING:
    import keras
    import optuna

Pair = tuple[np.ndarray, np.ndarray]

PAPER = Settings(units=(256, 256, 512), dropout=(0.1, 0.1, 0.4), l2=0.0296, learning_rate=1e-3)
LEARNING_RATES = (1e-2, 1e-3, 1e-4, 1e-5)
# A trial is compared with the others this many times.
REPORTS = 10
MOST_WORKERS = 8
SHARED = ".features"


def suggest(trial: optuna.trial.BaseTrial) -> Settings:
    """The paper's space."""
    layers = range(1, trial.suggest_int("layers", 1, 5) + 1)
    return Settings(
        tuple(trial.suggest_int(f"units_{n}", 32, 512, step=32) for n in layers),
        tuple(round(trial.suggest_float(f"dropout_{n}", 0, 0.5, step=0.1), 1) for n in layers),
        trial.suggest_float("l2", 0, 0.3),
        trial.suggest_categorical("learning_rate", LEARNING_RATES),
    )


def params_of(settings: Settings) -> dict[str, Any]:
    """The parameters from which `suggest` makes these settings."""
    return (
        {"layers": len(settings.units), "l2": settings.l2, "learning_rate": settings.learning_rate}
        | {f"units_{n}": units for n, units in enumerate(settings.units, 1)}
        | {f"dropout_{n}": rate for n, rate in enumerate(settings.dropout, 1)}
    )


def build_dense(settings: Settings, features: int, classes: int) -> keras.Model:
    """From features to logits, in stock layers."""
    keras = load_keras()
    layers, penalty = keras.layers, keras.regularizers.L2(settings.l2)
    x = inputs = keras.Input((features,), name="features")
    for n, (units, rate) in enumerate(zip(settings.units, settings.dropout, strict=True), 1):
        x = layers.Dense(units, "relu", kernel_regularizer=penalty, name=f"dense_{n}")(x)
        x = layers.BatchNormalization(-1, NORM_MOMENTUM, NORM_EPSILON, name=f"norm_{n}")(x)
        x = layers.Dropout(rate, name=f"dropout_{n}")(x)
    return keras.Model(inputs, layers.Dense(classes, name="logits")(x), name="dense")


def _score(logits: np.ndarray, labels: np.ndarray) -> tuple[float, float]:
    """Balanced accuracy, and to settle ties, the balanced log-likelihood."""
    classes, counts = logits.shape[1], np.bincount(labels)
    right = np.bincount(labels, logits.argmax(axis=1) == labels)
    own = log_softmax(logits, axis=1)[np.arange(len(labels)), labels]
    likelihood = np.average(own, weights=balancing_weights(labels, classes)[labels])
    return float(np.mean(right[counts > 0] / counts[counts > 0])), float(likelihood)


@dataclass(frozen=True)
class _Problem:
    train: Pair
    validation: Pair
    classes: int
    folder: Path
    epochs: int
    seed: int
    prune: bool
    presets: list[dict[str, Any]]

    def open(self) -> Search:
        digest = hashlib.sha256()
        for array in (*self.train, *self.validation):
            digest.update(array.data)
        job = {"classes": self.classes, "epochs": self.epochs, "seed": self.seed}
        return Search(
            self.folder / JOURNAL,
            job | {"data": digest.hexdigest()},
            self.presets,
            maximise=True,
            seed=self.seed,
            prune_from=self.epochs // 5 if self.prune else None,
        )

    def work(self, search: Search, budget: Budget) -> None:
        # These products are too small to share among threads, so each core gets its own trial.
        with threadpool_limits(1, "blas"), np.errstate(all="ignore"):
            for _ in search.run(self.attempt, budget):
                outcomes, best = search.outcomes(), search.best()
                for beaten in (o for o in outcomes if o.state == "complete" and o != best):
                    self.weights_file(beaten.place).unlink(missing_ok=True)

    def attempt(self, trial: Trial) -> float:
        settings, random = suggest(trial.optuna), np.random.default_rng([self.seed, trial.place])
        trainer = Trainer(settings, self.train[0].shape[1], self.classes, random)
        class_weights = balancing_weights(self.train[1], self.classes)
        best, weights = (-math.inf, -math.inf), []
        trial.facts["settings"] = asdict(settings)
        for epoch in range(1, self.epochs + 1):
            if time.monotonic() > trial.deadline:
                raise OutOfTime
            trainer.epoch(*self.train, class_weights)
            logits = trainer.logits(self.validation[0])
            if not np.isfinite(logits).all():
                raise Unusable("The loss became NaN.")
            if (score := _score(logits, self.validation[1])) > best:
                best, weights, trial.facts["best_epoch"] = score, trainer.get_weights(), epoch
            due = epoch % math.ceil(self.epochs / REPORTS) == 0 and epoch < self.epochs
            if due and trial.is_behind(epoch, best[0]):
                raise Pruned
        # Saved before the study hears of the score, so that its best trial always has weights.
        with atomic_path(self.weights_file(trial.place)) as draft:
            np.savez(draft, *weights)
        return best[0]

    def weights_file(self, place: int) -> Path:
        return self.folder / f"trial-{place + 1}.npz"


@contextmanager
def _helped(problem: _Problem, count: int, trials: float) -> Iterator[None]:
    shared = problem.folder / SHARED
    for index, array in enumerate((*problem.train, *problem.validation) if count else ()):
        with atomic_path(shared / f"{index}.npy") as draft:
            np.save(draft, array)
    options = problem.classes, problem.epochs, problem.seed, problem.prune, problem.presets
    try:
        with helpers(
            count, __name__, str(problem.folder), json.dumps([trials, *options], default=int)
        ):
            yield
    finally:
        shutil.rmtree(shared, ignore_errors=True)


def _help(folder: Path, trials: float, classes: int, *options: Any) -> None:
    x, y, *validation = (np.asarray(np.load(folder / SHARED / f"{n}.npy", "r")) for n in range(4))
    problem = _Problem((x, y), (validation[0], validation[1]), classes, folder, *options)
    problem.work(problem.open(), Budget(trials, charged=False))


def _checked(pair: Pair, part: str) -> Pair:
    features, labels = np.ascontiguousarray(pair[0], "float32"), np.array(pair[1], "int64")
    if not len(labels) or not np.isfinite(features).all():
        raise UserError(f"The {part} features are empty, or hold NaN or infinity.")
    return features, labels


def search_dense(
    train: Pair,
    validation: Pair,
    classes: int,
    folder: Path,
    *,
    seconds: float,
    trials: int | None,
    seconds_now: float = math.inf,
    epochs: int = 100,
    seed: int = 0,
    presets: Sequence[Settings] = (PAPER,),
    prune: bool = True,
    workers: int | None = None,
) -> tuple[keras.Model, dict[str, Any]]:
    """The network with the best balanced accuracy on `validation`, and a summary of the search.

    The pairs are standardised features and class indices. `presets` are the first trials, and
    the very first always runs to its end. `seconds` and `trials` count all calls on `folder`,
    and `seconds_now` this one. The summary says whether the search is `finished`.

    Trials that overlap finish in no fixed order. So by default every core is used only when
    `trials` is None, where the clock decides the result anyway.
    """
    train, validation = _checked(train, "training"), _checked(validation, "validation")
    first = [params_of(settings) for settings in presets]
    problem = _Problem(train, validation, classes, Path(folder), epochs, seed, prune, first)
    search = problem.open()
    spent = search.seconds_spent()
    budget = Budget(trials or math.inf, min(seconds, spent + seconds_now))
    workers = workers or (min(cpu_count(), MOST_WORKERS) if trials is None else 1)
    with _helped(problem, workers - 1 if spent < budget.seconds else 0, budget.trials):
        problem.work(search, budget)
    outcomes, best = search.outcomes(), search.best()
    if best is None:
        raise UserError("The dense network's loss became NaN. Standardise the features.")
    model = build_dense(Settings(**best.facts["settings"]), train[0].shape[1], classes)
    with np.load(problem.weights_file(best.place)) as stored:
        model.set_weights(list(stored.values()))
    states = Counter(outcome.state for outcome in outcomes if outcome.settled)
    return model, {
        "finished": search.seconds_spent() >= seconds or states.total() >= budget.trials,
        "trials": states.total(),
        "pruned": states["pruned"],
        "seconds": round(search.seconds_spent(), 1),
        "best_trial": best.place + 1,
        "best_epoch": best.facts["best_epoch"],
        "settings": best.facts["settings"],
        "metric": "balanced_accuracy",
        "validation_score": best.score,
        "preset_score": outcomes[0].score,
    }


if __name__ == "__main__":
    with helping():
        _help(Path(sys.argv[1]), *json.loads(sys.argv[2]))
