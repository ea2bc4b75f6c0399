"""Everything that is settled before training: the scans, their audit and their split."""

import hashlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from amdkit.data.audit import Audit, audit_scans
from amdkit.data.dataset import Dataset, read_dataset, require_labels, require_patients
from amdkit.data.scans import Scans, load_scans
from amdkit.data.splits import Split, make_split
from amdkit.files import PathLike
from amdkit.progress import say
from amdkit.search.seen import check_untouched
from amdkit.training.recipe import Recipe

PARTS = ("train", "val", "test")


@dataclass(frozen=True)
class Study:
    dataset: Dataset
    scans: Scans
    audit: Audit
    split: Split
    classes: list[str]
    split_by: str

    def table(self, fold: str | None = None) -> pd.DataFrame:
        """The rows in use, with the marks that must travel with any result. The index is the
        row in `scans`; the order does not depend on the order of the data."""
        table = self.split.table_for(fold).sort_values(["path", "frame"])
        if self.split_by == "image":
            table["split_by"] = "image"
        if self.dataset.synthetic:
            table["synthetic"] = "yes"
        return table[table["split"] != ""]

    def first_training_rows(self) -> np.ndarray:
        """Those of the only model, or of the first fold's."""
        table = self.table(next(iter(self.split.folds), None))
        return table.index[table["split"] == "train"].to_numpy()

    def left_out(self) -> pd.DataFrame:
        return self.split.table[self.split.table["split"] == ""]

    def labels(self, rows: pd.DataFrame) -> np.ndarray:
        return pd.Index(self.classes).get_indexer(rows["label"])

    def fingerprint(self) -> str:
        """A digest of the pixels, labels and split, which is the same wherever the files lie."""
        table = self.table()
        columns = table[["label", "split", "fold"]].assign(pixels=self.scans.facts["digest"])
        return hashlib.sha256(columns.to_csv(index=False, lineterminator="\n").encode()).hexdigest()

    def describe(self, fold: str | None = None) -> dict[str, Any]:
        table = self.table(fold)
        described = {
            "name": self.dataset.name,
            "synthetic": self.dataset.synthetic,
            "fingerprint": self.fingerprint(),
            **counts(table),
            "notes": [*self.dataset.notes, *self.split.notes],
        }
        if fold is not None or not self.split.folds:
            described["splits"] = {part: counts(table[table["split"] == part]) for part in PARTS}
        return described


def counts(rows: pd.DataFrame) -> dict[str, int]:
    return {"images": len(rows), "patients": int(rows["patient"][rows["patient"] != ""].nunique())}


def read_training_data(data: PathLike | pd.DataFrame, recipe: Recipe) -> Dataset:
    """The quick checks, which open no picture."""
    dataset = read_dataset(data, recipe)
    require_labels(dataset)
    if recipe.split_by == "patient":
        require_patients(dataset)
    return dataset


def prepare_study(dataset: Dataset, recipe: Recipe) -> Study:
    scans = load_scans(dataset.manifest, recipe, recipe.image_size)
    scans.require_readable()
    audit = audit_scans(dataset, scans)
    split = make_split(
        scans.manifest,
        audit.links,
        split_by=recipe.split_by,
        folds=recipe.folds,
        seed=recipe.split_seed,
        fractions=recipe.fractions,
    )
    classes = sorted(set(scans.manifest["label"]))
    say(audit.summary())
    for note in split.notes:
        say(note)
    study = Study(dataset, scans, audit, split, classes, recipe.split_by)
    if recipe.tuned_on:
        check_untouched(recipe.tuned_on, scans, study.table(), study.fingerprint())
    return study
