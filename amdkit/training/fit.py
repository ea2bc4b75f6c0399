"""The one `fit` that trains every network."""

import gc
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import keras
import numpy as np

from amdkit.errors import UserError
from amdkit.inference.scoring import score
from amdkit.kernels import accelerate
from amdkit.models.flatten import leaves
from amdkit.models.training_only import for_prediction
from amdkit.progress import say
from amdkit.runs import CHECKPOINT
from amdkit.training.batches import Batches, Examples
from amdkit.training.callbacks import (
    AtomicCheckpoint,
    BestModel,
    Clock,
    Recorder,
    Schedule,
    Validation,
)
from amdkit.training.checkpoint import Checkpoint, read_checkpoint
from amdkit.training.memory import BatchPlan, images_that_fit, plan_batches
from amdkit.training.networks import Network
from amdkit.training.recipe import Recipe
from amdkit.training.strategy import Strategy
from amdkit.words import count


@dataclass(frozen=True)
class Fitted:
    """The best epoch, as a plain float32 model, and how training went."""

    model: keras.Model
    state: Checkpoint
    plan: BatchPlan


@contextmanager
def _precision(policy: str) -> Iterator[None]:
    before = keras.config.dtype_policy()
    keras.config.set_dtype_policy(policy)
    try:
        yield
    finally:
        keras.config.set_dtype_policy(before)


def _optimizer(
    recipe: Recipe, plan: BatchPlan, model: keras.Model, strategy: Strategy
) -> keras.Optimizer:
    options = {
        "learning_rate": recipe.learning_rate,
        "weight_decay": recipe.weight_decay or None,
        "gradient_accumulation_steps": plan.parts if plan.parts > 1 else None,
    }
    kind = strategy.adam or keras.optimizers.Adam
    if recipe.optimizer == "sgd":
        kind, options["momentum"] = keras.optimizers.SGD, recipe.momentum
    optimizer = (strategy.accumulating(kind) if plan.parts > 1 else kind)(**options)
    optimizer.exclude_from_weight_decay([v for v in model.trainable_variables if v.ndim < 2])
    if strategy.precision_for(recipe.precision) == "mixed_float16":
        return (strategy.loss_scale or keras.optimizers.LossScaleOptimizer)(optimizer)
    return optimizer


def _compile(
    model: keras.Model, recipe: Recipe, plan: BatchPlan, steps: int, strategy: Strategy
) -> keras.Model:
    """A model from pixels to logits that trains `model`'s own variables, with faster layers."""
    for layer in leaves(model):
        if isinstance(layer, keras.layers.BatchNormalization):
            # Keras's 0.99 remembers hundreds of steps. One epoch must wash out what came before.
            layer.momentum = min(0.9, 0.001 ** (1 / steps))
    twin = accelerate(model)
    trainer = keras.Model(twin.input, twin.get_layer("logits").output)
    trainer.compile(
        _optimizer(recipe, plan, trainer, strategy),
        keras.losses.CategoricalCrossentropy(
            from_logits=True, label_smoothing=recipe.label_smoothing
        ),
        metrics=["accuracy"],
        jit_compile=strategy.jit_compile,
    )
    trainer.optimizer.build(trainer.trainable_variables)
    return trainer


def _stock_callbacks(recipe: Recipe, best_model: BestModel) -> list[keras.callbacks.Callback]:
    callbacks = [AtomicCheckpoint(best_model, recipe)]
    if recipe.plateau_patience:
        plateau = keras.callbacks.ReduceLROnPlateau(
            factor=recipe.plateau_factor,
            patience=recipe.plateau_patience,
            min_lr=recipe.min_learning_rate,
        )
        callbacks.append(plateau)
    if recipe.patience:
        callbacks.append(keras.callbacks.EarlyStopping(recipe.monitor, patience=recipe.patience))
    return callbacks


def _require_same_network(model: keras.Model, state: Checkpoint) -> None:
    stored = [weight.shape for weight in state.best_weights]
    if stored and stored != [tuple(weight.shape) for weight in model.weights]:
        raise UserError(
            "Cannot resume: the model's layers have changed since the run began. "
            "Put its code back as it was, or start afresh with a new --out."
        )


@dataclass(frozen=True)
class Fit:
    """A network's training in `folder`, carried on from the checkpoint there, if any.

    `deadline` is on `time.monotonic`'s clock, and leaves time to score
    `scored_later` images after training.
    """

    network: Network
    train: Examples
    validation: Examples
    strategy: Strategy
    folder: Path
    deadline: float = math.inf
    scored_later: int = 0
    callbacks: Sequence[keras.callbacks.Callback] = ()

    def run(self) -> Fitted:
        with _precision("float32"):
            plain = for_prediction(self.network.build())
        devices = len(self.strategy.devices)
        batch_size = min(self.network.recipe.batch_size, len(self.train))
        hosts, on_cpu = self.strategy.hosts, self.strategy.kind == "cpu"
        state = read_checkpoint(self.folder / CHECKPOINT, hosts)
        _require_same_network(plain, state)
        if state.devices == self.strategy.devices:
            most = state.batch_size
        else:
            most = images_that_fit(plain) if on_cpu else batch_size + devices
        plan = plan_batches(batch_size, hosts.decide(most), devices)
        while not state.finished:
            try:
                self._train(plain, plan, state)
                break
            except Exception as error:
                if not self.strategy.is_out_of_memory(error):
                    raise
            gc.collect()  # The failed attempt's model still holds the device's memory.
            state = read_checkpoint(self.folder / CHECKPOINT, hosts)
            plan = plan_batches(batch_size, plan.size // 2, devices)
        plain.set_weights(state.best_weights)
        return Fitted(plain, state, plan)

    def _train(self, plain: keras.Model, plan: BatchPlan, state: Checkpoint) -> None:
        recipe, steps = self.network.recipe, plan.steps(len(self.train))
        epochs = range(len(state.history), int(recipe.epochs or 0))
        state.batch_size, state.devices = plan.size, self.strategy.devices
        if plan.parts > 1:
            say(
                f"A batch of {recipe.batch_size} does not fit in memory, so gradients are "
                f"accumulated over {plan.parts} steps of {count(plan.size, 'image')}."
            )
        if epochs.start:
            say(f"Resuming after epoch {epochs.start}.")
        with self.strategy.scope(), _precision(self.strategy.precision_for(recipe.precision)):
            model = self.network.build()
            self.network.freeze(model)
            trainer = _compile(model, recipe, plan, steps, self.strategy)
            to_score = (2 * len(self.validation) + self.scored_later) // plan.size + 3
            hosts = self.strategy.hosts
            clock = Clock(steps * len(epochs), self.deadline, to_score, hosts)
            validation = Validation(self._logits(trainer, plan), self.validation.labels)
            best_model = BestModel(model, plain, self.folder)
            stock = _stock_callbacks(recipe, best_model)
            recorder = Recorder(state, self.folder, best_model, clock, stock)
            schedule = Schedule(recipe, epochs.stop)
            batches = Batches(
                self.train, recipe, plan.size, steps, epochs, hosts.part_of(plan.size)
            )
            with closing(batches), clock.bar:
                trainer.fit(
                    self.strategy.feed(batches),
                    initial_epoch=epochs.start,
                    epochs=epochs.stop,
                    steps_per_epoch=steps,
                    shuffle=False,
                    verbose=0,
                    callbacks=[clock, schedule, validation, *stock, *self.callbacks, recorder],
                )
        if not state.best_epoch:
            raise UserError(
                "The loss became NaN in the first epoch, so there is no model. "
                f"Try a --learning-rate below {recipe.learning_rate:g}."
            )
        if validation.diverged:
            say(f"The loss became NaN, so training stopped. Epoch {state.best_epoch} is kept.")

    def _logits(self, trainer: keras.Model, plan: BatchPlan) -> Callable[[], np.ndarray]:
        pixels, rows = self.validation.pixels, self.validation.rows
        forward = self.strategy.forward(trainer)
        return lambda: score(forward, pixels, rows, plan.size, "Validating")
