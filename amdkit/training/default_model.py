"""Choosing the network, where the user has not."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from amdkit.data.b_scans import STRIP_WIDTH, are_b_scans
from amdkit.errors import UserError
from amdkit.files import PathLike
from amdkit.models.registry import RETINA_MODEL
from amdkit.progress import say
from amdkit.training.recipe import Recipe, make_recipe, recipe_tables
from amdkit.training.study import Study


def _suit_the_retina_model(weights: str) -> bool:
    """Offline, its own checkpoint stands in for the download."""
    if weights in ("imagenet", "none"):
        return weights == "imagenet"
    from amdkit.models.pretrained import read_checkpoint
    from amdkit.models.retina_convnext import REPOSITORY

    try:
        return "stem_0_weight" in read_checkpoint(REPOSITORY, str(Path(weights).expanduser()))
    except UserError:
        return False


def _leaves_model_open(source: PathLike | Recipe | None, settings: Mapping[str, Any]) -> bool:
    """Another network's weights settle it too, and so does a layer to freeze."""
    if isinstance(source, Recipe):
        return False
    given = {
        name: value
        for table in (*recipe_tables(source), settings)
        for name, value in table.items()
        if value is not None
    }
    weights = os.fspath(given.get("weights", "imagenet"))
    named = "model" in given or given.get("freeze", "none") != "none"
    return not named and _suit_the_retina_model(weights)


def _recognise_b_scans(study: Study) -> bool:
    if found := are_b_scans(study.scans.pixels, study.first_training_rows()):
        say(
            f"These look like B-scans, so {RETINA_MODEL} reads the retina in the middle "
            f"{STRIP_WIDTH:.0%} of each. --model {Recipe.model} reads whole pictures."
        )
    return found


def recipe_for_scans(
    source: PathLike | Recipe | None, settings: Mapping[str, Any], study: Study, earlier: str | None
) -> Recipe:
    """The recipe, on the network that suits the training images, or on a resumed job's own."""
    if _leaves_model_open(source, settings) and (
        earlier == RETINA_MODEL if earlier else _recognise_b_scans(study)
    ):
        settings = {**settings, "model": RETINA_MODEL}
    return make_recipe(source, settings)
