import keras
import numpy as np
import pytest
from scipy.ndimage import zoom

from amdkit.errors import UserError
from amdkit.heatmaps.features import find_members
from amdkit.heatmaps.gradcam import GradCam
from amdkit.heatmaps.graph import Graph
from amdkit.models.registry import NETWORKS, build_model

CLASSES = np.array([0, 1, 2, 1, 0])


def finished(coarse, size=32):
    coarse = np.maximum(coarse, 0)
    factor = size / coarse.shape[1]
    large = zoom(coarse, (1, factor, factor), order=1, mode="nearest", grid_mode=True)
    return large / np.maximum(large.max(axis=(1, 2), keepdims=True), 1e-30)


def output_of(model, layer, pixels):
    return np.asarray(keras.Model(model.input, model.get_layer(layer).output)(pixels * 1.0))


def test_with_a_pooled_head_it_is_the_class_activation_map(network, pixels):
    model = network("flat")
    kernel = model.get_layer("logits").get_weights()[0]
    expected = np.einsum("nhwc,cn->nhw", output_of(model, "last", pixels), kernel[:, CLASSES])
    heatmaps, _ = GradCam(model)(pixels, CLASSES)
    assert heatmaps.dtype == np.float32 and heatmaps.max() == 1
    np.testing.assert_allclose(heatmaps, finished(expected), atol=1e-4)


def gradient_and_features(model, layer, pixels):
    """Grad-CAM's two ingredients by the textbook route, as (n, rows, columns, channels)."""
    import tensorflow as tf

    probe = keras.Model(model.input, [model.get_layer(n).output for n in (layer, "logits")])
    with tf.GradientTape() as tape:
        features, logits = probe(pixels * 1.0)
        score = tf.gather(logits, CLASSES, batch_dims=1)
    found = np.array([tape.gradient(score, features), features])
    return found if found.ndim == 5 else found[:, :, -16:].reshape(2, len(pixels), 4, 4, -1)


@pytest.mark.parametrize(
    ("kind", "layer"),
    [("flat", "last"), ("gated", "se_scale"), ("shrunk", "last"), ("coarse", "last")],
)
def test_it_agrees_with_tf_keras_vis(network, pixels, keras_vis, kind, layer):
    from tf_keras_vis.gradcam import Gradcam
    from tf_keras_vis.utils.scores import CategoricalScore

    model = network(kind)
    expected = Gradcam(keras.Model(model.inputs, model.get_layer("logits").output))(
        CategoricalScore(CLASSES.tolist()),
        pixels.astype(np.float32),
        penultimate_layer=layer,
        seek_penultimate_conv_layer=False,
        expand_cam=False,
        normalize_cam=False,
    )
    assert np.any(expected)
    np.testing.assert_allclose(GradCam(model)(pixels, CLASSES)[0], finished(expected), atol=1e-3)


@pytest.mark.parametrize(
    ("kind", "layers"),
    [("pooled tokens", ["final"]), ("class token", ["norm1"]), ("parallel", ["last", "norm1"])],
)
def test_tokens_and_branches(network, pixels, on_tensorflow, kind, layers):
    model, total = network(kind), 0
    for layer in layers:
        gradient, features = gradient_and_features(model, layer, pixels)
        coarse = np.einsum("nhwc,nc->nhw", features, gradient.sum(axis=(1, 2))).clip(min=0)
        assert coarse.any()
        factor = 32 / coarse.shape[1]
        total += zoom(coarse, (1, factor, factor), order=1, mode="nearest", grid_mode=True)
    np.testing.assert_allclose(GradCam(model)(pixels, CLASSES)[0], finished(total), atol=1e-3)


@pytest.mark.parametrize(("size", "layer"), [(97, "layer4_1_out"), (96, "layer3_1_out")])
def test_small_pictures_use_an_earlier_stage(on_tensorflow, size, layer):
    graph = Graph(build_model("resnet18", 3, size))
    assert find_members(graph)[0].features == graph.outputs_named(layer)


def test_a_nested_backbone_gives_the_maps_of_its_flat_form(network, pixels):
    model = network("nested")
    backbone, hidden, logits, softmax = model.layers[1:]
    flat = keras.Model(backbone.input, softmax(logits(hidden.layers[0](backbone.output))))
    heatmaps, _ = GradCam(model)(pixels, CLASSES)
    assert heatmaps.any()
    np.testing.assert_allclose(heatmaps, GradCam(flat)(pixels, CLASSES)[0], atol=1e-5)


def test_an_ensemble_averages_its_members_maps_for_its_own_class(network, pixels):
    model = network("ensemble")
    folds = [model.get_layer(f"fold_{k}") for k in range(2)]
    for fold, bias in zip(folds, ([3, 0, 0], [0, 9, 0]), strict=True):
        fold.get_layer("logits").bias.assign(np.float32(bias))
    heatmaps, probabilities = GradCam(model)(pixels)
    np.testing.assert_allclose(probabilities, model(pixels * 1.0), atol=1e-5)
    assert (probabilities.argmax(axis=1) == 1).all()
    members = [GradCam(fold)(pixels, np.ones(5, int))[0] for fold in folds]
    assert np.any(members)
    np.testing.assert_allclose(heatmaps, finished(np.mean(members, axis=0)), atol=1e-4)


def test_a_map_does_not_depend_on_its_batch_and_compiles_once(network, pixels):
    model, traces = network("flat"), []
    counter = keras.layers.Lambda(lambda x: traces.append(x.shape) or x, lambda shape: shape)
    gradcam = GradCam(keras.Model(model.input, counter(model.output)), batch_size=2)
    heatmaps, probabilities = gradcam(pixels)
    np.testing.assert_allclose(gradcam(pixels[3:4])[0], heatmaps[3:4], atol=1e-5)
    np.testing.assert_allclose(gradcam(pixels, probabilities.argmax(axis=1))[0], heatmaps)
    assert [part.shape for part in gradcam(pixels[:0])] == [(0, 32, 32), (0, 3)]
    assert traces == [(2, 3)]


def test_certainty_keeps_the_map_and_no_evidence_gives_zeros(network, pixels):
    model = network("flat")
    gradcam, logits = GradCam(model), model.get_layer("logits")
    logits.kernel.assign(np.tile(np.float32([1, -1, 0]), (12, 1)))
    logits.bias.assign(np.float32([500, 0, 0]))
    heatmaps, probabilities = gradcam(pixels, CLASSES)
    assert (probabilities[:, 0] == 1).all()
    assert heatmaps.max(axis=(1, 2)).tolist() == [1, 0, 0, 0, 1]


def test_bad_requests_are_refused(network, pixels):
    model = network("flat")
    gradcam = GradCam(model)
    for classes in (CLASSES + 1, CLASSES - 1, CLASSES[:2]):
        with pytest.raises(UserError, match="from 0 to 2"):
            gradcam(pixels, classes)
    with pytest.raises(UserError, match=r"\(32, 32, 3\)"):
        gradcam(pixels[:, :16])
    with pytest.raises(UserError, match="'logits'"):
        GradCam(keras.Model(model.input, model.get_layer("last").output))


@pytest.mark.slow
def test_jax_gives_the_same_maps_without_tensorflow(
    network, pixels, on_tensorflow, on_jax_alone, tmp_path
):
    pytest.importorskip("jax")
    model = network("parallel")
    model.save(tmp_path / "model.keras")
    np.save(tmp_path / "pixels.npy", pixels)
    script = """
import sys, keras, numpy as np
from amdkit.heatmaps.methods import make_explainer
model = keras.saving.load_model(sys.argv[1] + "/model.keras")
np.save(sys.argv[1] + "/maps.npy", make_explainer(model)(np.load(sys.argv[1] + "/pixels.npy"))[0])
"""
    on_jax_alone(script, tmp_path)
    np.testing.assert_allclose(np.load(tmp_path / "maps.npy"), GradCam(model)(pixels)[0], atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("name", NETWORKS)
def test_every_registered_model(name):
    if name in ("darknet53", "swin"):
        pytest.importorskip("keras_hub")
    size = NETWORKS[name].min_size  # The hard case: the last stage may be a single cell.
    keras.utils.set_random_seed(0)
    model = build_model(name, 3, size)
    pixels = np.random.default_rng(0).integers(0, 256, (1, size, size, 3), np.uint8).repeat(3, 0)
    heatmaps, probabilities = GradCam(model, batch_size=3)(pixels, np.arange(3))
    np.testing.assert_allclose(probabilities, model(pixels * 1.0), atol=1e-4)
    assert heatmaps.shape == (3, size, size)
    assert heatmaps.min() >= 0 and heatmaps.max() == 1 and heatmaps.std(axis=(1, 2)).any()
