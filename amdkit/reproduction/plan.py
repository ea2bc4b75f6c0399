"""What a reproduction will train: its rows, and the split of each measured column."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
import pandas as pd

from amdkit.data.dataset import Dataset, require_patients
from amdkit.data.splits import make_split
from amdkit.errors import UserError, some_of
from amdkit.files import read_json
from amdkit.models.registry import find_network
from amdkit.reproduction.paper import Experiment, Paper
from amdkit.runs import CONFIG
from amdkit.settings import flag
from amdkit.training.folder import check_run_folder
from amdkit.training.recipe import Recipe, make_recipe
from amdkit.training.study import Study, prepare_study

PAPER_SPLIT, PATIENTS_APART = "paper-split", "patients-apart"


@dataclass(frozen=True)
class Column:
    """A split of the data, which every row shares."""

    name: str
    study: Study
    recipe: Recipe

    def tables(self) -> list[pd.DataFrame]:
        """One for each model that a row trains."""
        folds: list[Any] = self.study.split.folds or [None]
        return [self.study.table(fold) for fold in folds]

    def recipe_for(self, model: str) -> Recipe:
        network = replace(self.recipe, model=model).network
        weights = self.recipe.weights if find_network(network).pretrained else "none"
        recipe = make_recipe(self.recipe, {"model": model, "weights": weights})
        return recipe.resolved(len(self.study.first_training_rows()))

    def folder_for(self, model: str) -> Path:
        return Path(quote(Path(model).name, safe=""), self.name)

    def leaks(self) -> dict[str, int | None]:
        """How many test images have their patient, or their picture, among the training images."""
        pictures = self.study.audit.copies.similar
        tested = patients = copies = 0
        for table in self.tables():
            train, test = (table[table["split"] == part] for part in ("train", "test"))
            tested += len(test)
            patients += int(test["patient"].isin(set(train["patient"]) - {""}).sum())
            copies += int(np.isin(pictures[test.index], pictures[train.index]).sum())
        known = (self.study.table()["patient"] != "").all()
        return {"tested": tested, "patients": patients if known else None, "copies": copies}


@dataclass(frozen=True)
class Plan:
    """Where the paper keeps patients apart, both of `columns` may be the same one."""

    paper: Paper
    dataset: str
    recipe: Recipe
    models: list[str]
    columns: dict[str, Column]

    @property
    def experiment(self) -> Experiment:
        return self.paper.experiments[self.dataset]

    @property
    def trained(self) -> list[str]:
        """The models that the rows need."""
        return list(dict.fromkeys(map(self.paper.model_of, self.models)))

    @property
    def distinct_columns(self) -> list[Column]:
        return list({column.name: column for column in self.columns.values()}.values())

    def identity(self) -> dict[str, Any]:
        """What must stay the same for results to share a table."""
        identity = {
            "paper": self.paper.name,
            "dataset": self.dataset,
            "recipe": asdict(self.recipe),
            "fingerprints": {name: c.study.fingerprint() for name, c in self.columns.items()},
        }
        return dict(json.loads(json.dumps(identity)))


def make_columns(
    dataset: Dataset, experiment: Experiment, recipe: Recipe, only: str | None
) -> dict[str, Column]:
    """The paper's split and one by patient, or only the one that splits by `only`."""
    if only == "image" and experiment.split_by == "patient":
        raise UserError(
            "The paper keeps patients apart on this dataset, so --split-by image leaves nothing "
            "to measure. Give patient ids, or follow another --dataset."
        )
    columns, study = {}, None
    if only != "image":
        require_patients(dataset)
        apart = replace(recipe, split_by="patient")
        study = prepare_study(dataset, apart)
        columns[PATIENTS_APART] = Column(PATIENTS_APART, study, apart)
    if only not in (None, experiment.split_by):
        return columns
    folds = recipe.folds if experiment.cross_validated else 1
    theirs = replace(recipe, split_by=experiment.split_by, folds=folds)
    if study is None:
        study = prepare_study(
            replace(dataset, manifest=_marked(dataset.manifest, experiment)), theirs
        )
    else:
        split = make_split(
            _marked(study.scans.manifest, experiment),
            study.audit.links,
            split_by=theirs.split_by,
            folds=folds,
            seed=theirs.split_seed,
            fractions=theirs.fractions,
        )
        study = replace(study, split=split, split_by=theirs.split_by)
    same = [c for c in columns.values() if c.study.fingerprint() == study.fingerprint()]
    return {PAPER_SPLIT: same[0] if same else Column(PAPER_SPLIT, study, theirs), **columns}


def _marked(manifest: pd.DataFrame, experiment: Experiment) -> pd.DataFrame:
    """The data's own split, as far as the paper followed it: its test set, or not at all."""
    test = manifest["split"] == "test"
    if experiment.own_test_set and test.any() and not test.all():
        return manifest.assign(split=np.where(test, "test", "train"), fold="")
    return manifest.assign(split="", fold="")


def read_earlier(folder: Path) -> dict[str, Any]:
    """What an earlier reproduction recorded in `folder`. Anything else there is refused."""
    try:
        stored = read_json(folder / CONFIG)
        return {key: stored[key] for key in ("reproduces", "models", "paces")}
    except (OSError, ValueError, KeyError, TypeError):
        pass
    if (folder / CONFIG).exists():
        raise UserError(
            f"{folder} holds something other than a reproduction. Give --out a new name."
        )
    check_run_folder(folder, resume=False)
    return {}


def check_same_plan(folder: Path, earlier: Mapping[str, Any], plan: Plan) -> None:
    old, new = earlier["reproduces"], plan.identity()
    if old is None:  # Only a participant table was at hand then.
        return
    changed = [
        f"the {key} was {old[key]} and is now {new[key]}"
        for key in ("paper", "dataset")
        if old[key] != new[key]
    ] or [
        f"{flag(name)} was {old['recipe'][name]} and is now {value}"
        for name, value in new["recipe"].items()
        if old["recipe"].get(name, value) != value
    ]
    if not changed and old["fingerprints"].keys() != new["fingerprints"].keys():
        changed = ["--split-by has changed"]
    if not changed and old["fingerprints"] != new["fingerprints"]:
        changed = ["the images, labels or patients have changed"]
    if changed:
        raise UserError(
            f"Cannot carry on with {folder}: {some_of(changed)}. "
            "Repeat the first command, or start afresh with a new --out."
        )
