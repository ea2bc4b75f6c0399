"""The formats that only TensorFlow reads or writes."""

import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from amdkit.files import write_text
from amdkit.inference.exported import IN_ARCHIVE, IN_SAVEDMODEL


def load_savedmodel(path: Path) -> Callable[[np.ndarray], np.ndarray]:
    saved = tf.saved_model.load(str(path))

    def forward(images: np.ndarray) -> np.ndarray:
        (scores,) = saved.signatures["serving_default"](pixels=tf.constant(images)).values()
        return scores.numpy()

    return forward


def _pixels(model: Any, batch_size: int | None) -> tf.TensorSpec:
    return tf.TensorSpec((batch_size, *model.input.shape[1:]), tf.float32, "pixels")


def _save_with_int8_weights(model: Any, path: Path) -> None:
    """Not with TensorFlow's own quantiser, which changed the class of one real scan in 14."""
    from amdkit.inference.rounding import kernel_steps

    steps = kernel_steps(model)
    groups = model.trainable_variables, model.non_trainable_variables

    def store(weight: Any) -> tf.Variable:
        step, values = steps.get(id(weight)), weight.numpy()
        return tf.Variable(values if step is None else np.rint(values / step).astype("int8"))

    def restore(weight: Any, stored: tf.Variable) -> tf.Tensor:
        step = steps.get(id(weight))
        return stored.value() if step is None else tf.cast(stored, "float32") * step

    def serve(pixels: tf.Tensor) -> tf.Tensor:
        pairs = zip(groups, module.weights, strict=True)
        weights = (list(map(restore, *pair)) for pair in pairs)
        return model.stateless_call(*weights, pixels, training=False)[0]

    module = tf.Module()
    module.weights = [list(map(store, group)) for group in groups]
    module.serve = tf.function(serve, [_pixels(model, None)])
    tf.saved_model.save(module, str(path), module.serve)


def write_savedmodel(model: Any, path: Path, description: str, examples: np.ndarray | None) -> None:
    if examples is None:
        model.export(path, "tf_saved_model", verbose=False, input_signature=[_pixels(model, None)])
    else:
        _save_with_int8_weights(model, path)
    write_text(path / IN_SAVEDMODEL, description)


def write_litert(model: Any, path: Path, description: str, examples: np.ndarray | None) -> None:
    saved = path.with_name("savedmodel")
    model.export(saved, "tf_saved_model", verbose=False, input_signature=[_pixels(model, 1)])
    converter = tf.lite.TFLiteConverter.from_saved_model(str(saved), ["serving_default"])
    if examples is not None:
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
    # With no examples, each convolution quantises its own input as it runs, and the rest is float.
    if examples is not None and len(examples):
        converter.representative_dataset = lambda: ([x[None].astype("float32")] for x in examples)
    path.write_bytes(converter.convert())
    with zipfile.ZipFile(path, "a") as archive:  # LiteRT's own way to carry labels.
        archive.writestr(IN_ARCHIVE, description)
