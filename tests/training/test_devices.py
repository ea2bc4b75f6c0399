"""Every route to several devices, on simulated ones. The 93 images divide by no device count."""

import json
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from unittest import mock

import numpy as np
import pytest

import amdkit
from amdkit import backend
from amdkit.hosts import Hosts, find_hosts
from amdkit.training.strategy import Strategy, choose_strategy

SCORES = ["p_dry", "p_normal", "p_wet"]
TWO_LOGICAL_DEVICES = """
import tensorflow as tf
cpu = tf.config.list_physical_devices("CPU")[0]
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
"""
EACH_RUN = """
import json, sys, amdkit, amdkit.training.results
amdkit.training.results.write_report = lambda *_, **__: None  # Slow, and the same on any device.
for out, settings in json.loads(sys.argv[2]).items():
    amdkit.train(sys.argv[1], out, **settings)
"""


def jax_devices(count):
    return {"KERAS_BACKEND": "jax", "XLA_FLAGS": f"--xla_force_host_platform_device_count={count}"}


@pytest.fixture(scope="module")
def plain(quick, tiny_network):
    return quick | {"model": tiny_network("plain"), "epochs": 4}


def assert_agree(run, reference, devices):
    assert run.config["devices"] == ["CPU"] * devices and run.config["strategy"] == "mirrored"
    assert list(run.predictions["path"]) == list(reference.predictions["path"])
    np.testing.assert_allclose(run.history["val_loss"], reference.history["val_loss"], atol=1e-4)
    np.testing.assert_allclose(run.predictions[SCORES], reference.predictions[SCORES], atol=1e-3)
    assert run.metrics["image"]["accuracy"]["value"] > 0.9


@pytest.fixture(scope="module")
def trained_on(python, on_jax_alone, study, quick, plain, tmp_path_factory):
    """With TensorFlow out of reach, the runs on JAX also show that it trains alone."""
    launchers = {
        "tensorflow": partial(
            python, "-c", TWO_LOGICAL_DEVICES + EACH_RUN, KERAS_BACKEND="tensorflow"
        ),
        "jax": partial(on_jax_alone, EACH_RUN, **jax_devices(8)),
    }
    runs = {
        "one": plain,
        "several": plain | {"strategy": "mirrored"},
        "batchnorm": quick | {"strategy": "mirrored", "batch_size": 13, "epochs": 10},
    }

    @cache
    def train(framework):
        folder = tmp_path_factory.mktemp(framework)
        launchers[framework](study, json.dumps(runs), cwd=folder)
        return [amdkit.open_run(folder / name) for name in runs]

    return train


@pytest.mark.parametrize(("framework", "devices"), [("tensorflow", 2), ("jax", 8)])
def test_several_devices_agree_with_one(trained_on, framework, devices):
    one, several, batchnorm = trained_on(framework)
    assert one.config["devices"] == ["CPU"] and one.config["backend"] == framework
    assert_agree(several, one, devices)
    assert batchnorm.metrics["image"]["accuracy"]["value"] > 0.9


def test_mirrored_replicas_accumulate_and_skip_any_overflow(python):
    code = """
import keras, numpy as np
from amdkit.hosts import Hosts
from amdkit.training.strategy import choose_strategy
strategy = choose_strategy("mirrored", Hosts())
with strategy.scope():
    weight, replicas = keras.Variable([0.0]), tf.distribute.get_strategy()
    sgd = strategy.accumulating(keras.optimizers.SGD)(1.0, gradient_accumulation_steps=2)
    scaled = strategy.loss_scale(sgd, initial_scale=2.0)
    scaled.build([weight])
def own_step(gradients):
    own = tf.distribute.get_replica_context().replica_id_in_sync_group
    scaled.apply([scaled.scale_loss(gradients[own, None])], [weight])
step = tf.function(lambda gradients: replicas.run(own_step, (gradients,)))
for gradients in [1.0, 2.0], [1.0, np.inf], [4.0, 8.0], [1.0, 1.0], [1.0, 1.0]:
    step(tf.constant(gradients))
    print(*(copy.numpy().item() for copy in weight.value.values), end=" ")
"""
    done = python("-c", TWO_LOGICAL_DEVICES + code, KERAS_BACKEND="tensorflow")
    assert list(map(float, done.stdout.split())) == [0, 0, 0, 0, -7.5, -7.5, -7.5, -7.5, -9.5, -9.5]


def test_two_hosts_train_one_model_and_resume_it(on_jax_alone, study, plain, trained_on, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        coordinator = f"127.0.0.1:{probe.getsockname()[1]}"
    stop_once = """
import amdkit.training.checkpoint as checkpoint
save = checkpoint.Checkpoint.save
def save_and_stop(state, path):
    save(state, path)
    if len(state.history) == 2:
        raise KeyboardInterrupt
checkpoint.Checkpoint.save = save_and_stop
import json, sys, amdkit
try:
    amdkit.train(sys.argv[1], "run", **json.loads(sys.argv[2])["run"])
except KeyboardInterrupt:
    print("stopped")
"""

    def host(index):
        (disk := tmp_path / f"host{index}").mkdir()
        hosts = {"AMDKIT_COORDINATOR": coordinator, "AMDKIT_HOSTS": "2"}
        hosts |= {"AMDKIT_HOST_INDEX": str(index)} | jax_devices(2)
        runs = json.dumps({"run": plain | {"resume": True, "max_time": "1h"}})
        return on_jax_alone(stop_once + EACH_RUN, study, runs, cwd=disk, **hosts)

    with ThreadPoolExecutor(2) as pool:
        for done in pool.map(host, range(2)):
            assert "stopped" in done.stdout and "Resuming after epoch 2" in done.stderr
    assert not list((tmp_path / "host1").iterdir())
    assert_agree(amdkit.open_run(tmp_path / "host0/run"), trained_on("jax")[0], 4)


@pytest.fixture
def tpu_on_the_bus(tmp_path, monkeypatch):
    for slot, (vendor, device) in enumerate([("0x1ae0", "0x0042"), ("0x1ae0", "0x0063")]):
        (folder := tmp_path / "pci" / str(slot)).mkdir(parents=True)
        (folder / "vendor").write_text(vendor + "\n")
        (folder / "device").write_text(device + "\n")
    monkeypatch.setattr(backend, "PCI_DEVICES", tmp_path / "pci")


@pytest.mark.parametrize(("runtime", "expected"), [(False, "jax"), (True, "tensorflow")])
def test_the_backend_follows_the_tpu_runtime(tpu_on_the_bus, monkeypatch, runtime, expected):
    monkeypatch.setattr(backend, "has_tensorflow_tpu_runtime", lambda: runtime)
    monkeypatch.setattr(backend, "sys", mock.Mock(modules={}))
    monkeypatch.delenv("KERAS_BACKEND", raising=False)
    assert (backend.find_tpu(), backend.choose_backend()) == ("v5e", expected)


def test_a_tpu_out_of_reach_is_never_a_silent_cpu_run(tpu_on_the_bus):
    with pytest.raises(amdkit.UserError, match="has a TPU v5e.*before Keras is imported"):
        choose_strategy("auto", Hosts())


def test_tpustrategy_gets_the_documented_calls_in_order(
    tpu_on_the_bus, monkeypatch, study, quick, tmp_path
):
    backend.load_keras()
    import tensorflow as tf

    from amdkit.training import on_tensorflow

    calls, stand_in = mock.Mock(), tf.distribute.OneDeviceStrategy("/CPU:0")
    calls.TPUStrategy.return_value = stand_in
    for module, name in [
        (tf.distribute.cluster_resolver, "TPUClusterResolver"),
        (tf.config, "experimental_connect_to_cluster"),
        (tf.tpu.experimental, "initialize_tpu_system"),
    ]:
        monkeypatch.setattr(module, name, getattr(calls, name))
    # Keras passes this to isinstance, so it has to be a class.
    recorder = type("TPUStrategy", (), {"__new__": lambda _, resolver: calls.TPUStrategy(resolver)})
    monkeypatch.setattr(tf.distribute, "TPUStrategy", recorder)
    monkeypatch.setattr(on_tensorflow, "has_tensorflow_tpu_runtime", lambda: True)
    monkeypatch.setattr(on_tensorflow, "_tpu_strategy", on_tensorflow._tpu_strategy.__wrapped__)
    compile_model, scopes = tf.keras.Model.compile, []

    def compile_in_scope(model, *arguments, **options):
        scopes.append((model.distribute_strategy, tf.distribute.get_strategy()))
        compile_model(model, *arguments, **options)

    monkeypatch.setattr(tf.keras.Model, "compile", compile_in_scope)
    monkeypatch.setattr("amdkit.training.results.write_report", mock.Mock())
    run = amdkit.train(study, tmp_path / "run", strategy="tpu", **quick)
    resolver = calls.TPUClusterResolver.return_value
    assert calls.mock_calls[:4] == [
        mock.call.TPUClusterResolver(tpu="local"),
        mock.call.experimental_connect_to_cluster(resolver),
        mock.call.initialize_tpu_system(resolver),
        mock.call.TPUStrategy(resolver),
    ]
    assert scopes == [(stand_in, stand_in)]
    assert (run.config["devices"], run.config["precision"]) == (["TPU v5e"], "mixed_bfloat16")
    assert run.metrics["image"]["accuracy"]["value"] > 0.9


@pytest.mark.parametrize(
    ("capability", "precision"), [(6.0, "float32"), (7.5, "mixed_float16"), (9, "mixed_bfloat16")]
)
def test_precision_suits_the_gpu(capability, precision):
    strategy = Strategy("gpu", "gpu", ["GPU"], Hosts(), mock.Mock(), True, capability)
    assert strategy.precision_for("auto") == precision


def test_half_a_description_of_the_hosts_is_refused(monkeypatch):
    monkeypatch.setenv("AMDKIT_HOSTS", "2")
    with pytest.raises(amdkit.UserError, match="AMDKIT_COORDINATOR"):
        find_hosts()
