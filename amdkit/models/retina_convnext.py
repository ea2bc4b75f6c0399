"""The default for B-scans: three stages of timm's ConvNeXt-Atto, on the levelled retina."""

import keras
from keras import KerasTensor, layers

from amdkit.models.blocks import close_network, layer_norm, pixel_input
from amdkit.models.pretrained import matching, move_tensors, read_checkpoint, source_name
from amdkit.models.retina_strip import retina_strip

REPOSITORY = "timm/convnext_atto.d2_in1k"
WIDTH, STRIDE = 40, 16
BLOCKS = (2, 2, 6)  # The checkpoint's fourth stage did not help.
HEAD_PACE = 5.0  # Under Adam, larger inputs make the new head learn that much faster.


def block(x: KerasTensor, name: str) -> KerasTensor:
    width = x.shape[-1]
    y = layers.DepthwiseConv2D(7, padding="same", name=f"{name}_conv_dw")(x)
    y = layer_norm(y, f"{name}_norm")
    y = layers.Conv2D(4 * width, 1, activation="gelu", name=f"{name}_mlp_fc1")(y)
    y = layers.Conv2D(width, 1, name=f"{name}_mlp_fc2")(y)
    return layers.Add(name=f"{name}_out")([x, y])


def build(classes: int, image_size: int) -> keras.Model:
    pixels = pixel_input(image_size)
    x = layers.Conv2D(WIDTH, 4, 4, name="stem_0")(retina_strip(pixels, STRIDE))
    x = layer_norm(x, "stem_1")
    for stage, blocks in enumerate(BLOCKS):
        if stage:
            x = layer_norm(x, f"stages_{stage}_downsample_0")
            x = layers.Conv2D(WIDTH * 2**stage, 2, 2, name=f"stages_{stage}_downsample_1")(x)
        for index in range(blocks):
            x = block(x, f"stages_{stage}_blocks_{index}")
    # A mean would dilute a small finding, and the more so the wider the scan.
    x = layer_norm(layers.GlobalMaxPooling2D(name="strongest")(x), "pool")
    x = layers.Rescaling(HEAD_PACE, name="head_pace")(x)
    quiet = keras.initializers.RandomNormal(stddev=2e-4)  # A loud head spoils the backbone.
    logits = layers.Dense(classes, kernel_initializer=quiet, dtype="float32", name="logits")(x)
    return close_network(pixels, logits, "retina_convnext")


def load_pretrained(model: keras.Model, weights: str) -> str:
    tensors = read_checkpoint(REPOSITORY, weights)
    tensors = {name: t for name, t in tensors.items() if not name.startswith(("stages_3", "head"))}
    with matching(REPOSITORY):
        tensors["stem_0_weight"] = tensors["stem_0_weight"].sum(axis=1, keepdims=True)
        # Keras has no stock layer for a block's last scaling, so it joins the convolution before.
        for name in [name.removesuffix("_gamma") for name in tensors if name.endswith("_gamma")]:
            scale = tensors.pop(f"{name}_gamma")
            tensors[f"{name}_mlp_fc2_weight"] *= scale[:, None, None, None]
            tensors[f"{name}_mlp_fc2_bias"] *= scale
        for name in [name for name in tensors if name.endswith("conv_dw_weight")]:
            tensors[name] = tensors[name].swapaxes(0, 1)
        move_tensors(tensors, (x for x in model.layers if x.name.startswith(("stem", "stages"))))
    return source_name(REPOSITORY, weights)
