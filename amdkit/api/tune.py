"""`amdkit tune`."""

import html
import json
import os
import shlex
import time
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, fields, replace
from numbers import Integral
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock

from amdkit.api.common import check_outside_data
from amdkit.data.options import DataOptions
from amdkit.errors import UserError
from amdkit.files import DRAFTS, PathLike, already_exists, read_json, write_json, write_text
from amdkit.hosts import find_hosts
from amdkit.progress import say
from amdkit.search.seen import SEARCH, SPLIT, record_seen
from amdkit.search.space import Choice, Range, Space, describe, first_trials, read_space, value_text
from amdkit.search.storage import JOURNAL, is_url, load_optuna
from amdkit.search.study import Budget, Outcome, Search, check_same
from amdkit.settings import flag, parse_duration, updated
from amdkit.tables import write_table
from amdkit.training.default_model import recipe_for_scans
from amdkit.training.recipe import AUGMENTATIONS, Recipe, ReportOptions, make_recipe
from amdkit.training.strategy import choose_strategy
from amdkit.training.study import Study, counts, prepare_study, read_training_data
from amdkit.words import count, plural

TRIALS, RECIPE, SCRATCH, LOCK = "trials.csv", "recipe.toml", "checkpoints", ".results.lock"
COLUMNS = ("trial", "state", "val_loss", "val_accuracy", "epochs_run", "seconds")
USUAL_TIME = "1h"
FEW_PATIENTS = 20
MOST_FAILURES = 5
USUAL_SPACE: Space = {
    "augment": Choice(((), ("flip",), AUGMENTATIONS)),
    "batch_size": Choice((16, 32, 64)),
    "label_smoothing": Choice((0.0, 0.05, 0.1)),
    "learning_rate": Range(3e-5, 1e-2, log=True),
    "weight_decay": Choice((0.0, 0.001, 0.01, 0.1)),
}
# The rest say what is scored, or change nothing in a fit.
SEARCHABLE = (
    *USUAL_SPACE,
    *("model", "backbone", "weights", "freeze", "epochs", "patience", "optimizer", "momentum"),
    *("schedule", "warmup_epochs", "plateau_patience", "plateau_factor", "min_learning_rate"),
    *("class_weights", "rotation", "balance"),
)


@dataclass(frozen=True, repr=False)
class Tuning:
    """`trials` has a row for each trial. `best` and `recipe` are None until one is complete."""

    folder: Path
    trials: pd.DataFrame
    best: dict[str, Any] | None
    recipe: Path | None
    summary: str

    def __repr__(self) -> str:
        return self.summary

    def _repr_html_(self) -> str:
        table = self.trials.to_html(index=False, na_rep="", max_rows=40)
        return f"<pre>{html.escape(self.summary)}</pre>{table}"


def tune(
    data: PathLike | pd.DataFrame,
    out: PathLike,
    *,
    recipe: PathLike | Recipe | None = None,
    strategy: str = "auto",
    max_time: str | float | None = None,
    trials: int | None = None,
    storage: PathLike | None = None,
    space: PathLike | Mapping[str, Any] | None = None,
    **settings: Any,
) -> Tuning:
    """Search for training settings on validation patients, and write the best as a recipe.

    `recipe` is the first trial, and `settings` are held fixed. `max_time` is this call's, and
    `trials` the whole study's; with neither, the search takes an hour. Calling again resumes,
    and calling from several processes shares the work.
    """
    duration = USUAL_TIME if max_time is None and trials is None else max_time
    deadline = time.monotonic() + parse_duration(duration)
    if trials is not None and not (isinstance(trials, Integral) and trials >= 1):
        raise UserError(f"--trials takes a whole number of 1 or more, not {trials!r}.")
    load_optuna()
    folder, hosts = Path(out).expanduser(), find_hosts()
    _check_folder(folder)
    if hosts.count > 1:
        raise UserError(
            "Each worker trains on one host. Unset AMDKIT_HOSTS, and share a --storage."
        )
    settings = {name: value for name, value in settings.items() if value is not None}
    if not isinstance(settings.get("model", ""), str):
        from amdkit.models.registry import register_model

        settings["model"] = register_model(settings["model"])
    if recipe is None and isinstance(data, str) and data == "demo":
        recipe = "demo"
    start = make_recipe(recipe, settings)
    own_space = None if space is None else read_space(space, lambda n, v: _checked(start, n, v))
    # A recipe's folds would test every patient, and leave nobody to choose on.
    folds, start = settings.get("folds", 1), replace(start, folds=1)
    dataset = read_training_data(data, start)
    for place in [folder] if storage is None or is_url(storage) else [folder, storage]:
        check_outside_data(place, data, dataset)
    devices = choose_strategy(strategy, hosts)

    from amdkit.training.networks import Network
    from amdkit.training.tuning import Objective, search_pairs

    study = prepare_study(dataset, start)
    earlier_model = read_json(folder / SEARCH)["model"] if (folder / SEARCH).is_file() else None
    if not (own_space or {}).keys() & {"model", "weights", "freeze"}:  # These are of one network.
        start = replace(recipe_for_scans(recipe, settings, study, earlier_model), folds=1)
    images = len(study.first_training_rows())
    first = start.resolved(images)
    # Left to their default, the epochs would change with the batch size.
    start = replace(start, epochs=first.epochs)
    searched = _without_fixed(own_space, first, settings)
    presets, room = first_trials(searched, asdict(first))
    pairs = search_pairs(study, folds, start.split_seed)
    Network(first, len(study.classes)).prepare()

    job = _job(study, first, searched, folds)
    _check_folder(folder, job | {"storage": storage is not None})
    search = Search(
        folder / JOURNAL if storage is None else os.fspath(storage),
        job,
        presets,
        maximise=start.monitor == "val_accuracy",
        seed=start.seed,
        prune_from=max(1, int(first.epochs or 0) // 3),
    )
    results = _Results(folder, search, study, start, data)
    results.begin(job | {"storage": storage is not None})
    objective = Objective(
        lambda values: make_recipe(start, values).resolved(images),
        searched,
        pairs,
        study.classes,
        devices,
        folder / SCRATCH,
    )
    limit = f" for up to {duration}" if isinstance(duration, str) else ""
    say(f"Searching {', '.join(searched)} on {devices.describe()}{limit}.")
    failures = 0
    for outcome in search.run(objective, Budget(min(trials or room, room), deadline=deadline)):
        say(f"Trial {outcome.place + 1} {_ending(outcome, start.monitor)}")
        for settled in (other for other in search.outcomes() if other.settled):
            objective.forget(settled.place)
        results.write()
        failures = failures + 1 if outcome.state == "failed" else 0
        if failures == MOST_FAILURES and not search.best():
            break
    result, outcomes = results.write(), search.outcomes()
    if outcomes and all(outcome.state == "failed" for outcome in outcomes):
        raise UserError(f"Every trial failed. The last: {outcomes[-1].facts['problem']}")
    with suppress(OSError):  # Only if it is empty.
        (folder / SCRATCH).rmdir()
    return result


def _check_folder(folder: Path, job: dict[str, Any] | None = None) -> None:
    """Only a search's own folder is written into, and only by the same search."""
    others = set(folder.glob("*")) - {*folder.glob(DRAFTS), *folder.glob(".*.lock")}
    if (folder / SEARCH).is_file():
        if job:
            check_same(read_json(folder / SEARCH), job, folder)
    elif folder.is_file() or others - {folder / JOURNAL}:
        raise already_exists(folder)


def _checked(start: Recipe, name: str, value: Any) -> Any:
    recipe = updated(start, {name: value}, " in the space")
    if name not in SEARCHABLE:
        raise UserError(f"{name} cannot be searched. Choose from: {', '.join(sorted(SEARCHABLE))}.")
    make_recipe(recipe, {})
    return recipe.resolved(1).augment if name == "augment" else getattr(recipe, name)


def _without_fixed(own: Space | None, first: Recipe, fixed: Mapping[str, Any]) -> Space:
    usual = {name: part.including(getattr(first, name)) for name, part in USUAL_SPACE.items()}
    if "device" in first.augment:  # It is for other devices, whose scans no trial is scored on.
        del usual["augment"]
    for name in sorted((own or {}).keys() & fixed.keys()):
        say(f"{flag(name)} is given, so it is held fixed, although the space has it.")
    space = {n: part for n, part in (usual if own is None else own).items() if n not in fixed}
    if not space:
        raise UserError("Nothing is left to search. Give fewer settings, or a --space with others.")
    return space


def _job(study: Study, first: Recipe, space: Space, folds: int) -> dict[str, Any]:
    """What the scores depend on, in terms that are the same on every machine."""
    aside = {field.name for owner in (DataOptions, ReportOptions) for field in fields(owner)}
    job = {name: value for name, value in asdict(first).items() if name not in {*aside, "tuned_on"}}
    return job | {
        "model": Path(first.model).name,
        "backbone": Path(first.backbone).name,
        "weights": Path(first.start()).name,
        "folds": folds,
        "space": {name: asdict(part) for name, part in space.items()},
        "data": study.fingerprint(),
    }


def _ending(outcome: Outcome, monitor: str) -> str:
    if outcome.state == "complete":
        return f"scored {monitor} {outcome.score:.4g}."
    if outcome.state == "failed":
        return f"failed: {outcome.facts['problem']}"
    return "was pruned." if outcome.state == "pruned" else "ran out of time."


@dataclass(frozen=True)
class _Results:
    """The files in the folder, which any worker brings up to date from the study."""

    folder: Path
    search: Search
    study: Study
    start: Recipe
    data: Any

    def begin(self, job: dict[str, Any]) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self.folder / LOCK):
            if (self.folder / SEARCH).exists():
                _check_folder(self.folder, job)
            write_json(self.folder / SEARCH, job)
            record_seen(self.folder, self.study.scans, self.study.table())

    def write(self) -> Tuning:
        with FileLock(self.folder / LOCK):
            best, outcomes = self.search.best(), self.search.outcomes()
            table = pd.DataFrame([_row(outcome) for outcome in outcomes])
            table = table.reindex(columns=[*dict.fromkeys([*COLUMNS, *table.columns])])
            table["epochs_run"] = table["epochs_run"].astype("Int64")
            if self.study.dataset.synthetic:
                table["synthetic"] = "yes"
            write_table(table, self.folder / TRIALS)
            if best is None:
                summary = "No trial is complete yet. Repeat the command to carry on."
                return Tuning(self.folder, table, None, None, summary)
            self._write_recipe(best)
        settings, summary = best.facts["settings"], self._summary(best, outcomes)
        return Tuning(self.folder, table, settings, self.folder / RECIPE, summary)

    def _write_recipe(self, best: Outcome) -> None:
        recipe = asdict(self.start) | best.facts["settings"]
        usual = asdict(make_recipe(None, {name: recipe[name] for name in ("model", "backbone")}))
        always = {"model", "split_by", "split_seed", "fractions", *best.facts["settings"]}
        chosen = {n: value for n, value in recipe.items() if n in always or value != usual[n]}
        chosen["tuned_on"] = str(self.folder.resolve())
        # These values are written alike in JSON and TOML.
        lines = [f"{name} = {json.dumps(v, ensure_ascii=False)}" for name, v in chosen.items()]
        heading = (
            f"# Trial {best.place + 1} of `amdkit tune`. The split is the search's own, and\n"
            "# tuned_on makes `amdkit train` refuse to test on a patient that the search saw.\n\n"
        )
        write_text(self.folder / RECIPE, heading + "\n".join(lines) + "\n")

    def _summary(self, best: Outcome, outcomes: list[Outcome]) -> str:
        states = Counter(outcome.state for outcome in outcomes)
        table, folds = self.study.table(), self.search.job["folds"]
        unit = plural(self.study.split_by)
        chosen_on = table["split"] != "test" if folds > 1 else table["split"] == "val"
        scored, spared = (counts(table[r])[unit] for r in (chosen_on, table["split"] == "test"))
        data = self.data if isinstance(self.data, str | Path) else self.folder / SPLIT
        command = ["amdkit", "train", "--data", data, "--recipe", self.folder / RECIPE]
        lines = [
            f"Trials: {', '.join(f'{trials} {state}' for state, trials in states.items())}.",
            f"Best: trial {best.place + 1}, with {describe(best.facts['settings'])}",
            f"  {_scores(best)}"
            + (f" (trial 1: {_scores(outcomes[0])})" if best.place and outcomes[0].score else ""),
            f"The best of many scores on the same {count(scored, self.study.split_by)} is too high "
            f"to report. For one that holds, test on the {spared:,} that the search never saw:",
            f"  {shlex.join(map(str, command))} --out RUN",
            f"Table: {self.folder / TRIALS}",
        ]
        if scored < FEW_PATIENTS and folds == 1:
            lines.append(f"So few {unit} choose by chance. --folds 3 scores trials on more.")
        if unit == "images":
            lines.append("The split is by image, so no score here may hold on new patients.")
        if self.study.dataset.synthetic:
            lines.append("The data is synthetic.")
        return "\n".join(lines)


def _scores(outcome: Outcome) -> str:
    scores = outcome.facts["scores"]
    return f"validation loss {scores['val_loss']:.3g}, accuracy {scores['val_accuracy']:.1%}"


def _row(outcome: Outcome) -> dict[str, Any]:
    facts = outcome.facts
    return {
        "trial": outcome.place + 1,
        "state": outcome.state,
        "seconds": round(outcome.seconds, 1),
        **facts.get("scores", {}),
        **{name: value_text(value) for name, value in facts.get("settings", {}).items()},
        **({"problem": facts["problem"]} if "problem" in facts else {}),
    }
