"""`amdkit evaluate`."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from amdkit.api.common import check_outside_data, decode_for, options_for
from amdkit.api.options import EvaluateOptions
from amdkit.backend import load_keras
from amdkit.data.audit import audit_scans
from amdkit.data.dataset import read_dataset, require_labels
from amdkit.data.options import DataOptions
from amdkit.errors import UserError
from amdkit.evaluation.metrics import check_columns
from amdkit.evaluation.predictions import check_positive, confident_mistakes, read_predictions
from amdkit.evaluation.wording import levels_of, with_interval
from amdkit.files import PathLike, check_output_folder, read_json
from amdkit.inference.external import find_overlap, in_classes_of
from amdkit.inference.predict import note_on_unfamiliar, predict_scans
from amdkit.progress import say
from amdkit.runs import AUDIT, CONFIG, LEFT_OUT, PREDICTIONS, Results, Run, open_run
from amdkit.settings import updated
from amdkit.tables import write_table
from amdkit.training.recipe import ReportOptions
from amdkit.training.results import write_results
from amdkit.words import count


def evaluate(
    run: PathLike | pd.DataFrame,
    data: PathLike | pd.DataFrame | None = None,
    *,
    out: PathLike,
    **options: Any,
) -> Results:
    """Test a run on new labelled `data`; or, without `data`, judge a table of predictions.

    Images that the model learned from, and their patients, are kept out of the figures.
    """
    folder = check_output_folder(out)
    if data is not None:
        if isinstance(run, pd.DataFrame):
            raise UserError("Testing on new data takes a run's folder. For a table, give no data.")
        trained = open_run(run)
        _test_on(data, trained, folder, options_for(trained, EvaluateOptions(), options))
    elif (table := _table_in(run)) is not None:
        chosen = _report_options(ReportOptions(), options)
        write_results(folder, read_predictions(table, chosen.positive), chosen)
    else:
        _redraw(open_run(run), folder, options)
    return Results(folder)


def _table_in(source: Any) -> PathLike | pd.DataFrame | None:
    """A table, or that of an earlier evaluation's folder. None for a run."""
    if isinstance(source, pd.DataFrame) or not (path := Path(source).expanduser()).is_dir():
        return source
    evaluated = (path / PREDICTIONS).exists() and not (path / CONFIG).exists()
    return path / PREDICTIONS if evaluated else None


def _redraw(run: Run, folder: Path, given: dict[str, Any]) -> None:
    """A run's own report again, with pictures of its mistakes if the scans are still there."""
    options = _report_options(options_for(run, ReportOptions(), {}), given)
    table = run.predictions
    check_columns(table, options.units, options.by)
    page: dict[str, Any] = {"config": run.config, "history": run.history}
    if (run.folder / AUDIT).exists():  # A fold has none of its own.
        page["audit"] = read_json(run.folder / AUDIT)
    if all(Path(path).is_file() for path in confident_mistakes(table)["path"]):
        page["mistakes"] = _illustrate(
            table,
            options_for(run, DataOptions(), {}),
            lambda fold: (Run(run.fold_folder(fold)) if run.config["folds"] else run).model,
        )
    write_results(folder, table, options, **page)


def _illustrate(table: pd.DataFrame, options: DataOptions, model_of_fold: Callable) -> list:
    load_keras()
    from amdkit.inference.mistakes import illustrate_mistakes

    return illustrate_mistakes(table, options, model_of_fold)


def _report_options(defaults: ReportOptions, given: dict[str, Any]) -> ReportOptions:
    return updated(defaults, given, " for a table of predictions")


def _own_score(run: Run) -> str:
    """What an external result is read against."""
    unit, level = next(iter(levels_of(run.metrics).items()))
    marks = "".join(f", {mark}" for mark in run.metrics["marks"])
    return (
        f"In its own test ({count(level['n'], unit)}, {count(len(run.classes), 'class')}{marks}), "
        f"the model's accuracy was {with_interval(level['accuracy'])}."
    )


def _test_on(data: Any, run: Run, folder: Path, options: EvaluateOptions) -> None:
    dataset = read_dataset(data, options)
    require_labels(dataset)
    check_outside_data(folder, data, dataset)
    labels = in_classes_of(run, dataset.manifest["label"])
    dataset = replace(dataset, manifest=dataset.manifest.assign(label=labels))
    if options.positive is not None:
        check_positive(options.positive, run.classes)
    check_columns(dataset.manifest, options.units, options.by)
    scans = decode_for(run, dataset, options)
    audit = audit_scans(dataset, scans)
    overlap = find_overlap(run, scans, audit.links, options.unrelated_ids)
    excluded = (
        f"{count(overlap.seen.sum(), 'image')} that the model learned from, and "
        f"{overlap.same_patient.sum():,} more of the same patients"
    )
    cure = " If equal ids in the two datasets are different people, add --unrelated-ids."
    cure = cure if overlap.same_patient.any() and not options.unrelated_ids else ""
    if not overlap.fair.any():
        raise UserError(f"Nothing is left to test on: the data is {excluded}.{cure}")
    if not overlap.fair.all():
        say(f"Left out {excluded}; {LEFT_OUT} lists them.{cure}")

    # The data's own folds and splits say nothing about this model, and serve only as breakdowns.
    own = {name: f"given_{name}" for name in options.by if name in ("fold", "split")}
    options = replace(options, by=tuple(own.get(name, name) for name in options.by))
    fair = scans.manifest.rename(columns=own).assign(patient=overlap.patients, fold="")
    fair = fair[overlap.fair].drop(columns=["split", "split_by"], errors="ignore")
    table = predict_scans(run, scans, fair)
    notes = [*dataset.notes, _own_score(run)]
    if unfamiliar := note_on_unfamiliar(table):
        notes.append(unfamiliar)
        say(unfamiliar)
    external = {
        "name": dataset.name,
        "images": len(table),
        "same_source": overlap.same_source,
        "excluded_seen": int(overlap.seen.sum()),
        "excluded_same_patient": int(overlap.same_patient.sum()),
        "class_map": dict(choice.split("=", 1) for choice in options.classes if "=" in choice),
    }
    write_results(
        folder,
        table,
        options,
        config=run.config | {"external": external},
        audit=audit.to_dict(),
        notes=notes,
        mistakes=_illustrate(table, options, lambda fold: run.model),
    )
    if not overlap.fair.all():
        reasons = np.where(overlap.seen, "seen in training", "patient seen in training")
        write_table(scans.manifest.assign(reason=reasons)[~overlap.fair], folder / LEFT_OUT)
