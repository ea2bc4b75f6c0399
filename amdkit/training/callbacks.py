"""The callbacks that `fit` adds to Keras's own, in the order in which they run."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
from scipy.special import log_softmax

from amdkit.files import atomic_path
from amdkit.hosts import Hosts
from amdkit.progress import progress_bar, say
from amdkit.runs import CHECKPOINT, HISTORY, MODEL
from amdkit.tables import write_table
from amdkit.training.checkpoint import Checkpoint
from amdkit.training.recipe import Recipe

# Keras's callbacks forget these whenever training begins.
REMEMBERED = ("best", "wait", "cooldown_counter", "best_epoch")
COLUMNS = ("loss", "accuracy", "val_loss", "val_accuracy", "learning_rate", "seconds")


class Clock(keras.callbacks.Callback):
    """Shows progress, and stops training while there is still time to score `to_score` batches."""

    def __init__(self, steps: int, deadline: float, to_score: int, hosts: Hosts) -> None:
        super().__init__()
        self.bar = progress_bar("Training", steps, "step")
        self.deadline, self.to_score, self.hosts = deadline, to_score, hosts
        self.quickest_step = math.inf
        self.out_of_time = False

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.epoch_began = self.step_began = time.monotonic()

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        now = time.monotonic()
        self.quickest_step = min(self.quickest_step, now - self.step_began)
        self.step_began = now
        if not self.bar.n:
            self.bar.unpause()  # The first step compiles, so it says nothing of the pace.
        self.bar.update()
        # Scoring a batch takes under half a step.
        reserve = self.quickest_step * (1 + self.to_score / 2) if self.bar.n > 1 else 0
        if self.deadline < math.inf and self.hosts.decide(now + reserve > self.deadline):
            self.out_of_time = self.model.stop_training = True
        self.cut_short = self.out_of_time and batch + 1 < self.params["steps"]

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self.model.stop_training = False  # So that Recorder sees whether another callback stops.

    def epoch_seconds(self) -> float:
        return round(time.monotonic() - self.epoch_began, 2)


class Validation(keras.callbacks.Callback):
    """Scores each validation image exactly once, which `fit` cannot do on several devices."""

    def __init__(self, logits: Callable[[], np.ndarray], labels: np.ndarray) -> None:
        super().__init__()
        self.logits, self.labels = logits, labels
        self.diverged = False

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logits = self.logits().astype("float64")
        if np.isfinite(logits).all() and np.isfinite(logs["loss"]):
            own = log_softmax(logits, axis=1)[np.arange(len(logits)), self.labels]
            logs["val_loss"] = float(-own.mean())
            logs["val_accuracy"] = float((logits.argmax(axis=1) == self.labels).mean())
        else:
            logs["val_loss"] = logs["val_accuracy"] = math.nan
            self.diverged = self.model.stop_training = True


class Schedule(keras.callbacks.Callback):
    """Warm-up and decay as a factor on the rate, so that ReduceLROnPlateau's cuts last."""

    def __init__(self, recipe: Recipe, epochs: int) -> None:
        super().__init__()
        warmup = min(recipe.warmup_epochs, epochs - 1)
        decay = (1 + np.cos(np.pi * np.arange(epochs - warmup) / (epochs - warmup))) / 2
        rest = decay if recipe.schedule == "cosine" else np.ones_like(decay)
        self.factors = [*np.arange(1, warmup + 1) / (warmup + 1), *rest]

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        rate = self.model.optimizer.learning_rate
        before = self.factors[epoch - 1] if epoch else 1
        rate.assign(float(keras.ops.convert_to_numpy(rate)) * self.factors[epoch] / before)


class BestModel:
    """The best epoch's weights, kept in a plain float32 model and saved atomically."""

    def __init__(self, trained: keras.Model, plain: keras.Model, folder: Path) -> None:
        self.trained, self.plain, self.path = trained, plain, folder / MODEL
        self.improved = False

    def save(self, *_: Any, **__: Any) -> None:
        self.plain.set_weights(self.trained.get_weights())
        self.improved = True
        with atomic_path(self.path) as draft:
            self.plain.save(draft)


class AtomicCheckpoint(keras.callbacks.ModelCheckpoint):
    """Keras decides when to save, and BestModel how. The starting threshold keeps NaN out."""

    def __init__(self, best_model: BestModel, recipe: Recipe) -> None:
        mode, worst = ("min", math.inf) if recipe.monitor == "val_loss" else ("max", -math.inf)
        super().__init__(
            MODEL, recipe.monitor, save_best_only=True, mode=mode, initial_value_threshold=worst
        )
        self.best_model, self.worst, self.afresh_at = best_model, worst, recipe.unsettled_epochs

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        super().on_epoch_begin(epoch, logs)
        if epoch == self.afresh_at:
            self.best = self.worst

    @property
    def model(self) -> BestModel:
        return self.best_model


class Recorder(keras.callbacks.Callback):
    """Runs last: reports each epoch, writes its checkpoint, and puts one back."""

    def __init__(
        self,
        state: Checkpoint,
        folder: Path,
        best_model: BestModel,
        clock: Clock,
        others: list[keras.callbacks.Callback],
    ) -> None:
        super().__init__()
        self.state, self.folder, self.best_model, self.clock = state, folder, best_model, clock
        self.others = {type(callback).__name__: callback for callback in others}

    def on_train_begin(self, logs: Any = None) -> None:
        self.state.restore(self.model)
        for name, remembered in self.state.callbacks.items():
            vars(self.others[name]).update(remembered)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        self.rate = float(keras.ops.convert_to_numpy(self.model.optimizer.learning_rate))

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        state, epochs = self.state, self.params["epochs"]
        row = logs | {"learning_rate": self.rate, "seconds": self.clock.epoch_seconds()}
        state.history.append({"epoch": epoch + 1, **{name: float(row[name]) for name in COLUMNS}})
        if self.best_model.improved:
            state.best_epoch, state.best_weights = epoch + 1, self.best_model.plain.get_weights()
        say(
            f"Epoch {epoch + 1:>{len(str(epochs))}}/{epochs}  loss {row['loss']:.3f}  "
            f"accuracy {row['accuracy']:6.1%}  validation loss {row['val_loss']:.3f}  "
            f"accuracy {row['val_accuracy']:6.1%}{'  best' if self.best_model.improved else ''}"
        )
        self.best_model.improved = False
        # Part of an epoch can give the best model, but a resumed run does that epoch again.
        if not self.clock.cut_short and state.best_epoch:
            state.finished = self.model.stop_training or epoch + 1 == epochs
            state.callbacks = {
                name: {key: value for key, value in vars(callback).items() if key in REMEMBERED}
                for name, callback in self.others.items()
            }
            state.save_with(self.model, self.folder / CHECKPOINT)
        self.model.stop_training |= self.clock.out_of_time
        write_table(pd.DataFrame(state.history), self.folder / HISTORY)
