"""Writing a Keras model in each format. With `examples` to calibrate on, it is made int8."""

import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from io import StringIO
from pathlib import Path
from types import SimpleNamespace

import keras
import numpy as np
import onnx

from amdkit.backend import native_stderr_muted
from amdkit.errors import import_extra
from amdkit.inference.exported import KEY
from amdkit.inference.onnx_graph import save_onnx, to_onnx
from amdkit.inference.onnx_layers import Unconvertible
from amdkit.inference.rounding import rounded
from amdkit.inference.runtimes import load_openvino
from amdkit.models.flatten import leaves
from amdkit.models.retina_strip import STRIP_ROWS

# The 1x1 convolutions of the network that cuts a strip. They hold most of its weights.
POINTWISE = re.compile(r"_mlp_fc\d/Conv")


@contextmanager
def _quiet() -> Iterator[None]:
    """Each converter narrates its work, and none of it is for the user."""
    logging.disable(logging.WARNING)
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            redirect_stdout(StringIO()),
            native_stderr_muted(),
        ):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _float_onnx(model: keras.Model, path: Path, metadata: dict[str, str]) -> None:
    try:
        graph = to_onnx(model)
    except Unconvertible as reason:
        import_extra("tf2onnx", "onnx", f"Since {reason}, exporting this model")
        pixels = keras.InputSpec("float32", model.input.shape, name="pixels")
        model(np.zeros((1, *model.input.shape[1:]), "float32"))  # Keras exports what has run.
        model.export(path, "onnx", verbose=False, input_signature=[pixels])
        graph = onnx.load(path)
    save_onnx(graph, path, metadata)


def _batches(examples: np.ndarray) -> Iterator[dict[str, np.ndarray]]:
    return ({"pixels": image[None].astype("float32")} for image in examples)


def _around_the_convolutions(model: onnx.ModelProto) -> list[str]:
    """The scaling of the pixels, and the head. In int8 they would gain no time, and lose detail."""
    nodes = model.graph.node
    after_one: set[str] = set()
    for node in nodes:
        if node.op_type == "Conv" or after_one.intersection(node.input):
            after_one.update(node.output)
    head = ("Gemm", "Softmax", "Flatten", "Div")
    return [n.name for n in nodes if n.op_type in head or n.output[0] not in after_one]


def _cuts_a_strip(model: keras.Model) -> bool:
    """int8 cannot hold a strip's positions, and blurs the layer normalisations that follow it."""
    return any(layer.name == STRIP_ROWS for layer in leaves(model))


def write_onnx(
    model: keras.Model, path: Path, description: str, examples: np.ndarray | None
) -> None:
    _float_onnx(model, path, {KEY: description})
    if examples is not None:
        from onnxruntime import quantization

        batches, graph = _batches(examples), onnx.load(path)
        in_float = _around_the_convolutions(graph)
        if _cuts_a_strip(model):
            in_float = [node.name for node in graph.graph.node if not POINTWISE.search(node.name)]
        quantization.quantize_static(
            graph,
            path,
            SimpleNamespace(get_next=lambda: next(batches, None)),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            nodes_to_exclude=in_float,
            extra_options={"CalibMovingAverage": True},  # One odd scan must not set a range.
        )


def write_openvino(
    model: keras.Model, path: Path, description: str, examples: np.ndarray | None
) -> None:
    openvino, source = load_openvino(), path.with_suffix(".onnx")
    _float_onnx(model, source, {})
    converted = openvino.Core().read_model(source)
    if examples is not None:
        nncf = load_openvino("nncf")
        # Sums of pixels overflow int8 on older CPUs. NNCF would give that layer seven bits.
        in_float = [
            step.friendly_name
            for step in converted.get_ops()
            if step.get_type_name() == "Convolution" and step.get_input_shape(1)[1] <= 3
        ]
        if _cuts_a_strip(model):
            names = (step.friendly_name for step in converted.get_ops())
            in_float = [name for name in names if not POINTWISE.search(name)]
        converted = nncf.quantize(
            converted,
            nncf.Dataset(list(_batches(examples))),
            preset=nncf.QuantizationPreset.MIXED,
            ignored_scope=nncf.IgnoredScope(names=in_float, patterns=["logits/.*"], validate=False),
            advanced_parameters=nncf.AdvancedQuantizationParameters(
                overflow_fix=nncf.OverflowFix.DISABLE
            ),
        )
    converted.set_rt_info(description, KEY)
    openvino.save_model(converted, path, compress_to_fp16=False)


def convert(
    model: keras.Model, kind: str, path: Path, description: str, examples: np.ndarray | None
) -> None:
    """`path` is in a scratch folder, where a converter may leave other files."""
    writers = {"onnx": write_onnx, "openvino": write_openvino}
    with _quiet(), nullcontext() if examples is None else rounded(model):
        if kind not in writers:
            from amdkit.inference.on_tensorflow import write_litert, write_savedmodel

            writers = {"litert": write_litert, "savedmodel": write_savedmodel}
        writers[kind](model, path, description, examples)
