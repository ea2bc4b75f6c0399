"""Grad-CAM++, Score-CAM and saliency, from tf-keras-vis."""

import warnings
from functools import partial

import keras
import numpy as np
from keras import KerasTensor, layers, ops

from amdkit.heatmaps.features import Member, find_members, from_grid, to_grid
from amdkit.heatmaps.graph import Graph, Tensor
from amdkit.heatmaps.maps import PREDICTED, Explanation, explain_in_batches, merge_maps
from amdkit.models.retina_strip import STRIP_ROWS

with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # Old SciPy names.
    from tf_keras_vis.gradcam_plus_plus import GradcamPlusPlus
    from tf_keras_vis.saliency import Saliency
    from tf_keras_vis.scorecam import Scorecam
    from tf_keras_vis.utils.scores import CategoricalScore

SCORECAM_CHANNELS = 32  # Each costs a forward pass, so only the most varied are used.
GRID = "grid"


class KerasVis:
    """Calls like `GradCam`, and draws from the same feature maps."""

    def __init__(self, model: keras.Model, method: str) -> None:
        self._model = model
        self._method = method
        graph = self._graph = Graph(model)
        self._strip = [] if method == "saliency" else graph.outputs_named(STRIP_ROWS)[:1]
        self._views = [
            [_view(graph, member, cut) for cut in self._cuts(graph, member)]
            for member in find_members(graph)
        ]

    def __call__(self, pixels: np.ndarray, classes: np.ndarray | None = None) -> Explanation:
        shapes = (self._model.inputs[0].shape[1:], self._model.outputs[0].shape[1])
        # Score-CAM pools its choice of channels over a batch, so a map would depend on the rest.
        batch_size = 1 if self._method == "scorecam" else 8
        return explain_in_batches(self._explain, pixels, classes, shapes, batch_size)

    def _cuts(self, graph: Graph, member: Member) -> list[KerasTensor]:
        return [graph.input] if self._method == "saliency" else member.features

    def _explain(self, pixels: np.ndarray, classes: np.ndarray) -> Explanation:
        pixels = pixels.astype(np.float32)
        probabilities = np.asarray(self._model(pixels))
        aim = np.where(classes == PREDICTED, probabilities.argmax(axis=1), classes)
        score = CategoricalScore(aim.tolist())
        maps = [[self._map(view, score, pixels) for view in views] for views in self._views]
        known = self._graph.run(self._strip, {self._graph.input: pixels})
        strip = (np.asarray(known[rows]) for rows in self._strip)
        return merge_maps(maps, pixels.shape[1:3], *strip), probabilities

    def _map(self, view: keras.Model, score: CategoricalScore, pixels: np.ndarray) -> np.ndarray:
        if self._method == "saliency":
            return Saliency(view)(score, pixels, normalize_map=False)
        coarse = {
            "penultimate_layer": GRID,
            "seek_penultimate_conv_layer": False,
            "expand_cam": False,
            "normalize_cam": False,
        }
        if self._method == "gradcam++":
            return GradcamPlusPlus(view)(score, pixels, **coarse)
        channels = min(SCORECAM_CHANNELS, view.get_layer(GRID).output.shape[-1])
        return Scorecam(view)(score, pixels, max_N=channels, **coarse)


def _view(graph: Graph, member: Member, cut: KerasTensor) -> keras.Model:
    """The member as tf-keras-vis needs it: flat, ending in logits, with `cut` as a layer."""

    def trunk(pixels: Tensor) -> Tensor:
        return graph.run([cut], {graph.input: pixels})[cut]

    def head(inputs: list[Tensor]) -> Tensor:
        pixels, features, grid = inputs
        known = {graph.input: pixels, cut: from_grid(grid, features)}
        return ops.cast(graph.run([member.logits], known)[member.logits], "float32")

    pixels = keras.Input(graph.input.shape[1:])
    features = layers.Lambda(trunk, cut.shape[1:], dtype="float32")(pixels)
    grid = layers.Lambda(to_grid, name=GRID, dtype="float32")(features)
    logits = layers.Lambda(head, member.logits.shape[1:], dtype="float32")([pixels, features, grid])
    view = keras.Model([pixels], logits)
    view.predict = partial(view.predict, verbose=0)  # Score-CAM's bars would fill standard output.
    return view
