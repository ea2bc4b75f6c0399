import zipfile

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from amdkit.backend import load_keras
from amdkit.models.compression import COMPRESSED, compress_model, round_to_24_bits
from amdkit.models.registry import build_model

keras = load_keras()


@given(st.floats(2.0**-100, 2.0**100, width=32), st.sampled_from([-1, 1]))
def test_rounding_keeps_sixteen_significant_bits(size, sign):
    value = np.float32([sign * size])
    fraction, exponent = np.frexp(np.float64(size))
    expected = sign * np.ldexp(np.floor(fraction * 2**16 + 0.5) / 2**16, exponent)
    assert round_to_24_bits(value)[0] == expected
    assert round_to_24_bits(value).view(np.uint32)[0] & 0xFF == 0


def test_rounding_neither_makes_nor_loses_an_infinity():
    values = np.float32([0, np.inf, -np.inf, np.nan, np.finfo("float32").max])
    np.testing.assert_array_equal(round_to_24_bits(values), values)


def small_network():
    pixels = keras.Input((32, 32, 3))
    scaling = keras.layers.Normalization()  # It has an integer among its weights.
    scaling.adapt(np.random.default_rng(0).uniform(0, 255, (4, 32, 32, 3)))
    inner = keras.Sequential([keras.layers.Conv2D(16, 4, 4), keras.layers.BatchNormalization()])
    x = keras.layers.Dense(256, "relu")(keras.layers.Flatten()(inner(scaling(pixels))))
    return keras.Model(pixels, keras.layers.Dense(3, "softmax")(x))


@pytest.mark.parametrize(
    "build",
    [small_network, pytest.param(lambda: build_model("rvm-gsm", 3, 32), marks=pytest.mark.slow)],
)
def test_the_file_is_smaller_and_predicts_the_same(build, scans, tmp_path):
    model, whole, small = build(), tmp_path / "model.keras", tmp_path / COMPRESSED
    model.save(whole)
    compress_model(whole, small)
    assert small.stat().st_size < 0.75 * whole.stat().st_size
    assert set(zipfile.ZipFile(small).namelist()) == set(zipfile.ZipFile(whole).namelist())

    pixels = scans(32, 50)
    expected = np.asarray(model(pixels))
    loaded = keras.saving.load_model(small)
    for old, new in zip(model.get_weights(), loaded.get_weights(), strict=True):
        np.testing.assert_allclose(new, old, rtol=2**-16)
        assert new.dtype != "float32" or not (new.view(np.uint32) & 0xFF).any()
    found = np.asarray(loaded(pixels))
    np.testing.assert_allclose(found, expected, atol=1e-3)
    assert (found.argmax(axis=1) == expected.argmax(axis=1)).all()
