"""The training job: from a prepared study to a whole run folder."""

import json
import math
import time
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from statistics import fmean
from tempfile import TemporaryDirectory
from typing import Any

import keras
import numpy as np
import pandas as pd
from scipy.special import softmax

import amdkit
from amdkit import runs
from amdkit.data.copies import save_signatures
from amdkit.errors import import_extra
from amdkit.evaluation.calibration import choose_threshold, fit_temperature, uncertain_below
from amdkit.evaluation.familiarity import fit_familiarity
from amdkit.evaluation.predictions import make_predictions
from amdkit.files import atomic_path, write_json
from amdkit.inference.fast_copy import save_fast_copy
from amdkit.inference.mistakes import illustrate_mistakes
from amdkit.inference.scoring import Predictor
from amdkit.models.compression import COMPRESSED, compress_model
from amdkit.progress import say
from amdkit.runs import Run
from amdkit.tables import write_table
from amdkit.training.balancing import GanOutOfTime, balance
from amdkit.training.batches import Examples
from amdkit.training.fit import Fit, Fitted
from amdkit.training.folder import holds_run
from amdkit.training.networks import Network, apply_temperature, average_of
from amdkit.training.recipe import Recipe
from amdkit.training.results import write_results
from amdkit.training.strategy import Strategy
from amdkit.training.study import PARTS, Study
from amdkit.words import count

SECONDS_TO_REPORT = 20
# Long jobs have large test sets and models, and finish on one device what trained on many.
SHARE_TO_REPORT = 0.02
SHARE_FOR_GAN = 0.9


def part_way_to(deadline: float, share: float) -> float:
    return (1 - share) * time.monotonic() + share * deadline


def is_finished(folder: Path) -> bool:
    return holds_run(folder) and Run(folder).finished


@dataclass(frozen=True)
class Learned:
    """A saved model, with its calibrated probabilities for the validation and test rows."""

    model: keras.Model
    history: pd.DataFrame
    validation: np.ndarray
    test: np.ndarray
    facts: dict[str, Any]


@dataclass(frozen=True)
class Job:
    """A folder's config gets its `training` entry last, when all is there."""

    study: Study
    network: Network
    strategy: Strategy

    @property
    def recipe(self) -> Recipe:
        return self.network.recipe

    def config(self, fold: str | None = None) -> dict[str, Any]:
        backend = keras.backend.backend()
        libraries = ("keras", "numpy", "pandas", "pillow", "scikit-learn")
        config = {
            "format_version": runs.FORMAT_VERSION,
            "amdkit": amdkit.__version__,
            "recipe": asdict(self.recipe),
            "classes": self.study.classes,
            "seed": self.recipe.seed,
            "preprocessing": {
                "image_size": self.recipe.image_size,
                "resize": "bilinear",
                "range": [0, 255],
            },
            "versions": {name: version(name) for name in libraries}
            | {backend: __import__(backend).__version__},
            "backend": backend,
            "strategy": self.strategy.name,
            "devices": self.strategy.devices,
            "precision": self.strategy.precision_for(self.recipe.precision),
            "data": self.study.describe(fold),
            "folds": self.study.split.folds if fold is None else [],
        }
        return dict(json.loads(json.dumps(config)))

    def run(self, folder: Path, deadline: float = math.inf, fold: str | None = None) -> Run:
        if not is_finished(folder):
            if fold is None:
                deadline = part_way_to(deadline, 1 - SHARE_TO_REPORT)
            config = self.config(fold)
            self._begin(folder, config, fold)
            if config["folds"]:
                self._cross_validate(folder, config, deadline)
            else:
                self._train(folder, config, fold, deadline)
            if self.recipe.compress and fold is None:
                compress_model(folder / runs.MODEL, folder / COMPRESSED)
            write_json(folder / runs.CONFIG, config)
        if is_finished(folder):
            (folder / runs.CHECKPOINT).unlink(missing_ok=True)
        return Run(folder)

    def _begin(self, folder: Path, config: dict[str, Any], fold: str | None) -> None:
        study, table = self.study, self.study.table(fold)
        write_json(folder / runs.CONFIG, config)
        write_table(table, folder / runs.SPLIT)
        if fold is None:
            write_json(folder / runs.AUDIT, study.audit.to_dict())
            if len(left_out := study.left_out()):
                write_table(left_out, folder / runs.LEFT_OUT)
        seen = table if config["folds"] else table[table["split"] != "test"]
        save_signatures(study.scans, seen.index.to_numpy(), folder / runs.SEEN)
        first = study.table(config["folds"][0]) if config["folds"] else table
        train, validation = (first.index[first["split"] == part].to_numpy() for part in PARTS[:2])
        fit_familiarity(study.scans.pixels, train, validation).save(folder / runs.FAMILIARITY)

    def _fit(self, folder: Path, fold: str | None, deadline: float) -> Fitted:
        table = self.study.table(fold)
        parts = (table[table["split"] == part] for part in PARTS)
        train, validation, test = (Examples.of(self.study, rows) for rows in parts)
        fit = Fit(self.network, train, validation, self.strategy, folder, deadline, len(test))
        if self.recipe.balance == "none":
            return fit.run()
        whole, stop = True, part_way_to(deadline, SHARE_FOR_GAN)
        try:
            train = balance(train, self.recipe, self.study.classes, folder, stop)
        except GanOutOfTime:
            whole = False
        if self.strategy.hosts.agree(str(whole)) and whole:
            return replace(fit, train=train).run()
        say("The time limit stopped B-DCGAN. Until the run is resumed, its model does without.")
        with TemporaryDirectory() as scratch:  # A resumed run must not carry on from this model.
            fitted = replace(fit, folder=Path(scratch)).run()
        fitted.state.finished = False
        return fitted

    def assist(self, deadline: float) -> None:
        """On a host that does not write: take part in each fit that the first host announces."""
        while fold := self.strategy.hosts.share(b""):
            with TemporaryDirectory() as scratch:
                self._fit(Path(scratch), json.loads(fold), deadline)

    def _temperature(self, logits: np.ndarray, validation: pd.DataFrame) -> float:
        labels = self.study.labels(validation)
        return fit_temperature(logits, labels, validation["patient"].to_numpy())

    def _learn(self, folder: Path, fold: str | None, deadline: float) -> Learned:
        """Fit the network, calibrate it and save it."""
        table, pixels = self.study.table(fold), self.study.scans.pixels
        validation, test = (table[table["split"] == part] for part in PARTS[1:])
        self.strategy.hosts.share(json.dumps(fold).encode())
        fitted = self._fit(folder, fold, deadline)
        model, history = fitted.model, pd.DataFrame(fitted.state.history)
        predict = Predictor(model)
        logits = np.log(predict(pixels, validation.index.to_numpy()).clip(1e-37).astype("float64"))
        temperature = self._temperature(logits, validation)
        apply_temperature(model, temperature)
        _save(model, folder)
        write_table(history, folder / runs.HISTORY)
        facts = {
            "finished": fitted.state.finished,
            "weights_source": self.network.weights_source,
            "parameters": model.count_params(),
            "step_size": fitted.plan.size,
            "accumulated_steps": fitted.plan.parts,
            "epochs_run": len(history),
            "best_epoch": fitted.state.best_epoch,
            "seconds": round(history["seconds"].sum(), 1),
            "temperature": temperature,
        }
        scores = softmax(logits / temperature, axis=1), predict(pixels, test.index.to_numpy())
        return Learned(model, history, *scores, facts)

    def _train(self, folder: Path, config: dict[str, Any], fold: str | None, end: float) -> None:
        recipe, table, classes = self.recipe, self.study.table(fold), self.study.classes
        validation, test = (table[table["split"] == part] for part in PARTS[1:])
        say(_describe_parts(config["data"]["splits"]))
        learned = self._learn(folder, fold, end - SECONDS_TO_REPORT)
        checked = make_predictions(validation, learned.validation, classes)
        write_table(checked, folder / runs.VALIDATION)
        threshold = None
        if recipe.threshold and recipe.positive:
            threshold = choose_threshold(checked, recipe.positive, recipe.threshold)
        config["training"] = learned.facts | {
            "uncertain_below": uncertain_below(checked),
            "threshold": threshold and {**asdict(threshold), "rule": recipe.threshold},
        }
        predictions = make_predictions(test, learned.test, classes, threshold)
        models = {"": learned.model} if fold is None else {}
        if fold is None and "fusion" not in learned.facts:
            rows = validation.index.to_numpy()
            save_fast_copy(learned.model, folder, self.study.scans.pixels, rows, learned.validation)
        self._report(folder, predictions, config, learned.history, models)

    def _cross_validate(self, folder: Path, config: dict[str, Any], deadline: float) -> None:
        names = self.study.split.folds
        folders = {name: Run(folder).fold_folder(name) for name in names}
        members = {}
        for place, name in enumerate(names):
            say(f"Fold {name} ({place + 1} of {len(names)})")
            waiting = sum(not is_finished(folders[later]) for later in names[place:])
            share = (deadline - SECONDS_TO_REPORT - time.monotonic()) / max(waiting, 1)
            members[name] = self.run(folders[name], time.monotonic() + share, name)
        models = {name: member.model for name, member in members.items()}
        _save(ensemble := average_of(models), folder)
        history = pd.concat(member.history.assign(fold=name) for name, member in members.items())
        write_table(history, folder / runs.HISTORY)
        predictions = pd.concat(
            [self._at_present_paths(m.predictions, name) for name, m in members.items()],
            ignore_index=True,
        )
        config["training"] = _pooled([member.config["training"] for member in members.values()])
        if "fusion" not in config["training"]:
            rows = self.study.table().index.to_numpy()
            save_fast_copy(ensemble, folder, self.study.scans.pixels, rows)
        self._report(folder, predictions, config, history, models)

    def _at_present_paths(self, predictions: pd.DataFrame, fold: str) -> pd.DataFrame:
        """The data may have moved since the fold ended. Its fingerprint vouches for the order."""
        table = self.study.table(fold)
        return predictions.assign(path=table["path"][table["split"] == "test"].to_numpy())

    def _report(
        self,
        folder: Path,
        predictions: pd.DataFrame,
        config: dict[str, Any],
        history: pd.DataFrame,
        models: dict[str, keras.Model],
    ) -> None:
        """A fold, which has no `models` here, leaves pictures and figure files to the top level."""
        page: dict[str, Any] = {"figures": bool(models), "notes": []}
        if models:
            page["mistakes"] = illustrate_mistakes(
                predictions, self.recipe, lambda fold: models.get(fold) or models[""]
            )
        if history["val_loss"].isna().any():
            page["notes"].append("The loss became NaN, which stopped training early.")
        audit = self.study.audit.to_dict()
        write_results(
            folder, predictions, self.recipe, config=config, history=history, audit=audit, **page
        )


def job_type(recipe: Recipe) -> type[Job]:
    if recipe.is_fusion:
        return import_extra("amdkit.training.fusion_job", "fusion", recipe.model).FusionJob
    return Job


def _save(model: keras.Model, folder: Path) -> None:
    with atomic_path(folder / runs.MODEL) as draft:
        model.save(draft)


def _describe_parts(splits: dict[str, dict[str, int]]) -> str:
    titles = {"train": "Training", "val": "validation", "test": "test"}
    return "; ".join(
        f"{titles[part]}: {count(n['images'], 'image')}"
        + (f" of {count(n['patients'], 'patient')}" if n["patients"] else "")
        for part, n in splits.items()
    )


def _pooled(folds: list[dict[str, Any]]) -> dict[str, Any]:
    """The folds' `training` entries as one, for their ensemble."""
    pooled: dict[str, Any] = folds[0] | {
        name: [fold[name] for fold in folds] for name in ("epochs_run", "best_epoch", "temperature")
    }
    pooled["finished"] = all(fold["finished"] for fold in folds)
    pooled["seconds"] = round(sum(fold["seconds"] for fold in folds), 1)
    pooled["uncertain_below"] = fmean(fold["uncertain_below"] for fold in folds)
    if pooled["threshold"]:
        value = fmean(fold["threshold"]["value"] for fold in folds)
        pooled["threshold"] = pooled["threshold"] | {"value": value}
    return pooled
