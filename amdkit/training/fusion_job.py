"""The gradcam-fusion job: a backbone, then stages that are each kept on disk once done.

Whatever is fitted sees the training rows, and whatever is chosen the validation rows.
"""

import shutil
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import keras
import numpy as np
import pandas as pd
from scipy.special import softmax

from amdkit import runs
from amdkit.evaluation.compare import compare_tables
from amdkit.evaluation.predictions import make_predictions, read_predictions
from amdkit.files import atomic_path, read_json, write_json
from amdkit.fusion.classifiers import FILES, fit_classic, load_classifier
from amdkit.fusion.dense import Pair, search_dense
from amdkit.fusion.features import fused_features
from amdkit.fusion.pipeline import SELECTION
from amdkit.fusion.regions import NAMES
from amdkit.fusion.selection import load_selection, select
from amdkit.progress import say
from amdkit.report.comparison import write_comparison
from amdkit.runs import Run
from amdkit.search.storage import load_optuna
from amdkit.settings import parse_duration
from amdkit.tables import write_table
from amdkit.training.job import Job, Learned, part_way_to
from amdkit.training.recipe import FUSION_STAGES
from amdkit.training.study import PARTS
from amdkit.words import count

BACKBONE, FEATURES, SEARCH = "backbone.json", "features.npy", "search.json"


@dataclass(frozen=True)
class FusionJob(Job):
    def __post_init__(self) -> None:
        load_optuna()  # If it is missing, say so before the backbone is trained.

    def _learn(self, folder: Path, fold: str | None, deadline: float) -> Learned:
        stages, table, classes = folder / runs.FUSION, self.study.table(fold), self.study.classes
        backbone = self._backbone(folder, fold, part_way_to(deadline, 0.5))
        train, validation, test = ((table["split"] == part).to_numpy() for part in PARTS)
        labels = self.study.labels(table)
        if not (stages / FEATURES).exists():
            fused = fused_features(backbone.model, self.study.scans.pixels, table.index.to_numpy())
            with atomic_path(stages / FEATURES) as draft:
                np.save(draft, fused)
        fused = np.load(stages / FEATURES)
        if not (stages / SELECTION).exists():
            select(fused[train], labels[train], self.recipe.features).save(stages / SELECTION)
        selection = load_selection(stages / SELECTION)
        features = selection(fused)
        to_fit, to_choose = ((features[rows], labels[rows]) for rows in (train, validation))
        search = self._fit_classifiers(stages, to_fit, to_choose, deadline)

        learned = {"backbone": backbone}
        for name in FILES:
            classifier = load_classifier(name, stages)
            logits = classifier(features[validation])
            temperature = self._temperature(logits, table[validation])
            learned[name] = replace(
                backbone,
                validation=softmax(logits / temperature, axis=1),
                test=softmax(classifier(features[test]) / temperature, axis=1),
                facts=backbone.facts | {"temperature": temperature},
            )
        for name, each in learned.items():
            write_table(make_predictions(table[test], each.test, classes), _table(folder, name))
        chosen = learned[self.recipe.classifier]
        chosen.facts["finished"] &= search["finished"]
        chosen.facts["fusion"] = {
            "pooled": fused.shape[1] - len(NAMES),
            "selected": len(selection.kept),
            "of_regions": int((selection.kept >= fused.shape[1] - len(NAMES)).sum()),
            "trials": search["trials"],
        }
        return chosen

    def _backbone(self, folder: Path, fold: str | None, deadline: float) -> Learned:
        stages = folder / runs.FUSION
        if (stages / BACKBONE).exists():
            stored, run = read_json(stages / BACKBONE), Run(folder)
            scores = np.array(stored["validation"]), np.array(stored["test"])
            return Learned(run.model, run.history, *scores, stored["facts"])
        if stages.exists():
            shutil.rmtree(stages)  # They stand on a backbone that a time limit cut short.
        learned = super()._learn(folder, fold, deadline)
        if learned.facts["finished"]:
            kept = {"validation": learned.validation.tolist(), "test": learned.test.tolist()}
            write_json(stages / BACKBONE, {"facts": learned.facts, **kept})
        return learned

    def _fit_classifiers(
        self, stages: Path, train: Pair, validation: Pair, deadline: float
    ) -> dict[str, Any]:
        """Returns the summary of the dense network's search."""
        recipe = self.recipe
        for name, file in FILES.items():
            if name != "dense" and not (stages / file).exists():
                fit_classic(name, train[0], train[1], recipe.seed, stages / file)
        if (stages / SEARCH).exists() and (summary := read_json(stages / SEARCH))["finished"]:
            return dict(summary)
        budget = parse_duration(recipe.search_time, "--search-time")
        allowed = max(0, part_way_to(deadline, 0.5) - time.monotonic())
        trials = f" or {count(recipe.search_trials, 'trial')}" if recipe.search_trials else ""
        say(f"Searching for the dense network, for up to {min(budget, allowed):,.0f} s{trials}.")
        network, summary = search_dense(
            train,
            validation,
            len(self.study.classes),
            stages / "search",
            seconds=budget,
            seconds_now=allowed,
            trials=recipe.search_trials,
            seed=recipe.seed,
        )
        with atomic_path(stages / FILES["dense"]) as draft:
            network.save(draft)
        write_json(stages / SEARCH, summary)
        say(
            f"Trial {summary['best_trial']} of {summary['trials']} was best, with a balanced "
            f"accuracy of {summary['validation_score']:.1%} on validation scans."
        )
        return summary

    def _report(
        self,
        folder: Path,
        predictions: pd.DataFrame,
        config: dict[str, Any],
        history: pd.DataFrame,
        models: dict[str, keras.Model],
    ) -> None:
        folds = [Run(folder).fold_folder(name) for name in config["folds"]]
        for fact in ("of_regions", "trials") if folds else ():
            each = [Run(fold).config["training"]["fusion"][fact] for fold in folds]
            config["training"]["fusion"] = config["training"]["fusion"] | {fact: each}
        super()._report(folder, predictions, config, history, models)
        if not models:
            return
        parts = folds or [folder]
        tables = {
            name: pd.concat([read_predictions(_table(p, name)) for p in parts], ignore_index=True)
            for name in FUSION_STAGES
        }
        for name, table in tables.items():
            write_table(table, _table(folder, name))
        comparison = compare_tables(tables, self.recipe.positive)
        page = write_comparison(folder / runs.COMPARISON, comparison, baseline="backbone")
        say(f"The backbone and all five classifiers, side by side: {page}")


def _table(folder: Path, name: str) -> Path:
    return folder / runs.FUSION / "predictions" / f"{name}.csv"
