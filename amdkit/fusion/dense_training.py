"""Training the dense network in NumPy, step for step as Keras's `fit` would.

A step is so small that a framework's overhead outweighs it, and each trial has a new shape that
would have to be compiled. Here nothing is, and a finished trial leaves nothing in memory.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.linalg.blas import saxpy

BATCH = 32
# Keras's 0.99 takes hundreds of steps to forget its starting values.
NORM_MOMENTUM = 0.9
NORM_EPSILON = 1e-3
BETA_1, BETA_2, ADAM_EPSILON = 0.9, 0.999, 1e-7
# Adam makes several passes over this many weights while they are in the processor's cache.
CHUNK = 32_768
STEPS_BETWEEN_RESCALING = 64
ROWS_TO_SCORE = 1024


@dataclass(frozen=True)
class Settings:
    """Each hidden layer is Dense with ReLU and an L2 penalty, BatchNorm, then dropout."""

    units: tuple[int, ...]
    dropout: tuple[float, ...]
    l2: float
    learning_rate: float


class _Adam:
    """Adam on one flat array, with the L2 penalty on its first `penalised` weights.

    Shrinking the moments at every step would take two more passes over them. Instead each new
    gradient counts for more, and the moments are brought back to scale now and then.
    """

    def __init__(
        self, weights: np.ndarray, gradients: np.ndarray, penalised: int, settings: Settings
    ) -> None:
        self.weights, self.rate, self.steps = weights, settings.learning_rate, 0
        self.first, self.second = np.zeros_like(weights), np.zeros_like(weights)
        arrays = weights, gradients, self.first, self.second
        edges = [*range(0, penalised, CHUNK), penalised, len(weights)]
        self.chunks: list[tuple[Any, ...]] = [
            (*(array[start:end] for array in arrays), 2 * settings.l2 * (start < penalised))
            for start, end in zip(edges, edges[1:], strict=False)
        ]

    def step(self) -> None:
        age = self.steps % STEPS_BETWEEN_RESCALING + 1
        self.steps += 1
        scale_1, scale_2 = BETA_1**age, BETA_2**age
        rate = self.rate * math.sqrt(1 - BETA_2**self.steps) / (1 - BETA_1**self.steps)
        rate *= scale_1 / math.sqrt(scale_2)
        epsilon = np.float32(ADAM_EPSILON / math.sqrt(scale_2))
        for weights, work, first, second, penalty in self.chunks:
            size = len(work)
            saxpy(weights, work, size, penalty)  # work += penalty * weights
            saxpy(work, first, size, (1 - BETA_1) / scale_1)
            np.square(work, out=work)
            saxpy(work, second, size, (1 - BETA_2) / scale_2)
            np.sqrt(second, out=work)
            work += epsilon
            np.divide(first, work, out=work)
            saxpy(work, weights, size, -rate)
        if age == STEPS_BETWEEN_RESCALING:
            self.first *= scale_1
            self.second *= scale_2
            # A dead unit's numbers shrink until they are subnormal, which processors are slow at.
            for array, least in ((self.weights, 1e-13), (self.first, 1e-15), (self.second, 1e-30)):
                array *= np.abs(array) > least


class Trainer:
    """The network, with Keras's starting values, and its optimiser."""

    def __init__(
        self, settings: Settings, features: int, classes: int, random: np.random.Generator
    ) -> None:
        self.settings, self.random = settings, random
        widths = [features, *settings.units, classes]
        kernels = list(zip(widths, widths[1:], strict=False))
        vectors = [(width,) for width in (*widths[1:], *settings.units, *settings.units)]
        shapes: list[tuple[int, ...]] = [*kernels, *vectors]
        ends = np.cumsum([math.prod(shape) for shape in shapes])
        depth = len(kernels)

        def parts(flat: np.ndarray) -> list[list[np.ndarray]]:
            views = [v.reshape(s) for v, s in zip(np.split(flat, ends[:-1]), shapes, strict=True)]
            edges = [0, depth, 2 * depth, 3 * depth - 1, len(views)]
            return [views[start:end] for start, end in zip(edges, edges[1:], strict=False)]

        weights, gradients = np.zeros((2, ends[-1]), np.float32)
        self.kernels, self.biases, self.gammas, self.betas = parts(weights)
        self.d_kernels, self.d_biases, self.d_gammas, self.d_betas = parts(gradients)
        for kernel in self.kernels:
            limit = math.sqrt(6 / sum(kernel.shape))
            kernel[:] = random.uniform(-limit, limit, kernel.shape)
        for gamma in self.gammas:
            gamma[:] = 1
        self.means = [np.zeros(width, np.float32) for width in settings.units]
        self.variances = [np.ones(width, np.float32) for width in settings.units]
        self.adam = _Adam(weights, gradients, int(ends[depth - 2]), settings)

    def get_weights(self) -> list[np.ndarray]:
        """Copies, in the order of Keras's `set_weights`."""
        kinds = self.kernels, self.biases, self.gammas, self.betas, self.means, self.variances
        hidden = [array for layer in zip(*kinds, strict=False) for array in layer]
        return [array.copy() for array in (*hidden, self.kernels[-1], self.biases[-1])]

    def epoch(self, features: np.ndarray, labels: np.ndarray, class_weights: np.ndarray) -> None:
        """Batches are nearly equal, since BatchNorm learns nonsense from a last batch of one."""
        order = self.random.permutation(len(labels))
        for rows in np.array_split(order, math.ceil(len(order) / BATCH)):
            self.step(features[rows], labels[rows], class_weights[labels[rows]])

    def step(self, x: np.ndarray, labels: np.ndarray, sample_weights: np.ndarray) -> None:
        size, tape = len(x), []
        ones = np.ones(size, np.float32)  # A product with these is the quickest sum of rows.
        average = ones / size
        for layer, rate in enumerate(self.settings.dropout):
            normal = x @ self.kernels[layer]
            normal += self.biases[layer]
            active = (normal > 0).astype(np.float32)
            normal *= active
            mean = average @ normal
            normal -= mean
            variance = average @ np.square(normal)
            inverse = 1 / np.sqrt(variance + NORM_EPSILON)
            normal *= inverse
            for moving, now in ((self.means[layer], mean), (self.variances[layer], variance)):
                moving += (1 - NORM_MOMENTUM) * (now - moving)
            kept = self.dropout_mask(normal.shape, rate) if rate else None
            tape.append((x, active, normal, inverse, kept))
            x = normal * self.gammas[layer]
            x += self.betas[layer]
            if kept is not None:
                x *= kept

        delta = x @ self.kernels[-1] + self.biases[-1]
        delta = np.exp(delta - delta.max(axis=1, keepdims=True))
        delta /= delta.sum(axis=1, keepdims=True)
        delta[np.arange(size), labels] -= 1
        delta *= (sample_weights * average)[:, None]

        for layer in reversed(range(len(self.kernels))):
            np.matmul(x.T, delta, out=self.d_kernels[layer])
            np.matmul(ones, delta, out=self.d_biases[layer])
            if not layer:
                break
            delta = delta @ self.kernels[layer].T
            x, active, normal, inverse, kept = tape[layer - 1]
            if kept is not None:
                delta *= kept
            d_beta = np.matmul(ones, delta, out=self.d_betas[layer - 1])
            d_gamma = np.matmul(ones, delta * normal, out=self.d_gammas[layer - 1])
            normal *= d_gamma / size
            delta -= normal
            delta -= d_beta / size
            delta *= self.gammas[layer - 1] * inverse
            delta *= active
        self.adam.step()

    def dropout_mask(self, shape: tuple[int, ...], rate: float) -> np.ndarray:
        """Each 64 random bits decide for four units."""
        count = math.prod(shape)
        draws = self.random.bit_generator.random_raw(-(-count // 4)).view(np.uint16)
        kept = draws[:count].reshape(shape) >= round(rate * 2**16)
        return kept.astype(np.float32) * np.float32(1 / (1 - rate))

    def logits(self, features: np.ndarray) -> np.ndarray:
        parts = np.array_split(features, math.ceil(len(features) / ROWS_TO_SCORE))
        return np.concatenate([self._logits(part) for part in parts])

    def _logits(self, x: np.ndarray) -> np.ndarray:
        for layer, gamma in enumerate(self.gammas):
            scale = gamma / np.sqrt(self.variances[layer] + NORM_EPSILON)
            x = np.maximum(x @ self.kernels[layer] + self.biases[layer], 0)
            x *= scale
            x += self.betas[layer] - self.means[layer] * scale
        return x @ self.kernels[-1] + self.biases[-1]
