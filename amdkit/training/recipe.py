"""The recipe: one frozen description of a training job. Importing this loads nothing heavy."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

from amdkit.data.options import DataOptions
from amdkit.errors import UserError
from amdkit.files import PathLike, read_toml
from amdkit.models.registry import FUSION_MODEL, RETINA_MODEL, check_image_size, find_network
from amdkit.settings import flag, parse_duration, setting, updated

RECIPES = Path(__file__).parents[1] / "recipes"
AUGMENTATIONS = ("flip", "rotate", "shift", "zoom", "intensity")
ALL_AUGMENTATIONS = (*AUGMENTATIONS, "vertical_flip", "brightness", "device")
FUSION_STAGES = ("backbone", "svm", "xgboost", "adaboost", "forest", "dense")
SEEDS = (0, 2**31 - 1)
FEWEST_STEPS = 160


@dataclass(frozen=True)
class ReportOptions:
    """What to work out from predictions, and what the report may show."""

    positive: str | None = setting(None, "with two classes, the positive one", "CLASS")
    units: tuple[str, ...] = setting((), "further units to score, such as an eye", "COLUMN")
    by: tuple[str, ...] = setting((), "columns to break the results down by", "COLUMN")
    show_ids: bool = setting(False, "put patient ids and file names in the report")


@dataclass(frozen=True)
class SplitOptions:
    split_by: str = setting(
        "patient", "keep patients apart, or only images, which leaks", choices=("patient", "image")
    )
    split_seed: int = setting(0, "with the data, all that the split depends on", within=SEEDS)
    fractions: tuple[float, ...] = setting(
        (0.7, 0.15, 0.15), "the shares for training, validation and test", "SHARE", within=(0, 1)
    )
    folds: int | None = setting(
        None,
        "cross-validate; 1 forces a single split (default: only under 20 test patients)",
        "K",
        within=(1, 100),
    )
    tuned_on: str | None = setting(
        None, "the folder of `amdkit tune`, whose patients may not be tested on", "DIR"
    )


@dataclass(frozen=True)
class FusionOptions:
    """These apply to `--model gradcam-fusion` alone."""

    backbone: str = setting("resnet50v2", "any other name that --model takes", "NAME")
    features: int = setting(512, "how many features ElasticNet keeps", within=(1, 100_000))
    classifier: str = setting(
        "dense",
        "the one that gives the run's answers; all are fitted and compared",
        choices=FUSION_STAGES[1:],
    )
    search_time: str = setting("3m", "for the dense network's search, in each fold", "DURATION")
    search_trials: int | None = setting(
        None, "the most trials; 1 is the paper's own network", within=(1, 1_000_000)
    )


@dataclass(frozen=True)
class Recipe(FusionOptions, ReportOptions, SplitOptions, DataOptions):
    """Settings left as None depend on the model or the data: see `resolved`."""

    model: str = setting(
        "resnet18",
        f"a name from `amdkit models`, or module:function. B-scans get {RETINA_MODEL}, "
        "which has defaults of its own; this is for other images",
        "NAME",
    )
    weights: str | None = setting(
        None, "where to start (default: imagenet, if the model has it)", "none|imagenet|PATH"
    )
    image_size: int = setting(224, "the side of the model's input", within=(16, 2048))
    epochs: int | None = setting(
        None,
        f"the most epochs (default: 8 pretrained, else 40) ({RETINA_MODEL}: 20)",
        within=(1, 100_000),
    )
    batch_size: int = setting(32, "images to a weight update", within=(1, 65_536))
    seed: int = setting(0, "seeds the weights, the order and the augmentation", within=SEEDS)
    optimizer: str = setting("adamw", "the optimiser", choices=("adamw", "adam", "sgd"))
    learning_rate: float = setting(1e-3, "the peak learning rate", "X", within=(1e-12, math.inf))
    momentum: float = setting(0.9, "SGD's momentum", "X", within=(0, 1))
    weight_decay: float | None = setting(
        None, "decoupled decay of kernels (default: 0.01 with adamw, else 0)", "X"
    )
    schedule: str = setting("cosine", "the learning rate's shape", choices=("cosine", "constant"))
    warmup_epochs: int = setting(1, "epochs of rising learning rate")
    plateau_patience: int = setting(4, "stalled epochs before the rate is cut; 0 never cuts")
    plateau_factor: float = setting(0.5, "what a cut multiplies by", "X", within=(0.001, 0.999))
    min_learning_rate: float = setting(1e-6, "the floor for those cuts", "X")
    patience: int | None = setting(
        None, "stalled epochs before stopping; 0 never stops (default: half the epochs)"
    )
    monitor: str = setting(
        "val_loss", "what picks the best epoch", choices=("val_loss", "val_accuracy")
    )
    settle: float = setting(
        0.0, "the share of the epochs after which the best is sought afresh", "X", within=(0, 0.99)
    )
    label_smoothing: float = setting(0.0, "label smoothing", "X", within=(0, 0.9))
    class_weights: bool = setting(True, "weigh classes by their rarity")
    augment: tuple[str, ...] = setting(
        AUGMENTATIONS, "random changes to training images", choices=(*ALL_AUGMENTATIONS, "none")
    )
    rotation: float = setting(10.0, "the most degrees for `rotate`", "X", within=(0, 180))
    balance: str = setting(
        "none", "fill up rare training classes with generated images", choices=("none", "bdcgan")
    )
    gan_epochs: int = setting(50, "epochs of B-DCGAN", within=(1, 100_000))
    freeze: str | None = setting(
        None, "leave layers untrained up to this one (default: the model's)", "LAYER|COUNT|none"
    )
    precision: str = setting(
        "auto",
        "the arithmetic in training; the saved model is always float32",
        choices=("auto", "float32", "mixed_float16", "mixed_bfloat16"),
    )
    threshold: str | None = setting(
        None,
        "with two classes, a threshold chosen on validation patients",
        "youden|sensitivity=X|specificity=X|X",
    )
    compress: bool = setting(False, "also save the model with 24-bit weights")

    @property
    def is_fusion(self) -> bool:
        return self.model == FUSION_MODEL

    @property
    def network(self) -> str:
        """The registry's name for what `fit` trains."""
        return f"{self.model}+{self.backbone}" if self.is_fusion else self.model

    @property
    def unsettled_epochs(self) -> int:
        """While the rate is high, a good validation score is mostly luck."""
        return int(self.settle * (self.epochs or 0))

    def start(self) -> str:
        return self.weights or ("imagenet" if find_network(self.network).pretrained else "none")

    def resolved(self, training_images: int) -> "Recipe":
        """This recipe with nothing left to a default."""
        pretrained = self.start() != "none"
        usual = find_network(self.network).epochs if pretrained else 40
        # A small dataset has few steps to an epoch, so it gets more epochs.
        needed = math.ceil(FEWEST_STEPS / math.ceil(training_images / self.batch_size))
        epochs = self.epochs or min(max(usual, needed), 3 * usual)
        usual_decay = 0.01 if self.optimizer == "adamw" else 0.0
        return replace(
            self,
            weights=self.start(),
            epochs=epochs,
            weight_decay=usual_decay if self.weight_decay is None else self.weight_decay,
            patience=max(5, epochs // 2) if self.patience is None else self.patience,
            freeze=self.freeze or (pretrained and find_network(self.network).freeze) or "none",
            augment=tuple(name for name in ALL_AUGMENTATIONS if name in self.augment),
        )


def recipe_names() -> list[str]:
    return sorted(path.stem for path in RECIPES.glob("*.toml"))


def read_recipe_file(source: PathLike) -> dict[str, Any]:
    """The tables of a built-in recipe or of a TOML file."""
    path = RECIPES / f"{source}.toml" if source in recipe_names() else Path(source).expanduser()
    if not path.is_file():
        raise UserError(
            f"There is no recipe or file named '{source}'. "
            f"Give a TOML file, or one of: {', '.join(recipe_names())}."
        )
    return read_toml(path)


def recipe_tables(source: PathLike | None) -> list[dict[str, Any]]:
    """A recipe's settings, weakest first. [paper] and [ours] say whose choice each is."""
    tables = {} if source is None else read_recipe_file(source)
    tables.pop("reproduce", None)
    return [tables.pop("paper", {}), tables.pop("ours", {}), tables]


def make_recipe(source: PathLike | Recipe | None, settings: Mapping[str, Any]) -> Recipe:
    """The defaults, then the network's own, then a recipe's settings, then `settings`."""
    if isinstance(source, Recipe):
        recipe = updated(source, settings)
    else:
        tables = recipe_tables(source)

        def on_top_of(base: Recipe) -> Recipe:
            for values in tables:
                base = updated(base, values, f" in the recipe {source}")
            return updated(base, settings)

        recipe = on_top_of(updated(Recipe(), find_network(on_top_of(Recipe()).network).settings))
    check_image_size(recipe.network, recipe.image_size)
    parse_duration(recipe.search_time, "--search-time")
    for field in () if recipe.is_fusion else fields(FusionOptions):
        if getattr(recipe, field.name) != field.default:
            raise UserError(f"{flag(field.name)} applies only to --model {FUSION_MODEL}.")
    return recipe
