"""A model's predictions for decoded scans, with its threshold and its two warnings."""

import numpy as np
import pandas as pd

from amdkit.backend import load_keras
from amdkit.data.scans import Scans
from amdkit.errors import import_extra
from amdkit.evaluation.familiarity import load_familiarity
from amdkit.evaluation.predictions import Threshold, confidence, make_predictions
from amdkit.inference.exported import Export
from amdkit.inference.fast_copy import open_fast_copy
from amdkit.runs import FAMILIARITY, Run
from amdkit.words import count


def _scores(run: Run | Export, scans: Scans, rows: np.ndarray) -> np.ndarray:
    if isinstance(run, Export):
        return run.runner(scans.pixels, rows)
    if run.is_fusion:
        load_keras()
        pipeline = import_extra("amdkit.fusion.pipeline", "fusion", "A gradcam-fusion run")
        return pipeline.fusion_scores(run, scans.pixels, rows)
    if fast := open_fast_copy(run):
        return fast(scans.pixels, rows)
    return keras_scores(run, scans, rows)


def keras_scores(run: Run, scans: Scans, rows: np.ndarray) -> np.ndarray:
    load_keras()
    from amdkit.inference.scoring import Predictor

    return Predictor(run.model)(scans.pixels, rows)


def label_scores(run: Run | Export, manifest: pd.DataFrame, scores: np.ndarray) -> pd.DataFrame:
    stored = run.config["training"]["threshold"]
    threshold = stored and Threshold(stored["positive"], stored["value"])
    return make_predictions(manifest, scores, run.classes, threshold)


def predict_scans(run: Run | Export, scans: Scans, manifest: pd.DataFrame) -> pd.DataFrame:
    """Predictions for the rows of `manifest`, whose index is the row in `scans`."""
    rows = manifest.index.to_numpy()
    scores = _scores(run, scans, rows)
    table = label_scores(run, manifest, scores)
    if run.config["data"]["synthetic"]:
        table["synthetic"] = "yes"
    usual = load_familiarity(run.folder / FAMILIARITY) if isinstance(run, Run) else run.familiarity
    table["uncertain"] = confidence(table) < run.config["training"]["uncertain_below"]
    table["unfamiliar"] = usual.unfamiliar(scans.pixels, rows)
    return table


def note_on_unfamiliar(table: pd.DataFrame) -> str:
    """How many of these predictions are flagged, or "" if none is."""
    if not (flagged := table["unfamiliar"].sum()):
        return ""
    verb = "is" if flagged == 1 else "are"
    return f"{flagged:,} of {count(len(table), 'image')} {verb} unlike the training data."
