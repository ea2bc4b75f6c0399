"""Twins: layers that own no variables and compute what their stock layer would."""

from importlib import import_module
from typing import Any

import keras
from keras import layers, ops

from amdkit.kernels.geometry import Tensor, explicit_padding
from amdkit.kernels.grouped import grouped_conv

kernels = import_module(f"amdkit.kernels.{keras.backend.backend()}_ops")
FASTER_ACTIVATIONS = {keras.activations.gelu: kernels.gelu, keras.activations.silu: kernels.silu}
LARGEST_UNROLLED_POOL = 3


class Twin(keras.Layer):
    """Runs a stock layer in another graph, leaving its own graph as it was."""

    def __init__(self, stock: keras.Layer) -> None:
        # Inputs are cast by whichever layer does the computing.
        autocast = type(self) is not Unchanged
        super().__init__(name=stock.name, dtype=stock.dtype_policy, autocast=autocast)
        self.stock = stock
        self.supports_masking = True
        self.built = True

    def compute_output_spec(self, *args: Any, tensors: dict | None = None, **options: Any) -> Any:
        return self.stock.compute_output_spec(*args, **(tensors or {}), **options)

    def compute_mask(self, inputs: Any, previous_mask: Any) -> Any:
        return None  # The stock layer attaches its own.


class Unchanged(Twin):
    def call(self, *args: Any, tensors: dict | None = None, **options: Any) -> Any:
        """Keyword tensors come apart, since Keras refuses a `**` that mixes them with options."""
        return self.stock(*args, **(tensors or {}), **options)


class Elementwise(Twin):
    def compute_mask(self, inputs: Any, previous_mask: Any) -> Any:
        return previous_mask


class Activation(Elementwise):
    def call(self, inputs: Tensor) -> Tensor:
        return _activate(self.stock, inputs)


class Dense(Elementwise):
    def call(self, inputs: Tensor, training: bool | None = None) -> Tensor:
        x = ops.matmul(inputs, self.stock.kernel)
        return _activate(self.stock, _add_bias(self.stock, x))


class BatchNormalization(Elementwise):
    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        norm = self.stock
        if not (training and norm.trainable and mask is None and _is_feature_map(inputs)):
            return norm(inputs, training=training, mask=mask)
        ones = ops.ones(inputs.shape[-1:], "float32")
        gamma = _value(norm.gamma) if norm.scale else ones
        beta = _value(norm.beta) if norm.center else 0 * ones
        outputs, mean, variance = kernels.batch_norm(inputs, gamma, beta, norm.epsilon)
        for moving, current in ((norm.moving_mean, mean), (norm.moving_variance, variance)):
            moving.assign(_value(moving) * norm.momentum + current * (1 - norm.momentum))
        return outputs


class LayerNormalization(Elementwise):
    def call(self, inputs: Tensor) -> Tensor:
        norm = self.stock
        return kernels.layer_norm(inputs, _value(norm.gamma), _value(norm.beta), norm.epsilon)


class Convolution(Twin):
    """Plain, grouped or depthwise."""

    def call(self, inputs: Tensor) -> Tensor:
        conv = self.stock
        if None in inputs.shape[1:]:
            return conv(inputs)
        kernel = _value(conv.kernel)
        if isinstance(conv, layers.DepthwiseConv2D):
            kernel = ops.reshape(kernel, (*conv.kernel_size, 1, -1))
        padding = explicit_padding(inputs, conv.kernel_size, conv.strides, conv.padding)
        x = grouped_conv(kernels, inputs, kernel, conv.strides, padding)
        return _activate(conv, _add_bias(conv, x))


class MaxPooling(Twin):
    def call(self, inputs: Tensor) -> Tensor:
        pool = self.stock
        if None in inputs.shape[1:]:
            return pool(inputs)
        padding = explicit_padding(inputs, pool.pool_size, pool.strides, pool.padding)
        return kernels.max_pool(inputs, pool.pool_size, pool.strides, padding)


def _value(variable: keras.Variable) -> Tensor:
    return ops.convert_to_tensor(variable)


def _is_feature_map(x: Tensor) -> bool:
    return len(x.shape) == 4 and None not in x.shape[1:] and x.shape[1] * x.shape[2] > 1


def _add_bias(layer: keras.Layer, x: Tensor) -> Tensor:
    return kernels.add_bias(x, _value(layer.bias)) if layer.use_bias else x


def _activate(layer: keras.Layer, x: Tensor) -> Tensor:
    return FASTER_ACTIVATIONS.get(layer.activation, layer.activation)(x)


def faster_twin_type(layer: keras.Layer) -> type[Twin] | None:
    """Exact types only: a subclass may compute something else."""
    if layer.dtype_policy.name != "float32" or layer.activity_regularizer:
        return None
    if getattr(layer, "data_format", "channels_last") != "channels_last":
        return None
    kind = type(layer)
    if kind is layers.BatchNormalization:
        plain = not layer.synchronized and not getattr(layer, "renorm", False)
        return BatchNormalization if plain and layer.axis in (-1, 3) else None
    if kind is layers.LayerNormalization and hasattr(kernels, "layer_norm"):
        plain = layer.center and layer.scale and not layer.rms_scaling
        return LayerNormalization if plain and layer.axis in (-1, [-1]) else None
    if kind in (layers.Conv2D, layers.DepthwiseConv2D):
        # TensorFlow's depthwise kernels take only equal strides.
        plain = layer.dilation_rate == (1, 1) and layer.strides[0] == layer.strides[1]
        return Convolution if plain else None
    if kind is layers.MaxPooling2D and hasattr(kernels, "max_pool"):
        return MaxPooling if max(layer.pool_size) <= LARGEST_UNROLLED_POOL else None
    if kind in (layers.Activation, layers.Dense) and layer.activation in FASTER_ACTIVATIONS:
        return Activation if kind is layers.Activation else Dense
    return None
