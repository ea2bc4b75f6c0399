import os
import subprocess
import sys
import time
import tomllib

import numpy as np
import pandas as pd
import pytest

import amdkit
from amdkit import UserError
from amdkit.api.tune import tune
from amdkit.data.packs import Pixels
from amdkit.training.recipe import Recipe
from amdkit.training.study import prepare_study, read_training_data

RATES = {"learning_rate": [0.03, 1e-6]}


@pytest.fixture(scope="module")
def fixed(tiny_network):
    return {"model": tiny_network("plain"), "image_size": 32, "epochs": 3, "batch_size": 8}


@pytest.fixture(scope="module")
def tuned(study, fixed, tmp_path_factory):
    """A search, and the rows whose pixels it read."""
    read, get = set(), Pixels.__getitem__
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Pixels, "__getitem__", lambda s, r: read.update(np.ravel(r)) or get(s, r))
        return tune(study, tmp_path_factory.mktemp("tuned") / "out", space=RATES, **fixed), read


def test_the_better_rate_wins_and_given_settings_are_kept(tuned, fixed):
    result, _ = tuned
    table = pd.read_csv(result.folder / "trials.csv").set_index("learning_rate")
    assert list(table["state"]) == ["complete"] * 2
    assert table["val_loss"][0.03] < table["val_loss"][1e-6]
    recipe = tomllib.loads(result.recipe.read_text())
    assert recipe.items() >= (fixed | {"learning_rate": 0.03, "folds": 1, "split_seed": 0}).items()
    assert "learning_rate 0.03" in repr(result) and "<table" in result._repr_html_()
    assert not (result.folder / "checkpoints").exists()


def test_the_recipe_trains_but_is_never_tested_on_the_searchs_patients(tuned, study, tmp_path):
    result, _ = tuned
    with pytest.raises(UserError, match="was tuned on the patients"):
        amdkit.train(study, tmp_path / "run", recipe=result.recipe, split_seed=1)
    run = amdkit.train(study, tmp_path / "run", recipe=result.recipe)
    split = pd.read_csv(result.folder / "split.csv")
    assert set(run.predictions["path"]) == set(split["path"][split["split"] == "test"])
    assert run.history["val_loss"].min() == pytest.approx(result.trials["val_loss"].min(), rel=1e-3)


def test_no_test_picture_is_read(tuned, study):
    result, read = tuned
    paths = pd.read_csv(study)["path"].map(lambda path: str(study.parent / path))
    split = pd.read_csv(result.folder / "split.csv")
    assert set(paths[sorted(read)]) == set(split["path"][split["split"] != "test"])
    assert (split["split"] == "test").sum() >= 9


def test_folds_rotate_whole_patients_and_leave_the_test_set_out(study):
    recipe = Recipe(image_size=32, folds=1)
    prepared = prepare_study(read_training_data(study, recipe), recipe)
    from amdkit.training.tuning import search_pairs

    table, pairs = prepared.table(), search_pairs(prepared, 3, 0)
    others = sorted(table.index[table["split"] != "test"])
    assert sorted(np.concatenate([held.rows for _, held in pairs])) == others
    for train, held in pairs:
        assert sorted([*train.rows, *held.rows]) == others
        assert not set(table["patient"][train.rows]) & set(table["patient"][held.rows])


def test_repeating_resumes_and_another_search_is_refused(tuned, study, fixed, tmp_path):
    result, _ = tuned
    pd.testing.assert_frame_equal(
        tune(study, result.folder, space=RATES, **fixed).trials, result.trials
    )
    with pytest.raises(UserError, match="epochs was 3 and is now 4"):
        tune(study, result.folder, space=RATES, **fixed | {"epochs": 4})
    fewer = pd.read_csv(result.folder / "split.csv").iloc[3:, :4]
    with pytest.raises(UserError, match="the data differs"):
        tune(fewer, tmp_path / "b", storage=result.folder / "study.log", space=RATES, **fixed)
    assert not (tmp_path / "b").exists()


def test_a_stopped_trial_carries_on_from_its_last_epoch(tuned, study, fixed, tmp_path, capsys):
    from amdkit.search.study import Trial

    def interrupt(trial, step, score):
        if step == 2:
            raise KeyboardInterrupt

    assert tune(study, tmp_path, space=RATES, max_time=0, **fixed).recipe is None
    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trial, "is_behind", interrupt)
        tune(study, tmp_path, space=RATES, **fixed)
    resumed = tune(study, tmp_path, space=RATES, trials=1, **fixed)
    assert "Resuming after epoch 1" in capsys.readouterr().err
    assert resumed.trials["val_loss"][0] == pytest.approx(tuned[0].trials["val_loss"][0], rel=1e-4)


def test_the_time_limit_also_stops_the_gan(study, fixed, tmp_path, monkeypatch):
    from amdkit.training import balancing

    def unfinished_gan(train, recipe, folder, deadline):
        assert deadline <= time.monotonic() + 3600
        raise balancing.GanOutOfTime

    monkeypatch.setattr(balancing, "_train", unfinished_gan)
    uneven = {"classes": ["dry=amd", "wet=amd", "normal"], "balance": "bdcgan"}
    result = tune(study, tmp_path, space=RATES, max_time="1h", **fixed, **uneven)
    assert list(result.trials["state"]) == ["stopped"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"space": {"learning_rat": [1]}}, "Did you mean 'learning_rate'"),
        ({"space": {"split_seed": [1, 2]}}, "split_seed cannot be searched"),
        ({"space": {"learning_rate": 0.1}}, "Give a list of values"),
        ({"space": {"weight_decay": {"low": 0, "high": 1, "log": True}}}, "above 0"),
        ({"space": {"optimizer": ["adam", "lion"]}}, "cannot be 'lion'"),
        ({"space": {"batch_size": [4, 8]}}, "Nothing is left to search"),
        ({"space": "absent.toml"}, "no file absent.toml"),
        ({"trials": 0}, "--trials takes"),
    ],
)
def test_mistakes_are_named_and_write_nothing(study, fixed, tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        tune(study, tmp_path / "out", **fixed, **options)
    assert not (tmp_path / "out").exists()


def test_a_folder_of_other_results_is_refused(study, tmp_path):
    (tmp_path / "trials.csv").write_text("mine")
    with pytest.raises(UserError, match="never overwrites"):
        tune(study, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["tensorflow", "jax"])
def test_two_commands_share_a_study_and_prune(study, fixed, flags, tmp_path, backend):
    (tmp_path / "space.toml").write_text("learning_rate = { low = 1e-6, high = 0.1, log = true }")
    options = {"data": study, "out": tmp_path / "out", "space": tmp_path / "space.toml"}
    command = [sys.executable, "-m", "amdkit", "tune", *flags(fixed | options | {"trials": 12})]
    variables = os.environ | {"KERAS_BACKEND": backend}
    logs = [tmp_path / "a.txt", tmp_path / "b.txt"]
    pair = []
    for log in logs:
        with log.open("w") as file:
            pair.append(subprocess.Popen(command, env=variables, stdout=file, stderr=file))
    assert [process.wait(600) for process in pair] == [0, 0]
    shares = [log.read_text().count(": learning_rate") for log in logs]
    assert sum(shares) == 12 and min(shares) > 0
    table = pd.read_csv(tmp_path / "out/trials.csv")
    assert list(table["trial"]) == list(range(1, 13))
    assert set(table["epochs_run"][table["state"] == "complete"]) == {3}
    assert table["epochs_run"][table["state"] == "pruned"].max() < 3


def test_the_searchs_patients_are_known_by_picture_or_by_id(tuned, study, write_study, tmp_path):
    def check(data, search=tuned[0].folder, **options):
        recipe = Recipe(image_size=32, tuned_on=str(search), **{"folds": 1} | options)
        prepare_study(read_training_data(data, recipe), recipe)

    split = pd.read_csv(tuned[0].folder / "split.csv")
    check(study)
    check(split.iloc[1:])
    check(write_study(tmp_path / "others", 15, 1, seed=1, prefix="q"), folds=3)
    with pytest.raises(UserError, match="was tuned on the patients"):
        check(split.assign(patient="new" + split["patient"]), folds=3)
    with pytest.raises(UserError, match="other people with the same ids"):
        check(write_study(tmp_path / "later", 15, 1, seed=2), folds=3)
    with pytest.raises(UserError, match="--tuned-on"):
        check(study, tmp_path)
