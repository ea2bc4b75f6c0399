"""What each stock Keras layer computes at prediction time, in ONNX operators."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
from onnx import helper

if TYPE_CHECKING:
    from amdkit.inference.onnx_graph import Graph

END = 2**62


class Unconvertible(Exception):
    """The model has a step with no writer here."""


@dataclass(frozen=True)
class Value:
    name: str
    shape: tuple


def _refuse(layer: Any, *options: str, when: bool = False) -> None:
    """The check against Keras would miss an option that its few scans do not bring out."""
    if when or any(getattr(layer, name, None) for name in options):
        raise Unconvertible(f"its layer '{layer.name}' has a rare option")


def _off_last_axis(layer: Any, x: Value) -> bool:
    return np.ravel(layer.axis).tolist() not in ([-1], [len(x.shape) - 1])


def activate(g: Graph, function: Any, x: str) -> str:
    plain = {"relu": "Relu", "sigmoid": "Sigmoid", "tanh": "Tanh", "gelu": "Gelu", "elu": "Elu"}
    plain |= {"softmax": "Softmax", "softplus": "Softplus", "hard_silu": "HardSwish"}
    name = keras.activations.serialize(function)
    if name == "linear":
        return x
    if name == "silu":
        return g.op("Mul", x, g.op("Sigmoid", x))
    if name == "relu6":
        return g.op("Clip", x, 0.0, 6.0)
    if isinstance(name, str) and name in plain:
        return g.op(plain[name], x)
    raise Unconvertible(f"it has the activation {getattr(function, '__name__', function)}")


def _spatial(g: Graph, kind: str, x: str, *inputs: Any, **attributes: Any) -> str:
    y = g.op(kind, g.op("Transpose", x, perm=[0, 3, 1, 2]), *inputs, **attributes)
    return g.op("Transpose", y, perm=[0, 2, 3, 1])


def _window(layer: Any, x: Value, size: tuple[int, int]) -> dict[str, Any]:
    """Where "same" padding is odd, Keras puts the extra row and column last."""
    dilations = getattr(layer, "dilation_rate", (1, 1))
    totals = [
        max((math.ceil(side / step) - 1) * step + (width - 1) * gap + 1 - side, 0)
        * (layer.padding == "same")
        for side, step, width, gap in zip(x.shape[1:3], layer.strides, size, dilations, strict=True)
    ]
    pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
    window = {"kernel_shape": size, "strides": layer.strides, "pads": pads}
    return window | ({"dilations": dilations} if max(dilations) > 1 else {})


def _before_padding(g: Graph, x: Value, window: dict[str, Any]) -> str:
    """Move the zeros of a padding layer into the window that follows it, which saves a copy."""
    source, pads = g.padded.get(x.name, (x.name, 0))
    window["pads"] = np.add(window["pads"], pads).tolist()
    return source


def _bias(layer: Any) -> list[Any]:
    return [] if layer.bias is None else [layer.bias]


def _array(weight: Any) -> np.ndarray:
    return keras.ops.convert_to_numpy(weight)


def _convolve(g: Graph, layer: Any, x: Value, kernel: np.ndarray, bias: list[Any]) -> str:
    groups, window = x.shape[-1] // kernel.shape[2], _window(layer, x, layer.kernel_size)
    source = _before_padding(g, x, window)
    return _spatial(g, "Conv", source, kernel.transpose(3, 2, 0, 1), *bias, group=groups, **window)


def conv(g: Graph, layer: Any, x: Value) -> str:
    return activate(g, layer.activation, _convolve(g, layer, x, _array(layer.kernel), _bias(layer)))


def depthwise(g: Graph, layer: Any, x: Value) -> str:
    kernel = _array(layer.kernel).reshape(*layer.kernel_size, 1, -1)
    return activate(g, layer.activation, _convolve(g, layer, x, kernel, _bias(layer)))


def separable(g: Graph, layer: Any, x: Value) -> str:
    kernel = _array(layer.depthwise_kernel).reshape(*layer.kernel_size, 1, -1)
    pointwise = _array(layer.pointwise_kernel).transpose(3, 2, 0, 1)
    y = _spatial(g, "Conv", _convolve(g, layer, x, kernel, []), pointwise, *_bias(layer))
    return activate(g, layer.activation, y)


def dense(g: Graph, layer: Any, x: Value) -> str:
    y = reduce(partial(g.op, "Add"), _bias(layer), g.op("MatMul", x.name, layer.kernel))
    return activate(g, layer.activation, y)


def einsum_dense(g: Graph, layer: Any, x: Value) -> str:
    y = g.op("Einsum", x.name, layer.kernel, equation=layer.equation)
    return activate(g, layer.activation, reduce(partial(g.op, "Add"), _bias(layer), y))


def attention(g: Graph, layer: Any, query: Value, value: Value) -> str:
    def project(part: Any, x: str, inputs: int) -> str:
        y = g.op("MatMul", x, _array(part.kernel).reshape(inputs, -1))
        return y if part.bias is None else g.op("Add", y, _array(part.bias).ravel())

    def heads(part: Any, x: Value, order: list[int]) -> str:
        y = g.op("Reshape", project(part, x.name, x.shape[-1]), [0, 0, *part.kernel.shape[1:]])
        return g.op("Transpose", y, perm=order)

    _refuse(layer, "_use_gate", "_sliding_window", when=len(query.shape) != 3)
    queries = g.op("Mul", heads(layer.query_dense, query, [0, 2, 1, 3]), layer.key_dim**-0.5)
    shares = g.op("Softmax", g.op("MatMul", queries, heads(layer.key_dense, value, [0, 2, 3, 1])))
    y = g.op("MatMul", shares, heads(layer.value_dense, value, [0, 2, 1, 3]))
    y = g.op("Reshape", g.op("Transpose", y, perm=[0, 2, 1, 3]), [0, 0, -1])
    return project(layer.output_dense, y, layer.num_heads * layer.value_dim)


def _affine(layer: Any, width: int) -> tuple[Any, Any]:
    return (
        layer.gamma if layer.scale else np.ones(width),
        layer.beta if layer.center else np.zeros(width),
    )


def batch_norm(g: Graph, layer: Any, x: Value) -> str:
    _refuse(layer, when=_off_last_axis(layer, x))
    weights = (*_affine(layer, x.shape[-1]), layer.moving_mean, layer.moving_variance)
    if len(x.shape) == 4:
        return _spatial(g, "BatchNormalization", x.name, *weights, epsilon=layer.epsilon)
    gamma, beta, mean, variance = map(_array, weights)
    scale = gamma / np.sqrt(variance + layer.epsilon)
    return _rescale(g, x, scale, beta - mean * scale)


def layer_norm(g: Graph, layer: Any, x: Value) -> str:
    _refuse(layer, "rms_scaling", when=_off_last_axis(layer, x))
    return g.op("LayerNormalization", x.name, *_affine(layer, x.shape[-1]), epsilon=layer.epsilon)


def _rescale(g: Graph, x: Value, scale: Any, offset: Any) -> str:
    return g.op("Add", g.op("Mul", x.name, np.float32(scale)), np.float32(offset))


def normalisation(g: Graph, layer: Any, x: Value) -> str:
    _refuse(layer, "invert")
    scale = 1 / np.maximum(np.sqrt(_array(layer.variance)), keras.config.epsilon())
    return _rescale(g, x, scale, -_array(layer.mean) * scale)


def relu(g: Graph, layer: Any, x: Value) -> str:
    slope, top = layer.negative_slope, getattr(layer, "max_value", None)
    _refuse(layer, "threshold", when=bool(slope) and top is not None)
    if slope:
        return g.op("LeakyRelu", x.name, alpha=float(slope))
    return g.op("Relu", x.name) if top is None else g.op("Clip", x.name, 0.0, float(top))


def pooling(kind: str, g: Graph, layer: Any, x: Value) -> str:
    window, (source, pads) = _window(layer, x, layer.pool_size), g.padded.get(x.name, ("", [0]))
    # A pool's own padding counts for nothing, and so do zeros in a maximum after a ReLU.
    alike = kind == "MaxPool" and "/Relu_" in source and layer.padding == "valid"
    fits = max(pads) < min(layer.pool_size)
    return _spatial(g, kind, _before_padding(g, x, window) if alike and fits else x.name, **window)


def global_pooling(kind: str, g: Graph, layer: Any, x: Value) -> str:
    if len(x.shape) == 3:
        return g.op(
            f"Reduce{kind.replace('Average', 'Mean')}", x.name, [1], keepdims=layer.keepdims
        )
    y = _spatial(g, f"Global{kind}Pool", x.name)
    return y if layer.keepdims else g.op("Flatten", y)


def reduction(kind: str, g: Graph, step: Any, x: Value) -> str:
    return g.op(kind, x.name, np.ravel(step.axis), keepdims=step.keepdims)


def pad(g: Graph, layer: Any, x: Value) -> str:
    (top, bottom), (left, right) = layer.padding
    y = _spatial(g, "Pad", x.name, [0, 0, top, left, 0, 0, bottom, right])
    g.padded[y] = x.name, [top, left, bottom, right]
    return y


def combine(kind: str, g: Graph, step: Any, *terms: Any) -> str:
    """A merging layer takes a list, and a function of keras.ops takes tensors or numbers."""
    if isinstance(terms[0], list):
        terms = tuple(terms[0])
        # Keras pads a lower rank after the batch axis, and ONNX before it.
        _refuse(step, when=len({len(x.shape) for x in terms}) > 1)
    names: list[Any] = [x.name if isinstance(x, Value) else np.float32(x) for x in terms]
    return reduce(partial(g.op, kind), names)


def running_sum(g: Graph, step: Any, x: Value) -> str:
    _refuse(step, when=step.axis is None)
    return g.op("CumSum", x.name, step.axis)


def take_along(g: Graph, step: Any, x: Value, indices: Value) -> str:
    others = [axis for axis in range(len(x.shape)) if axis != step.axis]
    _refuse(step, when=any(x.shape[axis] != indices.shape[axis] for axis in others))
    return g.op("GatherElements", x.name, indices.name, axis=step.axis)


def cast(g: Graph, step: Any, x: Value) -> str:
    return g.op("Cast", x.name, to=helper.np_dtype_to_tensor_dtype(np.dtype(step.dtype)))


def index(g: Graph, step: Any, x: Value, key: Any) -> str:
    y = x.name
    for axis, part in reversed(list(enumerate(key if isinstance(key, tuple) else [key]))):
        if isinstance(part, int):
            y = g.op("Gather", y, part, axis=axis)
        elif not isinstance(part, slice) or part.step not in (None, 1):
            raise Unconvertible(f"it indexes a tensor with {part}")
        elif part != slice(None):
            y = g.op(
                "Slice", y, [part.start or 0], [END if part.stop is None else part.stop], [axis]
            )
    return y


def crop(g: Graph, layer: Any, x: Value) -> str:
    sides = np.reshape(layer.cropping, (-1, 2)).tolist()
    return index(g, layer, x, (slice(None), *(slice(a, -b or None) for a, b in sides)))


def unchanged(g: Graph, layer: Any, x: Value) -> str:
    return x.name


WRITERS: dict[str, Callable[..., str]] = {
    "Conv2D": conv,
    "DepthwiseConv2D": depthwise,
    "SeparableConv2D": separable,
    "Dense": dense,
    "EinsumDense": einsum_dense,
    "MultiHeadAttention": attention,
    "BatchNormalization": batch_norm,
    "LayerNormalization": layer_norm,
    "Normalization": normalisation,
    "Rescaling": lambda g, layer, x: _rescale(g, x, layer.scale, layer.offset),
    "LayerScale": lambda g, layer, x: g.op("Mul", x.name, layer.gamma),
    "Activation": lambda g, layer, x: activate(g, layer.activation, x.name),
    "Softmax": lambda g, layer, x: g.op("Softmax", x.name, axis=layer.axis),
    "ReLU": relu,
    "LeakyReLU": relu,
    "MaxPooling2D": partial(pooling, "MaxPool"),
    "AveragePooling2D": partial(pooling, "AveragePool"),
    "GlobalAveragePooling1D": partial(global_pooling, "Average"),
    "GlobalAveragePooling2D": partial(global_pooling, "Average"),
    "GlobalMaxPooling2D": partial(global_pooling, "Max"),
    "Mean": partial(reduction, "ReduceMean"),
    "Sum": partial(reduction, "ReduceSum"),
    "Add": partial(combine, "Add"),
    "Subtract": partial(combine, "Sub"),
    "Multiply": partial(combine, "Mul"),
    "Divide": partial(combine, "Div"),
    "TrueDivide": partial(combine, "Div"),
    "Minimum": partial(combine, "Min"),
    "Maximum": partial(combine, "Max"),
    "Square": lambda g, step, x: g.op("Mul", x.name, x.name),
    "Sqrt": lambda g, step, x: g.op("Sqrt", x.name),
    "Floor": lambda g, step, x: g.op("Floor", x.name),
    "Clip": lambda g, step, x: g.op("Clip", x.name, float(step.x_min), float(step.x_max)),
    "Cumsum": running_sum,
    "TakeAlongAxis": take_along,
    "Cast": cast,
    "Average": lambda g, layer, xs: g.op("Div", combine("Add", g, layer, xs), float(len(xs))),
    "Concatenate": lambda g, layer, xs: g.op("Concat", *(x.name for x in xs), axis=layer.axis),
    "ZeroPadding2D": pad,
    "Cropping1D": crop,
    "Cropping2D": crop,
    "GetItem": index,
    "Reshape": lambda g, layer, x: g.op("Reshape", x.name, [0, *layer.target_shape]),
    "Flatten": lambda g, layer, x: g.op("Flatten", x.name),
    "Permute": lambda g, layer, x: g.op("Transpose", x.name, perm=[0, *layer.dims]),
    "Flip": lambda g, step, x: g.op("Slice", x.name, [-1], [-END], [step.axis], [-1]),
    "OnesLike": lambda g, step, x: g.op("Expand", 1.0, g.op("Shape", x.name)),
    **dict.fromkeys(
        ("Identity", "Dropout", "SpatialDropout2D", "StochasticDepth", "GaussianNoise"), unchanged
    ),
    **dict.fromkeys(
        ("RandomFlip", "RandomRotation", "RandomZoom", "RandomTranslation", "RandomContrast"),
        unchanged,
    ),
}
