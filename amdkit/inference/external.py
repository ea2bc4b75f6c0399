"""Making new data a fair test of a run: its class names, and nobody that the model has seen."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from amdkit.data.classes import label_key
from amdkit.data.copies import find_seen
from amdkit.data.groups import connect
from amdkit.data.names import patient_key
from amdkit.data.scans import Scans
from amdkit.errors import UserError, some_of
from amdkit.progress import say
from amdkit.runs import SEEN, SPLIT, Run
from amdkit.search.seen import patients_seen
from amdkit.tables import read_table


def in_classes_of(run: Run, labels: pd.Series) -> pd.Series:
    """The labels in the run's own spelling."""
    known = {label_key(name): name for name in run.classes}
    if unknown := sorted(name for name in labels.unique() if label_key(name) not in known):
        raise UserError(
            f"The data has classes that the model lacks: {some_of(unknown, 10)}. The model's are "
            f"{some_of(run.classes, 10)}. Say what to keep and what it is called, as in: "
            f'--classes "{unknown[0]}={run.classes[0]}" ...'
        )
    return labels.map(lambda name: known[label_key(name)])


@dataclass(frozen=True)
class Overlap:
    """Which rows are images that a run learned from, or other images of those patients."""

    seen: np.ndarray
    same_patient: np.ndarray
    patients: pd.Series
    same_source: bool  # The data shares scans with the run's, if only with its test set.

    @property
    def fair(self) -> np.ndarray:
        return ~(self.seen | self.same_patient)


def _records(run: Run) -> list[tuple[Path, bool]]:
    """The folders of the run and of the search that tuned it, and whether each used every row."""
    records = [(run.folder, bool(run.config["folds"]))]
    if search := run.config["recipe"].get("tuned_on"):
        if (folder := Path(search).expanduser()).is_dir():
            records.append((folder, False))
        else:
            say(f"{search} is gone, so patients whom only that search saw cannot be left out.")
    return records


def find_overlap(run: Run, scans: Scans, links: np.ndarray, unrelated_ids: bool) -> Overlap:
    """Patient ids that share a picture count as one, as they do in training."""
    given = scans.manifest["patient"]
    pairs = given.to_numpy()[links]
    smallest = connect((a, b) for a, b in pairs if a and b)
    patients = given.map(lambda name: smallest.get(name, name))
    records = _records(run)
    seen = np.logical_or.reduce([find_seen(scans, folder / SEEN) for folder, _ in records])
    known = [] if unrelated_ids else [key for each in records for key in patients_seen(*each)]
    met = (seen | given.map(patient_key).isin(known)) & (given != "")
    own_files = scans.manifest["path"].isin(read_table(run.folder / SPLIT)["path"])
    same_patient = patients.isin(patients[met]).to_numpy() & ~seen
    return Overlap(seen, same_patient, patients, bool(seen.any() or own_files.any()))
