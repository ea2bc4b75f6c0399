"""What the released code wrote, under the present code. No weights are kept, so it runs afresh."""

import json
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import amdkit
from amdkit.backend import choose_backend

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
FORMAT_1 = "ae60ca0"
SCORES = ["p_dry", "p_normal", "p_wet"]
RUNS = ["single", "folds", "fusion"]
MODELS = [*RUNS, "single/model-24bit.keras", "export.onnx"]
PREAMBLE = """
import json, os, sys, amdkit
assert amdkit.__file__.startswith(os.environ["PYTHONPATH"]), amdkit.__file__
data, given = sys.argv[1], json.loads(sys.argv[2])
"""
TRAIN_AND_PREDICT = """
for out, settings in given["runs"].items():
    amdkit.train(data, out, **settings)
amdkit.export("single", "onnx", "export.onnx")
for model in given["models"]:
    amdkit.predict(model, data, f"{model}.csv")
"""
COPY_AFTER_AN_EPOCH = """
import shutil
from amdkit.backend import load_keras
load_keras()
import amdkit.training.callbacks as callbacks
write = callbacks.write_table
def write_and_copy(history, path):  # The last thing in an epoch.
    write(history, path)
    if len(history) == 1:
        shutil.copytree("whole", "unfinished")
callbacks.write_table = write_and_copy
amdkit.train(data, "whole", **given)
"""


@pytest.fixture(scope="module")
def as_released(python, study, tmp_path_factory):
    """Runs a script on the released code, and returns the new folder that it ran in."""
    source = tmp_path_factory.mktemp("source")
    archive = ["git", "archive", "--output", source / "amdkit.zip", FORMAT_1, "amdkit"]
    if not shutil.which("git") or subprocess.run(archive, cwd=ROOT).returncode:
        pytest.skip(f"needs git, and a clone whose history has the commit {FORMAT_1}")
    shutil.unpack_archive(source / "amdkit.zip", source)

    def run(script, **given):
        folder = tmp_path_factory.mktemp("released")
        python(
            *("-c", PREAMBLE + script, study, json.dumps(given)),
            cwd=folder,
            PYTHONPATH=str(source),
            AMDKIT_CACHE=str(source / "cache"),
            KERAS_BACKEND=choose_backend(),
        )
        return folder

    return run


@pytest.fixture(scope="module")
def released(as_released, quick, quick_fusion):
    """A folder with runs, an export, and each one's predictions for `study` as MODEL.csv."""
    runs = {
        "single": quick | {"epochs": 3, "compress": True},
        "folds": quick | {"epochs": 2, "folds": 2},
        "fusion": quick_fusion | {"epochs": 2, "folds": 1, "search_trials": 1},
    }
    return as_released(TRAIN_AND_PREDICT, runs=runs, models=MODELS)


@pytest.mark.parametrize("name", MODELS)
def test_a_model_predicts_as_it_did(released, study, name):
    then, now = pd.read_csv(released / f"{name}.csv"), amdkit.predict(released / name, study)
    np.testing.assert_allclose(now[SCORES], then[SCORES], atol=1e-5)
    for column in ("path", "predicted", "uncertain", "unfamiliar"):
        assert list(now[column]) == list(then[column])


@pytest.mark.parametrize("name", RUNS)
def test_a_run_opens_and_its_report_is_drawn_again(released, name, tmp_path):
    run = amdkit.open_run(released / name)
    assert run.config["format_version"] == 1 and len(run.history) > 1
    assert str(run.report) in repr(run)
    again = amdkit.evaluate(run, out=tmp_path / "again")
    for unit in ("image", "patient"):
        assert again.metrics[unit]["confusion_matrix"] == run.metrics[unit]["confusion_matrix"]


def test_a_run_still_knows_the_scans_that_it_learned_from(released, study, tmp_path):
    run = amdkit.open_run(released / "single")
    tested = amdkit.evaluate(run, study, out=tmp_path / "test", unrelated_ids=True)
    assert set(tested.predictions["path"]) == set(run.predictions["path"])


@pytest.mark.parametrize("name", RUNS)
def test_a_run_explains(released, name, tmp_path):
    """Heatmaps come from model.keras, where predictions may come from its ONNX copy."""
    then = pd.read_csv(released / f"{name}.csv").iloc[::10]
    table = amdkit.explain(released / name, then[["path"]], tmp_path / "maps").table
    np.testing.assert_allclose(table[SCORES], then[SCORES], atol=1e-4)
    assert table["peak_x"].notna().any()
    assert {Image.open(tmp_path / "maps" / file).size for file in table["heatmap"]} == {(48, 40)}


def test_an_unfinished_run_goes_on_as_it_would_have(as_released, study, tmp_path, capsys):
    """With the released default network, which a resumed run builds from the present code."""
    settings = {"weights": "none", "image_size": 32, "epochs": 2, "augment": "flip", "folds": 1}
    folder = as_released(COPY_AFTER_AN_EPOCH, **settings)
    whole = amdkit.open_run(folder / "whole")
    run = amdkit.train(study, tmp_path / "run", resume=folder / "unfinished")
    assert "Resuming after epoch 1" in capsys.readouterr().err
    assert run.config["training"]["finished"]
    assert run.config["recipe"].items() >= whole.config["recipe"].items()
    columns = ["epoch", "loss", "val_loss", "learning_rate"]
    np.testing.assert_allclose(run.history[columns], whole.history[columns], rtol=0.02)
    np.testing.assert_allclose(run.predictions[SCORES], whole.predictions[SCORES], atol=0.02)
