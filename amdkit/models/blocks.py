"""Pieces that several networks share."""

import keras
from keras import KerasTensor, layers

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


def pixel_input(image_size: int) -> KerasTensor:
    """Every network takes RGB pixels from 0 to 255 and scales them itself."""
    return keras.Input((image_size, image_size, 3), name="pixels")


def standardise(pixels: KerasTensor) -> KerasTensor:
    return layers.Rescaling(
        scale=[1 / (255 * s) for s in IMAGENET_STD],
        offset=[-m / s for m, s in zip(IMAGENET_MEAN, IMAGENET_STD, strict=True)],
        name="standardise",
    )(pixels)


def centre(pixels: KerasTensor) -> KerasTensor:
    return layers.Rescaling(1 / 127.5, offset=-1, name="centre")(pixels)


def relu(x: KerasTensor, name: str) -> KerasTensor:
    return layers.ReLU(name=name)(x)


def pool(x: KerasTensor) -> KerasTensor:
    """The mean over a feature map's positions, or over a sequence's tokens."""
    kind = layers.GlobalAveragePooling2D if len(x.shape) == 4 else layers.GlobalAveragePooling1D
    return kind(name="pool")(x)


def squeeze_excite(x: KerasTensor, hidden: int, name: str) -> KerasTensor:
    channels = x.shape[-1]
    gate = layers.GlobalAveragePooling2D(keepdims=True, name=f"{name}_pool")(x)
    gate = layers.Conv2D(hidden, 1, activation="relu", name=f"{name}_fc1")(gate)
    gate = layers.Conv2D(channels, 1, activation="sigmoid", name=f"{name}_fc2")(gate)
    return layers.Multiply(name=f"{name}_scale")([x, gate])


def classifier(pixels: KerasTensor, features: KerasTensor, classes: int, name: str) -> keras.Model:
    """Add the head. Calibration and heatmaps rely on the layer named `logits`."""
    logits = layers.Dense(classes, dtype="float32", name="logits")(features)
    return close_network(pixels, logits, name)


def close_network(pixels: KerasTensor, logits: KerasTensor, name: str) -> keras.Model:
    probabilities = layers.Activation("softmax", dtype="float32", name="probabilities")(logits)
    return keras.Model(pixels, probabilities, name=name)


def conv_norm(
    x: KerasTensor,
    filters: int,
    kernel: int,
    names: tuple[str, str],
    stride: int = 1,
    groups: int = 1,
) -> KerasTensor:
    """A convolution and its BatchNorm, with PyTorch's padding and epsilon."""
    conv_name, norm_name = names
    if stride > 1 and kernel > 1:
        # Strided "same" pads one side only, which would shift pretrained filters by a pixel.
        x = layers.ZeroPadding2D(kernel // 2, name=f"{conv_name}_pad")(x)
    padding = "same" if stride == 1 else "valid"
    x = layers.Conv2D(
        filters, kernel, stride, padding, groups=groups, use_bias=False, name=conv_name
    )(x)
    return batch_norm(x, norm_name)


def layer_norm(x: KerasTensor, name: str) -> KerasTensor:
    """With timm's epsilon."""
    return layers.LayerNormalization(epsilon=1e-6, name=name)(x)


def batch_norm(x: KerasTensor, name: str) -> KerasTensor:
    """With the epsilon of PyTorch and MATLAB, which is not Keras's."""
    return layers.BatchNormalization(epsilon=1e-5, name=name)(x)
