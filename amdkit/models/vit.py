"""ViT-Tiny/16 as timm builds it, with its layer names so that its checkpoint loads."""

import math

import keras
import numpy as np
from keras import KerasTensor, layers, ops
from PIL import Image

from amdkit.models.blocks import centre, classifier, layer_norm, pixel_input
from amdkit.models.pretrained import Tensors, matching, move_tensors, read_checkpoint, source_name

REPOSITORY = "timm/vit_tiny_patch16_224.augreg_in21k_ft_in1k"
PREFIX = "vit_"
PATCH, WIDTH, HEADS, DEPTH = 16, 192, 3, 12


def learned_tokens(ones: KerasTensor, count: int, name: str) -> KerasTensor:
    """Keras has no layer that is only a weight, but a dense layer fed with 1 gives its kernel."""
    start = keras.initializers.TruncatedNormal(stddev=0.02)
    return layers.EinsumDense("bi,itd->btd", (count, WIDTH), kernel_initializer=start, name=name)(
        ones
    )


def block(x: KerasTensor, name: str) -> KerasTensor:
    y = layer_norm(x, f"{name}_norm1")
    y = layers.MultiHeadAttention(HEADS, WIDTH // HEADS, name=f"{name}_attn")(y, y)
    x = layers.Add(name=f"{name}_attended")([x, y])
    y = layers.Dense(4 * WIDTH, name=f"{name}_mlp_fc1")(layer_norm(x, f"{name}_norm2"))
    y = layers.Activation("gelu", name=f"{name}_mlp_gelu")(y)
    y = layers.Dense(WIDTH, name=f"{name}_mlp_fc2")(y)
    return layers.Add(name=f"{name}_out")([x, y])


def encoder(patches: KerasTensor) -> KerasTensor:
    """From a grid of embedded patches to tokens, the class token first."""
    count = patches.shape[1] * patches.shape[2]
    x = layers.Reshape((count, WIDTH), name=f"{PREFIX}patches")(patches)
    ones = ops.ones_like(x[:, 0, :1])
    class_token = learned_tokens(ones, 1, f"{PREFIX}cls_token")
    x = layers.Concatenate(axis=1, name=f"{PREFIX}tokens")([class_token, x])
    positions = learned_tokens(ones, count + 1, f"{PREFIX}pos_embed")
    x = layers.Add(name=f"{PREFIX}placed")([x, positions])
    for index in range(DEPTH):
        x = block(x, f"{PREFIX}blocks_{index}")
    return layer_norm(x, f"{PREFIX}norm")


def build(classes: int, image_size: int) -> keras.Model:
    pixels = pixel_input(image_size)
    patches = layers.Conv2D(WIDTH, PATCH, PATCH, name=f"{PREFIX}patch_embed_proj")(centre(pixels))
    features = layers.Identity(name="pool")(encoder(patches)[:, 0])
    return classifier(pixels, features, classes, "vit")


def resize_positions(positions: np.ndarray, tokens: int) -> np.ndarray:
    """Resample the grid of position embeddings, as timm does, and keep the class token's."""
    old, new = math.isqrt(positions.shape[1] - 1), math.isqrt(tokens - 1)
    planes = positions[0, 1:].T.reshape(WIDTH, old, old).astype("float32")
    resized = [Image.fromarray(p).resize((new, new), Image.Resampling.BICUBIC) for p in planes]
    grid = np.stack([np.asarray(plane) for plane in resized], axis=-1).reshape(1, -1, WIDTH)
    return np.concatenate([positions[:, :1], grid], axis=1)


def attention_weights(tensors: Tensors, name: str) -> list[np.ndarray]:
    """timm joins query, key and value in one matrix, where Keras has one of each, split by head."""
    kernels = tensors.pop(f"{name}_qkv_weight").reshape(3, HEADS, WIDTH // HEADS, WIDTH)
    biases = tensors.pop(f"{name}_qkv_bias").reshape(3, HEADS, -1)
    weights = []
    for kernel, bias in zip(kernels, biases, strict=True):
        weights += [kernel.transpose(2, 0, 1), bias]
    output = tensors.pop(f"{name}_proj_weight").T.reshape(HEADS, -1, WIDTH)
    return [*weights, output, tensors.pop(f"{name}_proj_bias")]


def load_pretrained(model: keras.Model, weights: str, patch_embedding: bool = True) -> str:
    tensors = read_checkpoint(REPOSITORY, weights)
    if not patch_embedding:
        tensors = {name: t for name, t in tensors.items() if not name.startswith("patch_embed")}
    plain = []
    with matching(REPOSITORY):
        for layer in model.layers:
            name = layer.name.removeprefix(PREFIX)
            if isinstance(layer, layers.MultiHeadAttention):
                layer.set_weights(attention_weights(tensors, name))
            elif name == "cls_token":
                layer.set_weights([tensors.pop(name)])
            elif name == "pos_embed":
                layer.set_weights([resize_positions(tensors.pop(name), layer.kernel.shape[1])])
            elif layer.name.startswith(PREFIX):
                plain.append(layer)
        move_tensors(tensors, plain, PREFIX)
    return source_name(REPOSITORY, weights)
