"""Kernels for TensorFlow on a CPU."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from amdkit.kernels.geometry import NO_PADDING, Padding, Pair, Tensor, pad

# oneDNN has a fast depthwise filter gradient up to this kernel size.
FAST_DEPTHWISE_SIZE = 3


def batch_norm(
    x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The normalised batch, its mean and its biased variance."""
    y, mean, unbiased, *_ = tf.raw_ops.FusedBatchNormV3(
        x=x, scale=gamma, offset=beta, mean=[], variance=[], epsilon=epsilon, is_training=True
    )
    count = tf.cast(tf.shape(x)[0] * x.shape[1] * x.shape[2], tf.float32)
    return y, mean, unbiased * (1 - 1 / count)


_compiled = partial(tf.function, jit_compile=True, autograph=False)
_ROWS, _VECTOR = tf.TensorSpec([None, None]), tf.TensorSpec([None])  # One trace serves every layer.


def _standardised(x: Tensor, epsilon: Tensor) -> tuple[Tensor, Tensor]:
    centred = x - tf.reduce_mean(x, 1, keepdims=True)
    scale = tf.math.rsqrt(tf.reduce_mean(centred * centred, 1, keepdims=True) + epsilon)
    return centred * scale, scale


@_compiled(input_signature=[_ROWS, _VECTOR, _VECTOR, tf.TensorSpec([])])
def _layer_norm(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: Tensor) -> Tensor:
    return _standardised(x, epsilon)[0] * gamma + beta


@_compiled(input_signature=[_ROWS, _VECTOR, _ROWS, tf.TensorSpec([])])
def _layer_norm_slopes(x: Tensor, gamma: Tensor, dy: Tensor, epsilon: Tensor) -> list[Tensor]:
    """The input's gradient, and each row's part of gamma's."""
    unit, scale = _standardised(x, epsilon)
    slope = dy * gamma
    along = tf.reduce_mean(slope * unit, 1, keepdims=True)
    return [(slope - tf.reduce_mean(slope, 1, keepdims=True) - unit * along) * scale, dy * unit]


def layer_norm(x: Tensor, gamma: Tensor, beta: Tensor, epsilon: float) -> Tensor:
    """Over the last axis, in one compiled call each way, where Keras takes about thirty."""

    def rows(tensor: Tensor) -> Tensor:
        return tf.stop_gradient(tf.reshape(tensor, (-1, x.shape[-1])))

    @tf.custom_gradient
    def apply(x: Tensor, gamma: Tensor, beta: Tensor) -> tuple[Tensor, Callable]:
        def gradients(dy: Tensor) -> tuple[Tensor, ...]:
            dx, parts = _layer_norm_slopes(rows(x), gamma, rows(dy), epsilon)
            sums = (tf.raw_ops.BiasAddGrad(out_backprop=part) for part in (parts, rows(dy)))
            return tf.reshape(dx, tf.shape(x)), *sums

        y = _layer_norm(rows(x), tf.stop_gradient(gamma), tf.stop_gradient(beta), epsilon)
        return tf.reshape(y, tf.shape(x)), gradients

    return apply(x, tf.convert_to_tensor(gamma), tf.convert_to_tensor(beta))


def _one_pass(function: Callable, slope: Callable) -> Callable[[Tensor], Tensor]:
    """An elementwise function that XLA runs in one pass over memory, and its gradient in one."""
    forward = _compiled(function, input_signature=[_VECTOR])
    backward = _compiled(lambda x, dy: dy * slope(x), input_signature=[_VECTOR, _VECTOR])

    @tf.custom_gradient
    def apply(x: Tensor) -> tuple[Tensor, Callable]:
        def run(kernel: Callable, *tensors: Tensor) -> Tensor:
            flattened = (tf.stop_gradient(tf.reshape(tensor, [-1])) for tensor in tensors)
            return tf.reshape(kernel(*flattened), tf.shape(x))

        return run(forward, x), lambda dy: run(backward, x, dy)

    return apply


def _normal_cdf(x: Tensor) -> Tensor:
    return 0.5 + 0.5 * tf.math.erf(x * math.sqrt(0.5))


def _silu_slope(x: Tensor) -> Tensor:
    gate = tf.sigmoid(x)
    return gate * (1 + x * (1 - gate))


gelu = _one_pass(
    lambda x: x * _normal_cdf(x),
    lambda x: _normal_cdf(x) + x * tf.exp(-0.5 * x * x) / math.sqrt(2 * math.pi),
)
silu = _one_pass(lambda x: x * tf.sigmoid(x), _silu_slope)


def add_bias(x: Tensor, bias: Tensor) -> Tensor:
    return _add_bias(x, tf.convert_to_tensor(bias))


@tf.custom_gradient
def _add_bias(x: Tensor, bias: Tensor) -> tuple[Tensor, Callable]:
    """Flattening keeps oneDNN from merging this gradient into the filter's, which is slower."""

    def gradients(dy: Tensor) -> tuple[Tensor, Tensor]:
        return dy, tf.raw_ops.BiasAddGrad(out_backprop=tf.reshape(dy, (-1, x.shape[-1])))

    return tf.nn.bias_add(x, bias), gradients


def _padding_name(padding: Padding) -> str:
    return "VALID" if padding == NO_PADDING else "SAME"


def conv(x: Tensor, kernel: Tensor, strides: Pair, padding: Padding) -> Tensor:
    return tf.nn.conv2d(x, kernel, strides, _padding_name(padding))


def depthwise_conv(x: Tensor, kernel: Tensor, strides: Pair, padding: Padding) -> Tensor:
    """`kernel` is (height, width, channels)."""
    options = {"strides": (1, *strides, 1), "padding": _padding_name(padding)}

    def forward(x: Tensor, kernel: Tensor) -> Tensor:
        return tf.raw_ops.DepthwiseConv2dNative(input=x, filter=kernel, **options)

    @tf.custom_gradient
    def with_fast_gradient(x: Tensor, kernel: Tensor) -> tuple[Tensor, Callable]:
        def gradients(dy: Tensor) -> tuple[Tensor, Tensor]:
            dx = tf.raw_ops.DepthwiseConv2dNativeBackpropInput(
                input_sizes=tf.shape(x), filter=kernel, out_backprop=dy, **options
            )
            return dx, tf.reshape(_filter_gradient(pad(x, padding), dy), kernel.shape)

        return forward(x, kernel), gradients

    slow_gradient = strides == (1, 1) and max(kernel.shape[:2]) > FAST_DEPTHWISE_SIZE
    return (with_fast_gradient if slow_gradient else forward)(x, kernel[..., None])


def _filter_gradient(padded: Tensor, dy: Tensor) -> Tensor:
    """For each sample this is itself a depthwise convolution, with `dy` as the kernel."""

    def samples_as_channels(x: Tensor) -> Tensor:
        return tf.reshape(tf.transpose(x, (1, 2, 0, 3)), (*x.shape[1:3], -1))

    each = tf.raw_ops.DepthwiseConv2dNative(
        input=samples_as_channels(padded)[None],
        filter=samples_as_channels(dy)[..., None],
        strides=(1, 1, 1, 1),
        padding="VALID",
    )
    return tf.reduce_sum(tf.reshape(each, (-1, tf.shape(dy)[0], dy.shape[-1])), 1)


class Adam(keras.optimizers.Adam):
    """The same update in one operation for each variable, where Keras takes about twenty."""

    def update_step(self, gradient: Tensor, variable: Any, learning_rate: Tensor) -> None:
        if not isinstance(gradient, tf.Tensor) or variable.dtype != tf.float32:
            super().update_step(gradient, variable, learning_rate)
            return
        index, step = self._get_variable_index(variable), tf.cast(self.iterations + 1, tf.float32)
        tf.raw_ops.ResourceApplyAdam(
            var=variable.handle,
            m=self._momentums[index].value.handle,
            v=self._velocities[index].value.handle,
            beta1_power=self.beta_1**step,
            beta2_power=self.beta_2**step,
            lr=tf.convert_to_tensor(learning_rate),
            beta1=self.beta_1,
            beta2=self.beta_2,
            epsilon=self.epsilon,
            grad=gradient,
        )
