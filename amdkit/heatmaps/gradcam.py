"""Grad-CAM (Selvaraju et al., 2017) on either backend."""

import importlib
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from amdkit.heatmaps.features import find_members, to_grid
from amdkit.heatmaps.graph import Graph, Tensor
from amdkit.heatmaps.maps import PREDICTED, Explanation, explain_in_batches, merge_maps
from amdkit.kernels import accelerate
from amdkit.models.retina_strip import STRIP_ROWS


class GradCam:
    """Heatmaps from the gradient of a class's logit at the network's last feature maps.

    `also` names a layer after those maps, whose output `one_batch` gives from the same pass.
    """

    def __init__(self, model: keras.Model, batch_size: int = 8, also: str = "logits") -> None:
        twin = accelerate(model)
        self.batch_size = batch_size
        self._backend = importlib.import_module(f"amdkit.heatmaps.on_{keras.backend.backend()}")
        self._graph = Graph(twin)
        self._members = find_members(self._graph)
        self._also = self._graph.outputs_named(also)[0]
        self._strip = self._graph.outputs_named(STRIP_ROWS)[:1]  # Members all cut the same one.
        self._compiled = self._backend.compile_function(
            self._coarse_maps,
            twin,
            np.zeros((batch_size, *self._graph.input.shape[1:]), np.float32),
            np.zeros(batch_size, np.int32),
        )

    def __call__(self, pixels: np.ndarray, classes: np.ndarray | None = None) -> Explanation:
        """Heatmaps (n, S, S) and probabilities (n, C). `classes` defaults to those predicted."""
        shapes = (self._graph.input.shape[1:], self._graph.output.shape[1])
        return explain_in_batches(self._explain, pixels, classes, shapes, self.batch_size)

    def _explain(self, pixels: np.ndarray, classes: np.ndarray) -> Explanation:
        return self.one_batch(pixels, classes)[:2]

    def one_batch(
        self, pixels: np.ndarray, classes: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Heatmaps, probabilities and the output of `also`, for at most `batch_size` scans."""
        count = len(pixels)
        classes = np.full(count, PREDICTED, np.int32) if classes is None else classes
        padded = np.arange(self.batch_size) % count  # One shape, so one compilation.
        maps, (probabilities, also), strip = tree.map_structure(
            lambda result: np.asarray(result)[:count],
            self._compiled(pixels[padded].astype(np.float32), classes[padded]),
        )
        return merge_maps(maps, pixels.shape[1:3], *strip), probabilities, also

    def _coarse_maps(self, pixels: Tensor, classes: Tensor) -> tuple[list, Any, list[Tensor]]:
        graph = self._graph
        cuts = [tensor for member in self._members for tensor in member.features]
        trunk = graph.run(cuts + self._strip, {graph.input: ops.cast(pixels, graph.input.dtype)})

        def head(features: list[Tensor]) -> tuple[Tensor, Any]:
            values = graph.run([graph.output], trunk | dict(zip(cuts, features, strict=True)))
            probabilities = values[graph.output]
            aim = ops.where(classes == PREDICTED, ops.argmax(probabilities, axis=1), classes)
            chosen = ops.one_hot(aim, probabilities.shape[1], dtype="float32")
            logits = sum(ops.cast(values[member.logits], "float32") for member in self._members)
            return ops.sum(logits * chosen), (probabilities, values[self._also])

        gradients, outputs = self._backend.gradient(head, [trunk[cut] for cut in cuts])
        maps = {cut: _weigh(trunk[cut], slope) for cut, slope in zip(cuts, gradients, strict=True)}
        members = [[maps[cut] for cut in member.features] for member in self._members]
        return members, outputs, [trunk[rows] for rows in self._strip]


def _weigh(features: Tensor, gradient: Tensor) -> Tensor:
    # A sum where the paper has a mean: branches with different grids then share one scale.
    weights = ops.sum(to_grid(gradient), axis=(1, 2))
    return ops.einsum("nhwc,nc->nhw", to_grid(features), weights)
