import errno
import time
from dataclasses import replace

import keras
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from sklearn.utils.class_weight import compute_class_weight

from amdkit import UserError
from amdkit.hosts import Hosts
from amdkit.training import fit as fit_module
from amdkit.training.batches import Batches, Examples
from amdkit.training.fit import Fit
from amdkit.training.networks import Network
from amdkit.training.recipe import make_recipe
from amdkit.training.strategy import choose_strategy


def examples(count, seed, shuffled=False):
    random = np.random.default_rng(seed)
    labels = np.arange(count) % 3
    pixels = random.normal(60 * (labels[:, None, None, None] + 1), 25, (count, 16, 16, 3))
    labels = (labels + 1) % 3 if shuffled else labels
    return Examples(pixels.clip(0, 255).astype("uint8"), np.arange(count), labels, 3)


TRAIN, VALIDATION = examples(47, 0), examples(13, 1)


@pytest.fixture
def fit(tmp_path, quick):
    def run(folder="run", validation=VALIDATION, callbacks=(), deadline=np.inf, **settings):
        recipe = make_recipe(None, quick | {"image_size": 16} | settings).resolved(len(TRAIN))
        network = Network(recipe, 3)
        network.prepare()
        strategy = choose_strategy("cpu", Hosts())
        where = tmp_path / folder
        return Fit(network, TRAIN, validation, strategy, where, deadline, 0, callbacks).run()

    return run


def after_epoch(number, action):
    def on_epoch_begin(epoch, logs):
        if epoch == number:
            action(callback.model)

    callback = keras.callbacks.LambdaCallback(on_epoch_begin=on_epoch_begin)
    return callback


def interrupt(model):
    raise KeyboardInterrupt


def scores(model):
    return keras.ops.convert_to_numpy(model(VALIDATION.pixels.astype("float32")))


def saved(folder):
    return keras.saving.load_model(folder / "model.keras")


def test_it_learns_and_saves_the_best_epoch_with_true_batchnorm_statistics(fit, tmp_path):
    fitted = fit()
    history, model = pd.read_csv(tmp_path / "run/history.csv"), saved(tmp_path / "run")
    assert fitted.state.best_epoch == history["val_loss"].idxmin() + 1
    assert (scores(model).argmax(axis=1) == VALIDATION.labels).all()
    loss = log_loss(VALIDATION.labels, scores(model))
    assert loss == pytest.approx(history["val_loss"].min(), abs=1e-4)

    # After 36 steps, Keras's own momentum would leave 70% of the starting variance of 1.
    (norm,) = (x for x in model.layers if isinstance(x, keras.layers.BatchNormalization))
    entering = keras.Model(model.input, norm.input)(TRAIN.pixels.astype("float32"))
    variance = keras.ops.convert_to_numpy(entering).var(axis=(0, 1, 2))
    np.testing.assert_allclose(norm.get_weights()[3], variance, rtol=0.35, atol=0.003)


def test_a_stalled_run_cuts_its_rate_then_stops_even_across_a_resume(fit, tiny_network):
    settings = {
        "model": tiny_network("plain"),
        "validation": examples(13, 1, shuffled=True),
        "learning_rate": 0.01,
        "epochs": 20,
        "schedule": "constant",
        "warmup_epochs": 0,
        "plateau_patience": 2,
        "patience": 5,
    }
    with pytest.raises(KeyboardInterrupt):
        fit(callbacks=[after_epoch(2, interrupt)], **settings)
    state = fit(**settings).state
    assert state.best_epoch == 1 and state.finished
    rates = [epoch["learning_rate"] for epoch in state.history]
    assert rates == pytest.approx([0.01, 0.01, 0.01, 0.005, 0.005, 0.0025])


def test_the_best_epoch_is_sought_afresh_once_training_has_settled(fit, tiny_network):
    # These validation labels are wrong, so each epoch scores worse than the last.
    settings = {"model": tiny_network("plain"), "validation": examples(13, 1, shuffled=True)}
    settings |= {"learning_rate": 0.01, "epochs": 8, "patience": 0, "settle": 0.5}
    with pytest.raises(KeyboardInterrupt):
        fit(callbacks=[after_epoch(2, interrupt)], **settings)
    state = fit(**settings).state
    assert (state.best_epoch, len(state.history)) == (5, 8)


def test_a_resumed_run_ends_exactly_as_an_unbroken_one(fit):
    settings = {"augment": ["flip", "rotate", "intensity"], "epochs": 4}
    whole = fit("whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        fit("broken", callbacks=[after_epoch(2, interrupt)], **settings)
    resumed = fit("broken", **settings)
    first, second = (
        pd.DataFrame(f.state.history).drop(columns="seconds") for f in (whole, resumed)
    )
    pd.testing.assert_frame_equal(first, second, check_exact=True)
    np.testing.assert_array_equal(scores(whole.model), scores(resumed.model))


def test_accumulated_gradients_give_the_large_batch(fit, tiny_network, monkeypatch, capsys):
    settings = {"model": tiny_network("plain"), "batch_size": 16, "epochs": 2, "optimizer": "sgd"}
    whole = fit("whole", **settings)
    monkeypatch.setattr(fit_module, "images_that_fit", lambda model: 5)
    parts = fit("parts", **settings)
    assert "accumulated over 4 steps of 4 images" in capsys.readouterr().err
    np.testing.assert_allclose(scores(parts.model), scores(whole.model), atol=1e-5)


def test_a_run_resumes_with_another_precision_and_less_memory(fit, tiny_network, monkeypatch):
    """As when Colab gives a T4 one day and no GPU the next."""
    settings = {"model": tiny_network("plain"), "batch_size": 16, "epochs": 3}
    whole = fit("whole", **settings)
    with monkeypatch.context() as t4, pytest.raises(KeyboardInterrupt):
        on_t4 = replace(choose_strategy("cpu", Hosts()), devices=["T4"], compute_capability=7.5)
        t4.setitem(globals(), "choose_strategy", lambda *_: replace(on_t4, adam=None))
        fit(callbacks=[after_epoch(1, interrupt)], **settings)
    monkeypatch.setattr(fit_module, "images_that_fit", lambda model: 8)
    resumed = fit(**settings)
    assert resumed.plan.parts == 2
    np.testing.assert_allclose(scores(resumed.model), scores(whole.model), atol=5e-3)


def test_running_out_of_memory_late_carries_on_in_parts(fit, tiny_network):
    failures = [RuntimeError("RESOURCE_EXHAUSTED")]

    def exhaust(model):
        if failures:
            raise failures.pop()

    settings = {"model": tiny_network("plain"), "batch_size": 16, "epochs": 2}
    whole, parts = fit("whole", **settings), fit(callbacks=[after_epoch(1, exhaust)], **settings)
    assert parts.plan.parts == 2 and len(parts.state.history) == 2
    np.testing.assert_allclose(scores(parts.model), scores(whole.model), atol=1e-5)
    with pytest.raises(UserError, match="layers have changed"):
        fit(**settings | {"model": tiny_network("memoriser")})


def test_too_little_memory_is_a_message(fit, monkeypatch):
    monkeypatch.setattr(fit_module, "images_that_fit", lambda model: 0)
    with pytest.raises(UserError, match="too little free memory"):
        fit()


def test_a_nan_loss_keeps_the_best_model(fit, tmp_path):
    def poison(model):
        kernel = model.trainable_variables[0]
        kernel.assign(np.full(kernel.shape, np.nan, "float32"))

    fitted = fit(callbacks=[after_epoch(2, poison)])
    assert len(fitted.state.history) == 3 and fitted.state.best_epoch in (1, 2)
    assert np.isfinite(scores(fitted.model)).all()
    np.testing.assert_array_equal(scores(saved(tmp_path / "run")), scores(fitted.model))
    with pytest.raises(UserError, match="NaN in the first epoch"):
        fit("never", callbacks=[after_epoch(0, poison)])
    assert not (tmp_path / "never/model.keras").exists()


def test_a_full_disk_leaves_the_best_model_whole(fit, tmp_path, monkeypatch):
    kept = []

    def half_a_file(model, path):
        path.write_bytes(b"PK")
        raise OSError(errno.ENOSPC, "No space left on device")

    def fill_disk(model):
        kept.append((tmp_path / "run/model.keras").read_bytes())
        monkeypatch.setattr(keras.Model, "save", half_a_file)

    with pytest.raises(OSError, match="No space"):
        fit(callbacks=[after_epoch(1, fill_disk)])
    assert [(tmp_path / "run/model.keras").read_bytes()] == kept
    assert not list((tmp_path / "run").glob(".*"))


def test_a_deadline_leaves_a_model_and_an_unfinished_run(fit):
    fitted = fit(deadline=time.monotonic(), epochs=50)
    assert not fitted.state.finished and fitted.state.best_epoch == 1


@pytest.mark.parametrize("precision", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_learns_and_saves_float32(fit, tmp_path, precision):
    fit(precision=precision)
    model = saved(tmp_path / "run")
    assert {layer.dtype_policy.name for layer in model.layers} == {"float32"}
    assert (scores(model).argmax(axis=1) == VALIDATION.labels).mean() > 0.9
    assert keras.config.dtype_policy().name == "float32"


def test_frozen_layers_keep_their_weights(fit, quick):
    start = Network(make_recipe(None, quick | {"image_size": 16}), 3).build()
    end = fit(freeze=4, epochs=1).model
    same = [
        np.array_equal(a, b) for a, b in zip(start.get_weights(), end.get_weights(), strict=True)
    ]
    assert same == [True] * 6 + [False] * 4


def test_an_epoch_has_every_image_and_scikit_learns_class_weights(quick):
    labels = np.repeat([0, 1, 2], [30, 12, 5])
    pixels = np.broadcast_to(np.arange(47, dtype="uint8")[:, None, None, None], (47, 16, 16, 3))
    recipe = make_recipe(None, quick | {"augment": "none"}).resolved(47)
    batches = Batches(Examples(pixels, np.arange(47), labels, 3), recipe, 8, 6, range(2))
    images, one_hot, weights = map(
        np.concatenate, zip(*(batches[i] for i in range(12)), strict=True)
    )
    first, second = images[:, 0, 0, 0].reshape(2, 48)
    assert set(first) == set(second) == set(range(47)) and (first != second).any()
    np.testing.assert_array_equal(one_hot.argmax(axis=1), labels[images[:, 0, 0, 0]])
    expected = compute_class_weight("balanced", classes=np.arange(3), y=labels)
    np.testing.assert_allclose(weights, one_hot @ expected, rtol=1e-6)
