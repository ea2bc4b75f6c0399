"""What every network must do. Registering a network enrols it here."""

from importlib.util import find_spec

import keras
import numpy as np
import pytest

from amdkit.heatmaps.gradcam import GradCam
from amdkit.kernels import accelerate
from amdkit.models.registry import NETWORKS, RETINA_MODEL, build_model

PAPERS = ("amd-convmixer", "turkernext", "self-attentionnext", "rvm-gsm")
QUICK = ("amd-convmixer-no-cm",)


@pytest.fixture(autouse=True)
def memory_returned():
    yield
    keras.backend.clear_session()


def enrolled(names):
    return [name if name in QUICK else pytest.param(name, marks=pytest.mark.slow) for name in names]


def build_smallest(name, classes):
    if NETWORKS[name].extra:
        pytest.importorskip("keras_hub")
    return build_model(name, classes, NETWORKS[name].min_size)


def trainer(model, optimizer):
    twin = accelerate(model)
    compiled = keras.Model(twin.input, twin.output)
    jit = keras.backend.backend() == "jax"
    compiled.compile(optimizer, "sparse_categorical_crossentropy", jit_compile=jit)
    return compiled


@pytest.mark.parametrize("name", enrolled(NETWORKS))
def test_builds_trains_saves_and_explains(name, scans, tmp_path):
    model = build_smallest(name, classes=5)
    pixels = scans(NETWORKS[name].min_size, count=4)
    assert model.output.shape == (None, 5)
    assert [layer.name for layer in model.layers[-2:]] == ["logits", "probabilities"]
    assert name == "swin" or not any(isinstance(layer, keras.Model) for layer in model.layers)

    first, last = model.trainable_weights[0], model.trainable_weights[-1]
    before = first.numpy(), last.numpy()
    # Adam would triple the memory. Unclipped, deep networks diverge on four tiny pictures.
    compiled = trainer(model, keras.optimizers.SGD(1e-3, clipnorm=1))
    assert np.isfinite(compiled.train_on_batch(pixels, np.arange(4)))
    assert (first.numpy() != before[0]).any() and (last.numpy() != before[1]).any()

    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras", safe_mode=True)
    (tmp_path / "model.keras").unlink()
    assert "amdkit" not in loaded.to_json()
    np.testing.assert_equal(loaded.get_weights(), model.get_weights())
    expected = np.asarray(model(pixels))
    np.testing.assert_allclose(expected.sum(axis=1), 1, atol=1e-5)

    heatmaps, probabilities = GradCam(loaded, batch_size=4)(pixels)
    np.testing.assert_allclose(probabilities, expected, atol=1e-4)
    assert heatmaps.shape == pixels.shape[:3]
    assert heatmaps.min() >= 0 and heatmaps.max() <= 1


@pytest.mark.parametrize("name", enrolled(NETWORKS))
def test_builds_alike_each_time_and_under_mixed_precision(name, outline):
    plain, mixed = outline(name), outline(name, "mixed_bfloat16")
    assert [layer.name for layer in mixed.layers] == [layer.name for layer in plain.layers]
    assert [w.shape for w in mixed.weights] == [w.shape for w in plain.weights]
    start = mixed.layers.index(mixed.get_layer("stem_0")) if name == RETINA_MODEL else 1
    assert {layer.compute_dtype for layer in mixed.layers[1:start]} <= {"float32"}
    assert {layer.compute_dtype for layer in mixed.layers[start:-2]} == {"bfloat16"}
    assert mixed.get_layer("logits").output.dtype == mixed.output.dtype == "float32"


@pytest.mark.slow
@pytest.mark.parametrize("name", PAPERS)
def test_the_papers_networks_overfit_a_small_batch(name, scans):
    model = build_smallest(name, classes=3)
    pixels, labels = scans(NETWORKS[name].min_size, count=6), np.arange(6) % 3
    compiled = trainer(model, keras.optimizers.Adam(3e-4))
    for _ in range(60):
        compiled.reset_metrics()
        if (loss := compiled.train_on_batch(pixels, labels)) < 0.1:
            break
    assert loss < 0.1


@pytest.mark.slow
def test_saved_networks_open_on_the_other_backend_without_amdkit(scans, python, tmp_path):
    other = "jax" if keras.backend.backend() == "tensorflow" else "tensorflow"
    if not find_spec(other):
        pytest.skip(f"needs {other}")
    names = [
        *PAPERS,
        "vit",
        "shufflenet",
        "vgg16",
        "efficientnetb0",
        "convnexttiny",
        "retina-convnext",
    ]
    pixels = scans(32)
    np.save(tmp_path / "pixels.npy", pixels)
    expected = {}
    for name in names:
        model = build_model(name, 3, 32)
        model.save(tmp_path / f"{name}.keras")
        expected[name] = np.asarray(model(pixels))
    code = (
        "import sys; sys.modules['amdkit'] = None; import keras, numpy as np\n"
        "for name in sys.argv[1:]:\n"
        "    np.save(name, keras.saving.load_model(name + '.keras')(np.load('pixels.npy')))"
    )
    python("-c", code, *names, cwd=tmp_path, KERAS_BACKEND=other)
    for name in names:
        np.testing.assert_allclose(np.load(tmp_path / f"{name}.npy"), expected[name], atol=1e-4)
