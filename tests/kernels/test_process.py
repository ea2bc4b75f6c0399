import platform
import sys
from types import SimpleNamespace

import pytest

from amdkit.kernels import process, tune_process

SETTINGS = {"TF_NUM_INTEROP_THREADS": "1", "TF_ENABLE_ONEDNN_OPTS": "1"}


@pytest.fixture
def environment(monkeypatch, tmp_path):
    """That of a new x86 process with no accelerator."""
    monkeypatch.setattr(process, "os", SimpleNamespace(environ={}))
    monkeypatch.setattr(platform, "machine", lambda: "x86_64")
    monkeypatch.setattr(process, "DEVICE_FOLDER", tmp_path)
    monkeypatch.delitem(sys.modules, "keras", raising=False)
    return process.os.environ


def test_a_cpu_is_tuned(environment):
    tune_process("tensorflow")
    assert environment == SETTINGS


def test_the_users_settings_win(environment):
    environment.update(chosen := dict.fromkeys(SETTINGS, "0"))
    tune_process("tensorflow")
    assert environment == chosen


def test_a_machine_with_a_gpu_is_left_alone(environment, tmp_path):
    (tmp_path / "nvidia0").touch()
    tune_process("tensorflow")
    assert environment == {}


@pytest.mark.slow
def test_jax_needs_no_tensorflow(on_jax_alone):
    pytest.importorskip("jax")
    script = """
import keras, numpy as np
from amdkit.kernels import accelerate
conv = keras.layers.DepthwiseConv2D(2, activation="gelu", depthwise_initializer="ones")
twin = accelerate(keras.Sequential([keras.Input((3, 3, 2)), conv]))
twin.compile("sgd", "mse")
twin.train_on_batch(np.ones((1, 3, 3, 2)), np.ones((1, 2, 2, 2)))
assert conv.bias.numpy().all()
"""
    on_jax_alone(script)
