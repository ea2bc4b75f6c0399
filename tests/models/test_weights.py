"""Pretrained weights. The quick tests use files of their own; the slow ones compare with timm."""

import shutil
import socket

import keras
import numpy as np
import pytest
from huggingface_hub import constants
from safetensors.numpy import save_file

from amdkit.errors import UserError
from amdkit.models import applications, regnet, vit
from amdkit.models.blocks import IMAGENET_MEAN, IMAGENET_STD
from amdkit.models.pretrained import CHECKPOINT, download_checkpoint
from amdkit.models.registry import NETWORKS, build_model, load_weights

slow = pytest.mark.slow
APPLICATIONS = {
    "vgg16": "vgg16",
    "resnet50": "resnet",
    "resnet101": "resnet",
    "resnet50v2": "resnet_v2",
    "inceptionv3": "inception_v3",
    "densenet121": "densenet",
    "densenet201": "densenet",
    "efficientnetv2": "efficientnet_v2",
    "mobilenet": "mobilenet",
    "mobilenetv2": "mobilenet_v2",
    "convnexttiny": "convnext",
}


def assert_same_features(ours, theirs):
    assert np.abs(theirs[0] - theirs[1]).max() > 1e-3 * np.abs(theirs).max(), "pixels must matter"
    np.testing.assert_allclose(ours, theirs, atol=2e-4 * np.abs(theirs).max())


@pytest.fixture(scope="module")
def resnet18():
    return build_model("resnet18", 2, 32)


@pytest.fixture(scope="module")
def tensors(resnet18):
    """Random tensors, named and laid out as in timm's ResNet-18."""
    rng = np.random.default_rng(0)
    made = {"fc.weight": np.zeros((1000, 512), "float32"), "bn1.num_batches_tracked": np.zeros(1)}
    for layer in resnet18.layers:
        name = layer.name.replace("_", ".")
        if isinstance(layer, keras.layers.Conv2D):
            made[f"{name}.weight"] = rng.random(tuple(layer.kernel.shape)[::-1], "float32")
        elif isinstance(layer, keras.layers.BatchNormalization):
            for part in ("weight", "bias", "running_mean", "running_var"):
                made[f"{name}.{part}"] = rng.random(layer.gamma.shape, "float32")
    return made


@pytest.mark.parametrize("given", ["saved/model.safetensors", "saved"])
def test_a_checkpoint_loads_from_a_file_or_its_folder(resnet18, tensors, tmp_path, given):
    (tmp_path / "saved").mkdir()
    save_file(tensors, tmp_path / "saved" / CHECKPOINT)
    resnet18.get_layer("conv1").kernel.assign(np.zeros((7, 7, 3, 64)))
    assert load_weights("resnet18", resnet18, str(tmp_path / given)) == given.split("/")[-1]
    kernel = resnet18.get_layer("conv1").get_weights()[0]
    assert kernel[1, 2, 0, 5] == tensors["conv1.weight"][5, 0, 1, 2]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"layer1.2.conv1.weight": np.zeros((64, 64, 3, 3))}, "also has layer1_2_conv1_weight"),
        ({"conv1.weight": np.zeros((64, 3, 3, 3))}, "conv1_weight has shape"),
        ({"bn1.bias": None}, "has no 'bn1_bias'"),
    ],
)
def test_another_networks_checkpoint_is_refused(resnet18, tensors, tmp_path, change, cause):
    save_file({k: v for k, v in (tensors | change).items() if v is not None}, tmp_path / CHECKPOINT)
    with pytest.raises(UserError, match=f"another network: .*{cause}"):
        load_weights("resnet18", resnet18, str(tmp_path))


@pytest.mark.parametrize(
    ("name", "weights", "message"),
    [
        ("resnet18", "missing.safetensors", "There is no missing.safetensors"),
        ("resnet18", "page.h5", "not a readable safetensors file"),
        ("resnet18", ".", "has no checkpoint of timm/resnet18"),
        ("mobilenet", "page.h5", "does not hold weights for MobileNet"),
        ("rvm-gsm", "page.h5", "two checkpoints"),
        ("turkernext", "imagenet", "--weights none"),
    ],
)
def test_unusable_weights_are_explained(resnet18, tmp_path, monkeypatch, name, weights, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "page.h5").write_text("<html>Sign in</html>")
    with pytest.raises(UserError, match=message):
        load_weights(name, resnet18, weights)


@pytest.mark.parametrize("name", ["resnet18", "mobilenet", "rvm-gsm", "turkernext"])
@pytest.mark.parametrize("given", ["run", "run/model.keras", "run/checkpoint.npz", "best.keras"])
def test_an_earlier_runs_weights_are_refused_as_a_leak(resnet18, tmp_path, name, given):
    (tmp_path / "run").mkdir()
    for file in ("run/model.keras", "run/checkpoint.npz", "best.keras"):
        (tmp_path / file).touch()
    with pytest.raises(UserError, match="trained on this run's test patients"):
        load_weights(name, resnet18, str(tmp_path / given))


@pytest.fixture
def silent_server(tmp_path, monkeypatch):
    """Takes the place of both download hosts, and never answers. Yields its socket."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"http://127.0.0.1:{server.getsockname()[1]}"
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 0.05)
        monkeypatch.setattr(applications, "SILENT_SECONDS", 0.05)
        monkeypatch.setattr(
            keras.applications,
            "MobileNet",
            lambda **options: keras.utils.get_file(origin=f"{url}/a.h5", cache_dir=tmp_path),
        )
        yield server


@pytest.mark.parametrize("name", ["resnet18", "resnet50-timm", "vit", "rvm-gsm", "mobilenet"])
def test_a_failed_download_is_an_error_after_one_try(resnet18, silent_server, name, capsys):
    with pytest.raises(UserError, match="Could not download.*--weights PATH.*--weights none"):
        load_weights(name, resnet18, "imagenet")
    assert capsys.readouterr().out == ""
    silent_server.setblocking(False)
    silent_server.accept()[0].close()
    with pytest.raises(BlockingIOError):
        silent_server.accept()


def lively(application, pixels):
    """A backbone with random weights, and statistics that keep its signal from dying away."""
    backbone = application(include_top=False, weights=None, input_shape=pixels.shape[1:])
    for layer in backbone.layers:
        if isinstance(layer, keras.layers.BatchNormalization):
            layer.momentum = 0.0
    backbone(pixels, training=True)
    return backbone


@pytest.mark.parametrize(
    "name", [n if n == "mobilenet" else pytest.param(n, marks=slow) for n in APPLICATIONS]
)
def test_applications_scale_their_input_as_keras_does(name, tmp_path, scans, output_of):
    # On Inception's tiny maps, the statistics of four pictures would magnify rounding errors.
    size = 224 if name == "inceptionv3" else 80
    pixels = scans(size, count=4)
    prepared = getattr(keras.applications, APPLICATIONS[name]).preprocess_input(pixels.copy())
    backbone = lively(getattr(keras.applications, NETWORKS[name].options["application"]), prepared)
    backbone.save_weights(tmp_path / "notop.weights.h5")
    model = build_model(name, 3, size)
    assert load_weights(name, model, str(tmp_path / "notop.weights.h5")) == "notop.weights.h5"
    expected = np.mean(backbone(prepared), axis=(1, 2))
    assert_same_features(output_of(model, "pool", pixels), expected)


@slow
def test_efficientnet_standardises_however_it_got_its_weights(monkeypatch, scans, output_of):
    mean, deviation = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    model, pixels = build_model("efficientnetb0", 3, 32), scans(32)
    expected = (pixels / 255 - mean) / deviation
    np.testing.assert_allclose(output_of(model, "normalization-1", pixels), expected, atol=1e-5)

    published = keras.applications.EfficientNetB0(include_top=False, weights=None)
    published.layers[2].set_weights([mean, deviation, np.array(0)])  # As in Keras's files.
    monkeypatch.setattr(keras.applications, "EfficientNetB0", lambda **options: published)
    assert load_weights("efficientnetb0", model, "imagenet") == "keras.applications.EfficientNetB0"
    np.testing.assert_allclose(output_of(model, "normalization-1", pixels), expected, atol=1e-5)
    np.testing.assert_array_equal(*(m.get_layer("top_conv").kernel for m in (model, published)))


@slow
@pytest.mark.parametrize(
    ("name", "checkpoint", "size"),
    [
        ("resnet18", "resnet18.a1_in1k", 224),
        ("resnet18", "resnet18.a1_in1k", 75),
        ("resnet50-timm", "resnet50.a1_in1k", 224),
        ("regnet", "regnety_032.ra_in1k", 224),
        ("vit", "vit_tiny_patch16_224.augreg_in21k_ft_in1k", 224),
        ("vit", "vit_tiny_patch16_224.augreg_in21k_ft_in1k", 96),
        ("vit", "vit_tiny_patch16_224.augreg_in21k_ft_in1k", 256),
    ],
)
def test_imagenet_features_match_timm(name, checkpoint, size, scans, output_of, timm_features):
    expected = timm_features(checkpoint, scans(size))
    model = build_model(name, 3, size)
    assert load_weights(name, model, "imagenet") == f"timm/{checkpoint}"
    assert_same_features(output_of(model, "pool", scans(size)), expected)


@slow
def test_retina_convnext_matches_timms_first_three_stages(scans, output_of, timm_features):
    model = build_model("retina-convnext", 3, 224)
    assert load_weights("retina-convnext", model, "imagenet") == "timm/convnext_atto.d2_in1k"
    strips = np.asarray(keras.Model(model.input, model.get_layer("stem_0").input)(scans(224)))
    as_pixels = 255 * (strips * np.float32(IMAGENET_STD) + np.float32(IMAGENET_MEAN))
    expected = timm_features("convnext_atto.d2_in1k", as_pixels)
    assert_same_features(output_of(model, "strongest", scans(224)), expected)


@slow
def test_rvm_gsm_takes_both_checkpoints_from_a_folder(tmp_path):
    for repository in (regnet.REPOSITORY, vit.REPOSITORY):
        (tmp_path / repository).mkdir(parents=True)
        shutil.copy(download_checkpoint(repository), tmp_path / repository)
    model = build_model("rvm-gsm", 3, 96)
    assert load_weights("rvm-gsm", model, str(tmp_path / "timm")) == "timm"
    for name in ("regnet", "vit"):
        alone = build_model(name, 3, 96)
        load_weights(name, alone, "imagenet")
        for layer in alone.layers:
            if layer.weights and layer.name not in ("logits", "vit_patch_embed_proj"):
                np.testing.assert_equal(
                    model.get_layer(layer.name).get_weights(), layer.get_weights()
                )


@slow
def test_swin_matches_timm(scans, output_of, timm_features):
    pytest.importorskip("keras_hub")
    model = build_model("swin", 3, 224)
    load_weights("swin", model, "imagenet")
    expected = timm_features("swin_tiny_patch4_window7_224.ms_in1k", scans(224))
    assert_same_features(output_of(model, "pool", scans(224)), expected)


@slow
def test_darknet53_matches_timm_on_a_folder_of_weights(tmp_path, scans, output_of, timm_features):
    pytest.importorskip("keras_hub")
    expected = timm_features("darknet53.c2ns_in1k", scans(96, 4), tmp_path / "darknet")
    model = build_model("darknet53", 3, 96)
    assert load_weights("darknet53", model, str(tmp_path / "darknet")) == "darknet"
    assert_same_features(output_of(model, "pool", scans(96, 4)), expected)
