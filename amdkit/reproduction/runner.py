"""Working through a plan: try every row first, then train them one by one."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from amdkit.errors import UserError
from amdkit.progress import say
from amdkit.report.reproduction import duration
from amdkit.reproduction.isolation import RowFailed, isolated
from amdkit.reproduction.plan import Column, Plan
from amdkit.reproduction.work import Pace, check_devices, train_row, trial, without_pixels
from amdkit.runs import Run
from amdkit.settings import parse_duration
from amdkit.training.folder import holds_run
from amdkit.training.recipe import Recipe

SCORING_SHARE = 1 / 3  # Of the time that training on the same image takes.
SECONDS_TO_REPORT = 15
SECONDS_A_DENSE_TRIAL = 15


def _search_seconds(recipe: Recipe) -> float:
    """The most that a fold's search takes."""
    trials = recipe.search_trials or math.inf
    return min(parse_duration(recipe.search_time), trials * SECONDS_A_DENSE_TRIAL)


@dataclass
class Runner:
    """`end` is on `time.time`'s clock. `problems` has a reason for a model, or for one column."""

    plan: Plan
    folder: Path
    strategy: str
    end: float = math.inf
    paces: dict[str, Pace] = field(default_factory=dict)
    problems: dict[str | tuple[str, str], str] = field(default_factory=dict)

    def run_of(self, model: str, column: Column) -> Run | None:
        folder = self.folder / column.folder_for(model)
        return Run(folder) if holds_run(folder) else None

    def problem_of(self, model: str, column: Column) -> str | None:
        return self.problems.get(model) or self.problems.get((model, column.name))

    def is_finished(self, model: str, column: Column) -> bool:
        run = self.run_of(model, column)
        return bool(run and run.finished)

    def waiting(self) -> list[tuple[str, Column]]:
        return [
            (model, column)
            for model in self.plan.trained
            for column in self.plan.distinct_columns
            if not self.is_finished(model, column) and not self.problem_of(model, column)
        ]

    def try_rows(self) -> None:
        """Find what cannot run, and the pace of the rest, before any training."""
        untried = {model: column for model, column in self.waiting() if model not in self.paces}
        for model, column in untried.items():
            if time.time() > self.end:
                return
            say(f"Trying {model}.")
            try:
                recipe, classes = column.recipe_for(model), len(column.study.classes)
                self.paces[model] = isolated(trial, recipe, classes, self.strategy)
            except (RowFailed, UserError) as error:
                if len(self.problems) == len(self.paces) == 0:
                    self._check_devices()
                self.problems[model] = str(error)
        if len(self.problems) == len(self.plan.trained) and not holds_run(self.folder):
            reasons = "".join(f"\n  {model}: {why}" for model, why in self.problems.items())
            raise UserError(f"No row can run:{reasons}")

    def _check_devices(self) -> None:
        try:
            isolated(check_devices, self.strategy)
        except RowFailed as error:
            raise UserError(str(error)) from None

    def seconds_left(self) -> dict[str, float]:
        """For each row with work to do. A column's B-DCGAN counts with its first row."""
        seconds: dict[str, float] = {}
        balanced = {
            column.name
            for column in self.plan.distinct_columns
            if any(self._epochs_done(model, column) for model in self.plan.trained)
        }
        for model, column in self.waiting():
            if pace := self.paces.get(model):
                more = self._seconds(model, column, pace, column.name not in balanced)
                seconds[model] = seconds.get(model, 0) + more
                balanced.add(column.name)
        return seconds

    def _epochs_done(self, model: str, column: Column) -> int:
        folder = self.folder / column.folder_for(model)
        folds = "fold-*/" if column.study.split.folds else ""
        return sum(len(Run(path.parent).history) for path in folder.glob(f"{folds}history.csv"))

    def _seconds(self, model: str, column: Column, pace: Pace, with_gan: bool) -> float:
        recipe, tables = column.recipe_for(model), column.tables()
        left = max(0, (recipe.epochs or 0) - self._epochs_done(model, column) / len(tables))
        seconds = 0.0
        for table in tables:
            parts = table["split"].value_counts()
            sizes = table["label"][table["split"] == "train"].value_counts()
            images = len(sizes) * sizes.max() if recipe.balance == "bdcgan" else sizes.sum()
            if with_gan and images > sizes.sum():
                seconds += recipe.gan_epochs * sizes.sum() * pace.gan_image
            batch = min(recipe.batch_size, images)
            an_epoch = math.ceil(images / batch) * batch + SCORING_SHARE * parts["val"]
            scored = SCORING_SHARE * (parts["val"] + parts["test"])
            seconds += pace.setup + SECONDS_TO_REPORT + pace.image * (left * an_epoch + scored)
            if recipe.is_fusion:
                seconds += SCORING_SHARE * len(table) * pace.image + _search_seconds(recipe)
        return float(seconds)

    def train_rows(self, after_each: Callable[[], object]) -> None:
        waiting = self.waiting()
        for place, (model, column) in enumerate(waiting, start=1):
            pace = self.paces.get(model)
            if not pace or time.time() + pace.setup + 2 * SECONDS_TO_REPORT > self.end:
                return
            left = duration(sum(self.seconds_left().values()))
            say(f"\nRun {place} of {len(waiting)}: {model}, {column.name}. About {left} to go.")
            study, folder = without_pixels(column.study), self.folder / column.folder_for(model)
            try:
                recipe = column.recipe_for(model)
                isolated(train_row, study, recipe, folder, self.strategy, self.end)
            except RowFailed as error:
                say(f"{model} failed, and the other rows go on. {error}")
                self.problems[model, column.name] = str(error)
            after_each()
