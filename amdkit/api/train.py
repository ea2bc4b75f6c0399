"""`amdkit train`."""

import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from amdkit.api.common import check_outside_data
from amdkit.errors import UserError
from amdkit.evaluation.calibration import choose_threshold
from amdkit.evaluation.metrics import compute_metrics
from amdkit.evaluation.predictions import make_predictions
from amdkit.files import PathLike
from amdkit.hosts import find_hosts
from amdkit.progress import say
from amdkit.runs import Run, read_config
from amdkit.settings import parse_duration, updated
from amdkit.training.default_model import recipe_for_scans
from amdkit.training.folder import check_run_folder, check_same_job, claim, copy_run, holds_run
from amdkit.training.recipe import Recipe, make_recipe
from amdkit.training.strategy import choose_strategy
from amdkit.training.study import Study, prepare_study, read_training_data


class RunOnFirstHost(Run):
    def __repr__(self) -> str:
        return f"The run is in {self.folder} on the first host."


def train(
    data: PathLike | pd.DataFrame,
    out: PathLike,
    *,
    recipe: PathLike | Recipe | None = None,
    strategy: str = "auto",
    resume: bool | PathLike = False,
    max_time: str | float | None = None,
    **settings: Any,
) -> Run:
    """Audit `data`, split it by patient, train a model and write the run folder `out`.

    `settings` are the flags of `amdkit train --help`, with underscores, and override `recipe`.
    `model` may also be a Keras model, or a function that builds one.
    """
    deadline = time.monotonic() + parse_duration(max_time)
    folder = Path(out).expanduser()
    hosts = find_hosts()
    if hosts.writes:
        check_run_folder(folder, resume or False)
    earlier = _run_to_resume(folder, resume) if hosts.writes else None
    if not isinstance(settings.get("model"), str | None):
        from amdkit.models.registry import register_model

        settings["model"] = register_model(settings["model"])
    if recipe is None and earlier:
        recipe = updated(Recipe(), read_config(earlier)["recipe"])
    elif recipe is None and isinstance(data, str) and data == "demo":
        recipe = "demo"
    chosen = make_recipe(recipe, settings)
    dataset = read_training_data(data, chosen)
    check_outside_data(folder, data, dataset)
    devices = choose_strategy(strategy, hosts)

    from amdkit.training.job import job_type
    from amdkit.training.networks import Network

    study = prepare_study(dataset, chosen)
    earlier_model = read_config(earlier)["recipe"]["model"] if earlier else ""
    earlier_model = hosts.share(earlier_model.encode()).decode() or None  # Only one has the run.
    chosen = recipe_for_scans(recipe, settings, study, earlier_model)
    chosen = chosen.resolved(len(study.first_training_rows()))
    _rehearse_report(study, chosen)
    job = job_type(chosen)(study, Network(chosen, len(study.classes)), devices)
    if not hosts.agree(f"{chosen} {study.fingerprint()} {max_time}"):
        raise UserError("The hosts differ in their data or settings. Give each the same of both.")
    if earlier:
        check_same_job(earlier, job.config(), in_place=earlier == folder)
    job.network.prepare()
    say(f"Training {chosen.model} from {job.network.origin} on {devices.describe()}.")
    if not hosts.writes:
        job.assist(deadline)
        return RunOnFirstHost(folder)
    with claim(folder, resume or False):
        if earlier and earlier != folder:
            copy_run(earlier, folder, chosen.classifier)
        run = job.run(folder, deadline)
    hosts.share(b"")  # No more fits.
    if not run.finished:
        say("The time limit stopped training early. Add --resume to carry on.")
    return run


def _run_to_resume(folder: Path, resume: bool | PathLike) -> Path | None:
    """A run already in `folder` has got at least as far as the one it was copied from."""
    if resume and holds_run(folder):
        return folder
    return None if isinstance(resume, bool) or not resume else Path(resume).expanduser()


def _rehearse_report(study: Study, recipe: Recipe) -> None:
    """Try the options that are first used after training, when a mistake would cost the most."""
    if not (recipe.positive or recipe.threshold or recipe.units or recipe.by):
        return
    if recipe.threshold and not recipe.positive:
        raise UserError(f"--threshold needs --positive, one of: {', '.join(study.classes)}.")
    rows = study.table().groupby("label").head(5)
    table = make_predictions(rows, np.eye(len(study.classes))[study.labels(rows)], study.classes)
    compute_metrics(table, positive=recipe.positive, units=recipe.units, by=recipe.by)
    if recipe.threshold and recipe.positive:
        choose_threshold(table, recipe.positive, recipe.threshold)
