"""A recipe's network at the start of training, and the finished model at its end."""

from dataclasses import dataclass, field

import keras
import numpy as np

from amdkit.errors import UserError, some_of
from amdkit.models.flatten import leaves
from amdkit.models.registry import NETWORKS, build_model, load_weights
from amdkit.models.training_only import require_steady
from amdkit.training.recipe import Recipe


@dataclass
class Network:
    """Builds a resolved recipe's model as often as needed, always with the same weights."""

    recipe: Recipe
    classes: int
    weights_source: str | None = None
    starting_weights: list[np.ndarray] = field(default_factory=list)

    @property
    def origin(self) -> str:
        if self.recipe.start() not in ("imagenet", "none"):
            return f"the weights at {self.recipe.weights}"
        own = self.recipe.model not in NETWORKS
        return self.weights_source or ("the weights it comes with" if own else "random weights")

    def prepare(self) -> None:
        """Fetch the weights and try the options, so that a mistake shows before any work."""
        model = self.build()
        self.weights_source = load_weights(self.recipe.network, model, self.recipe.start())
        self.starting_weights = model.get_weights()
        self.freeze(model)
        if self.recipe.model not in NETWORKS:
            require_steady(model, self.recipe.model)

    def build(self) -> keras.Model:
        keras.utils.set_random_seed(self.recipe.seed)
        model = build_model(self.recipe.network, self.classes, self.recipe.image_size)
        if self.starting_weights:
            model.set_weights(self.starting_weights)
        return model

    def freeze(self, model: keras.Model) -> None:
        """Freeze the layers up to the one that the recipe names, or as many as it counts."""
        last = self.recipe.freeze or "none"
        if last == "none":
            return
        layers = list(leaves(model))
        names = [layer.name for layer in layers]
        if last not in names and not last.isdecimal():
            raise UserError(
                f"--freeze takes none, a count or a layer's name, and this model has no '{last}'. "
                f"Its layers are {some_of(names, 12)}."
            )
        for layer in layers[: names.index(last) + 1 if last in names else int(last)]:
            if layer.name != "logits":
                layer.trainable = False


def apply_temperature(model: keras.Model, temperature: float) -> None:
    """Dividing the last layer's weights divides the logits, so the graph stays as it is."""
    logits = model.get_layer("logits")
    logits.set_weights([weight / np.float32(temperature) for weight in logits.get_weights()])


def average_of(members: dict[str, keras.Model]) -> keras.Model:
    """One model that averages the probabilities of the folds' models."""
    pixels = keras.Input(next(iter(members.values())).input.shape[1:], name="pixels")
    outputs = [
        keras.Model(member.input, member.output, name=f"fold_{index}")(pixels)
        for index, member in enumerate(members.values())
    ]
    return keras.Model(pixels, keras.layers.Average(name="probabilities")(outputs), name="ensemble")
