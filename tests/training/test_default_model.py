import numpy as np
import pytest
from safetensors.numpy import save_file

import amdkit
from amdkit.api.tune import _without_fixed
from amdkit.cli import main
from amdkit.data.demo import write_demo
from amdkit.training.default_model import recipe_for_scans
from amdkit.training.recipe import Recipe, make_recipe
from amdkit.training.study import prepare_study, read_training_data

SMALL = {"image_size": 48, "folds": 1}


def prepared(data):
    return prepare_study(read_training_data(data, Recipe(**SMALL)), Recipe(**SMALL))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_demo(tmp_path_factory.mktemp("demo"), patients=18, scans=1)


@pytest.fixture(scope="module")
def b_scans(folder):
    return prepared(folder)


@pytest.mark.parametrize(
    ("source", "settings", "earlier", "model"),
    [
        (None, {}, None, "retina-convnext"),
        ("quick", {"model": None, "weights": "imagenet"}, None, "retina-convnext"),
        (None, {"freeze": "none"}, None, "retina-convnext"),
        (None, {"model": "resnet18"}, None, "resnet18"),
        (None, {"weights": "weights/resnet18.a1_in1k"}, None, "resnet18"),
        (None, {"weights": "none"}, None, "resnet18"),
        (None, {"freeze": "layer2_1_out"}, None, "resnet18"),
        ("turkernext", {}, None, "turkernext"),
        (Recipe(), {}, None, "resnet18"),
        ("quick", {}, "resnet18", "resnet18"),
    ],
)
def test_b_scans_get_their_network_unless_one_is_settled(b_scans, source, settings, earlier, model):
    assert recipe_for_scans(source, settings, b_scans, earlier).model == model


@pytest.mark.parametrize(
    ("checkpoint", "tensor", "model"),
    [
        ("convnext_atto.d2_in1k", "stem.0.weight", "retina-convnext"),
        ("resnet18.a1_in1k", "conv1.weight", "resnet18"),
    ],
)
def test_offline_weights_get_the_network_they_are_of(b_scans, tmp_path, checkpoint, tensor, model):
    (file := tmp_path / checkpoint / "model.safetensors").parent.mkdir()
    save_file({tensor: np.zeros(1)}, file)
    for weights in (file, file.parent, str(tmp_path)):
        assert recipe_for_scans(None, {"weights": weights}, b_scans, None).model == model


@pytest.mark.parametrize(
    ("space", "model"),
    [
        (None, "retina-convnext"),
        ({"freeze": ["layer1_1_out", "none"]}, "resnet18"),
        ({"model": ["resnet18", "vit"]}, "resnet18"),
    ],
)
def test_a_search_starts_from_a_network_that_its_space_fits(folder, space, model, monkeypatch):
    def stop(network):
        raise InterruptedError(network.recipe.model)

    monkeypatch.setattr("amdkit.training.networks.Network.prepare", stop)
    with pytest.raises(InterruptedError, match=model):
        amdkit.tune(folder, folder.with_name("search"), space=space, **SMALL)


def test_a_search_does_not_trade_away_other_devices():
    for model, searched in (("retina-convnext", False), ("resnet18", True)):
        first = make_recipe(None, {"model": model}).resolved(100)
        assert ("augment" in _without_fixed(None, first, {})) == searched


def test_the_help_gives_its_defaults_too(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "500")
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    assert "weight update (default: 32) (retina-convnext: 16)" in capsys.readouterr().out


def test_other_pictures_get_no_step_that_is_meant_for_b_scans(study):
    assert recipe_for_scans(None, {}, prepared(study), None) == Recipe()


def test_a_networks_own_defaults_yield_to_a_recipe_and_to_flags():
    recipe = make_recipe("quick", {"model": "retina-convnext", "batch_size": 32})
    usual = make_recipe(None, {"model": "retina-convnext"})
    assert (recipe.batch_size, usual.batch_size) == (32, 16)
    assert [r.resolved(800).epochs for r in (recipe, usual)] == [6, 20]
    assert usual.resolved(64).epochs == 40  # A small dataset still gets its 160 steps.
    assert recipe.learning_rate == usual.learning_rate < 1e-3


def test_a_run_of_it_predicts_alike_with_keras_and_its_fast_copy(folder, tmp_path):
    settings = SMALL | {"model": "retina-convnext", "weights": "none", "epochs": 1}
    run = amdkit.train(folder, tmp_path / "run", **settings)
    assert (run.folder / "fast.onnx").exists()
    fast = run.predict(folder).set_index("path").loc[run.predictions["path"]]
    assert fast["p_wet"].tolist() == pytest.approx(run.predictions["p_wet"].tolist(), abs=5e-5)
