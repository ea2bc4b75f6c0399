"""What follows training, for the network that cuts a strip out of each scan."""

from importlib.util import find_spec

import pytest

import amdkit
from amdkit.data.demo import write_demo
from amdkit.inference.exported import FORMATS

pytestmark = pytest.mark.slow
EXTRAS = {"openvino": "nncf", "litert": "ai_edge_litert"}
SMALL = {"image_size": 96, "folds": 1, "epochs": 4}


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    return write_demo(tmp_path_factory.mktemp("demo"), patients=60, scans=3)


@pytest.fixture(scope="module")
def run(scans, tmp_path_factory):
    run = amdkit.train(scans, tmp_path_factory.mktemp("runs") / "run", **SMALL)
    assert run.config["recipe"]["model"] == "retina-convnext"
    return run


@pytest.mark.parametrize("int8", [False, True], ids=["float", "int8"])
@pytest.mark.parametrize("kind", FORMATS)
def test_it_exports(run, kind, int8, tmp_path):
    if not find_spec(EXTRAS.get(kind, "onnx")):
        pytest.skip(f"needs the {kind} extra")
    check = amdkit.export(run, kind, tmp_path / "export", int8=int8).check
    if int8:
        size = sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file())
        assert size < 2 * run.config["training"]["parameters"]
    assert check.largest_change < (0.1 if int8 else 5e-5)


def test_folds_get_a_fast_copy_heatmaps_and_an_int8_export(scans, tmp_path):
    run = amdkit.train(scans, tmp_path / "run", **SMALL | {"folds": 2, "epochs": 2})
    assert (run.folder / "fast.onnx").exists()
    amdkit.explain(run, run.predictions[["path"]].head(2), tmp_path / "heat")
    assert len(list((tmp_path / "heat").rglob("*.png"))) == 2
    assert amdkit.export(run, "onnx", tmp_path / "m.onnx", int8=True).check.largest_change < 0.1


@pytest.mark.parametrize(
    ("backend", "precision"), [("jax", "float32"), ("tensorflow", "mixed_bfloat16")]
)
def test_it_learns_on_jax_and_in_bfloat16(scans, flags, python, tmp_path, backend, precision):
    words = "--data", scans, "--out", tmp_path / "run", *flags(SMALL | {"precision": precision})
    python("-m", "amdkit.train", *words, KERAS_BACKEND=backend)
    other = amdkit.open_run(tmp_path / "run")
    assert (other.config["backend"], other.config["precision"]) == (backend, precision)
    assert (other.folder / "fast.onnx").exists()
    assert other.history["loss"].iloc[-1] < 0.4  # Guessing scores 1.1.
