"""Each faster layer against the stock one: outputs, gradients and moving statistics."""

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from amdkit.backend import load_keras
from amdkit.kernels import accelerate

keras = load_keras()
layers = keras.layers


def pairs(low, high):
    return st.tuples(st.integers(low, high), st.integers(low, high))


paddings = st.sampled_from(["same", "valid"])
strides = st.sampled_from([(1, 1), (2, 2), (3, 3)])


def model_of(layer, size, channels, window=(0, 0)):
    inputs = keras.Input((size[0] + window[0], size[1] + window[1], channels))
    return keras.Model(inputs, layer(inputs))


@settings(max_examples=8)
@given(pairs(0, 8), pairs(1, 7), st.integers(1, 3), paddings, st.integers(1, 3), st.integers(1, 20))
@example((6, 3), (5, 5), 1, "same", 1, 32)
@example((2, 3), (7, 4), 1, "valid", 2, 3)
@example((4, 5), (2, 2), 2, "valid", 2, 8)
@example((4, 5), (1, 1), 1, "same", 4, 8)
@example((-3, -5), (7, 7), 1, "same", 1, 16)
def test_depthwise(assert_twin_matches, size, kernel, stride, padding, multiplier, channels):
    layer = layers.DepthwiseConv2D(
        kernel, stride, padding, multiplier, depthwise_initializer="zeros"
    )
    assert_twin_matches(model_of(layer, size, channels, kernel))


@settings(max_examples=8)
@given(pairs(0, 8), pairs(1, 4), strides, paddings, st.integers(1, 6), pairs(1, 12))
@example((4, 4), (3, 3), (2, 2), "same", 4, (24, 24))
@example((4, 5), (1, 1), (2, 2), "valid", 1, (16, 7))
@example((4, 5), (2, 2), (2, 2), "valid", 6, (1, 2))
@example((4, 5), (3, 3), (1, 1), "same", 24, (4, 1))
@example((4, 5), (3, 2), (2, 2), "same", 5, (3, 1))
@example((4, 5), (1, 1), (1, 1), "same", 4, (24, 5))
@example((4, 5), (3, 3), (1, 2), "same", 6, (1, 1))
@example((1, 2), (7, 7), (1, 1), "same", 6, (1, 1))
@example((9, 8), (7, 7), (2, 2), "valid", 1, (3, 8))
def test_convolution(assert_twin_matches, size, kernel, strides, padding, groups, widths):
    layer = layers.Conv2D(
        groups * widths[1], kernel, strides, padding, groups=groups, kernel_initializer="zeros"
    )
    assert_twin_matches(model_of(layer, size, groups * widths[0], kernel))


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="oneDNN is TensorFlow's")
def test_a_strided_pointwise_convolution_never_reaches_onednn():
    """Its filter gradient for this shape, which rvm-gsm has, corrupts the heap."""
    import tensorflow as tf

    layer = layers.Conv2D(24, 1, 2)
    twin = accelerate(model_of(layer, (96, 96), 3))
    graph = tf.function(twin).get_concrete_function(tf.zeros((16, 96, 96, 3))).graph
    kinds = {operation.type for operation in graph.get_operations()}
    assert "MatMul" in kinds and "Conv2D" not in kinds


@settings(max_examples=6)
@given(pairs(0, 8), pairs(1, 3), pairs(1, 3), paddings)
def test_max_pooling_with_ties(assert_twin_matches, size, window, strides, padding):
    model = model_of(layers.MaxPooling2D(window, strides, padding), size, 3, window)
    x = np.random.default_rng(0).integers(-3, 1, (2, *model.input_shape[1:]))
    assert_twin_matches(model, x=x.astype("float32"))


@settings(max_examples=6)
@given(pairs(1, 6), st.integers(1, 20), st.integers(1, 4), st.booleans(), st.booleans())
@example((1, 1), 3, 1, True, True)
def test_batch_norm(assert_twin_matches, size, channels, batch, center, scale):
    layer = layers.BatchNormalization(momentum=0.6, center=center, scale=scale)
    assert_twin_matches(model_of(layer, size, channels), batch)


@pytest.mark.parametrize("shape", [(7,), (3, 5), (4, 3, 40)])
def test_layer_norm(assert_twin_matches, shape):
    inputs = keras.Input(shape)
    assert_twin_matches(keras.Model(inputs, layers.LayerNormalization(epsilon=0.1)(inputs)))


@pytest.mark.parametrize(("training", "trainable"), [(False, True), (True, False)])
def test_batch_norm_on_moving_statistics(assert_twin_matches, training, trainable):
    layer = layers.BatchNormalization(trainable=trainable)
    assert_twin_matches(model_of(layer, (4, 3), 5), training=training)


@pytest.mark.parametrize(
    "make",
    [
        lambda: layers.Activation("gelu"),
        lambda: layers.Activation("swish"),
        lambda: layers.Conv2D(4, 1, activation="silu"),
        lambda: layers.Dense(4, activation="gelu"),
        lambda: layers.Conv2D(4, 3, activation="gelu", use_bias=False),
        lambda: layers.DepthwiseConv2D(3, activation="gelu"),
    ],
)
def test_activations(assert_twin_matches, make):
    model = model_of(make(), (5, 6), 3)
    assert assert_twin_matches(model) is not model


@pytest.mark.parametrize("name", ["gelu", "silu"])
def test_activations_far_from_zero(assert_twin_matches, name):
    x = np.linspace(-12, 12, 200, dtype="float32").reshape(2, 10, 10, 1)
    assert_twin_matches(model_of(layers.Activation(name), (10, 10), 1), x=x)


@pytest.mark.skipif(keras.backend.backend() != "tensorflow", reason="JAX runs Keras's own")
@pytest.mark.parametrize("options", [{}, {"weight_decay": 0.1, "gradient_accumulation_steps": 2}])
def test_adam(options):
    from amdkit.kernels.tensorflow_ops import Adam

    x = np.random.default_rng(0).integers(0, 5, (12, 3))
    trained = []
    for kind in (Adam, keras.optimizers.Adam):
        keras.utils.set_random_seed(0)
        model = keras.Sequential([layers.Embedding(5, 4), layers.Flatten(), layers.Dense(3)])
        model.compile(kind(0.1, **options), "mse")
        model.fit(x, x, batch_size=2, shuffle=False, verbose=0)
        trained.append([*model.variables, *model.optimizer.variables])
    for actual, expected in zip(*trained, strict=True):
        np.testing.assert_allclose(actual.numpy(), expected.numpy(), rtol=1e-4, atol=1e-5)
