"""The networks that amdkit knows by name. Importing this loads no Keras."""

from __future__ import annotations

import difflib
import importlib
import itertools
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from amdkit.errors import UserError
from amdkit.models.earlier_runs import refuse_trained_file

if TYPE_CHECKING:
    import keras

FUSION_MODEL, RETINA_MODEL = "gradcam-fusion", "retina-convnext"
# Where the paper's 75 frozen layers end, and the same depth in timm's ResNet-50.
FUSION_FREEZE = {"resnet50v2": "conv3_block4_preact_bn", "resnet50-timm": "layer2_2_out"}


@dataclass(frozen=True)
class Network:
    """Where a network's code lives.

    The module has `build(classes, image_size, **options)`, and, if the network is `pretrained`,
    `load_pretrained(model, weights, **options)`, which takes "imagenet" or a path and returns
    the name of the weights' source.

    `parameters` is for three classes at 224 px, with BatchNorm's statistics. It is written down,
    since building every network takes half a minute, and a test counts each one against it.
    """

    module: str
    parameters: int | None
    about: str
    options: dict[str, Any] = field(default_factory=dict)
    pretrained: bool = False
    min_size: int = 32
    size_step: int = 1  # The image size must be a multiple of this.
    extra: str | None = None  # The optional dependency that it needs.
    freeze: str | None = None  # The layer up to which fine-tuning freezes by default.
    epochs: int = 8  # The usual number from pretrained weights.
    settings: dict[str, Any] = field(default_factory=dict)  # Where its defaults are its own.


def _convmixer(parameters: int, about: str, **parts: bool) -> Network:
    return Network("amd_convmixer", parameters, about, parts, min_size=12)


def _application(parameters: int, name: str, scaling: str, **facts: Any) -> Network:
    options = {"application": name, "scaling": scaling}
    about = f"{name} from keras.applications"
    return Network("applications", parameters, about, options, pretrained=True, **facts)


def _hub(parameters: int, name: str, about: str, **facts: Any) -> Network:
    return Network("hub", parameters, about, {"name": name}, pretrained=True, extra="hub", **facts)


NETWORKS: dict[str, Network] = {
    "amd-convmixer": _convmixer(
        1_650_855, "Inception (MIM), squeeze-and-excitation (DSEB) and ConvMixer (CM)"
    ),
    "amd-convmixer-mim-only": _convmixer(342_371, "Ablation 1: MIM alone", dseb=False, cm=False),
    "amd-convmixer-dseb-only": _convmixer(75_303, "Ablation 2: DSEB alone", mim=False, cm=False),
    "amd-convmixer-cm-only": _convmixer(1_431_779, "Ablation 3: CM alone", mim=False, dseb=False),
    "amd-convmixer-no-mim": _convmixer(1_383_207, "Ablation 4: DSEB and CM", mim=False),
    "amd-convmixer-no-dseb": _convmixer(1_699_427, "Ablation 5: MIM and CM", dseb=False),
    "amd-convmixer-no-cm": _convmixer(342_951, "Ablation 6: MIM and DSEB", cm=False),
    "turkernext": Network("turkernext", 1_629_795, "Attention TurkerNeXt, a small gated ConvNeXt"),
    "self-attentionnext": Network(
        "self_attentionnext", 10_001_987, "Convolutional attention with an inverted bottleneck"
    ),
    "self-attentionnext-no-attention": Network(
        "self_attentionnext",
        3_242_627,
        "Ablation 1: the inverted bottleneck alone",
        {"attention": False},
    ),
    "self-attentionnext-no-bottleneck": Network(
        "self_attentionnext", 3_765_059, "Ablation 2: the attention alone", {"bottleneck": False}
    ),
    "rvm-gsm": Network(
        "rvm_gsm", 28_353_584, "RegNet and ViT-P in parallel, fused by an MLP", pretrained=True
    ),
    FUSION_MODEL: Network(
        "gradcam_fusion",
        23_827_459,
        "ResNet50V2 and Grad-CAM features, then five classifiers (needs the fusion extra)",
        {"backbone": "resnet50v2"},
        pretrained=True,
        freeze=FUSION_FREEZE["resnet50v2"],
    ),
    RETINA_MODEL: Network(
        "retina_convnext",
        1_491_243,
        "The default for B-scans: part of ConvNeXt-Atto, on the levelled retina",
        pretrained=True,
        freeze="stages_0_blocks_1_out",
        epochs=20,
        settings={
            "batch_size": 16,
            "learning_rate": 3e-4,
            "plateau_patience": 0,
            "patience": 0,
            "settle": 0.75,
            "label_smoothing": 0.05,
            "augment": ["flip", "rotate", "shift", "device"],
        },
    ),
    "resnet18": Network(
        "resnet",
        11_187_651,
        "ResNet-18 as in timm",
        {"depth": 18},
        pretrained=True,
        freeze="layer1_1_out",
    ),
    "resnet50-timm": Network(
        "resnet", 23_567_299, "ResNet-50 as in timm", {"depth": 50}, pretrained=True
    ),
    "regnet": Network("regnet", 17_994_037, "RegNetY-3.2GF as in timm", pretrained=True),
    "vit": Network("vit", 5_524_995, "ViT-Tiny/16 as in timm", pretrained=True),
    "alexnet": Network("alexnet", 57_016_131, "AlexNet, with one tower", min_size=63),
    "shufflenet": Network("shufflenet", 932_091, "ShuffleNet 1x, with three groups"),
    "vgg16": _application(14_718_275, "VGG16", "caffe"),
    "resnet50": _application(23_602_051, "ResNet50", "caffe"),
    "resnet101": _application(42_672_515, "ResNet101", "caffe"),
    "resnet50v2": _application(23_579_139, "ResNet50V2", "centre"),
    "inceptionv3": _application(21_817_123, "InceptionV3", "centre", min_size=75),
    "densenet121": _application(7_044_675, "DenseNet121", "standardise"),
    "densenet201": _application(18_335_427, "DenseNet201", "standardise"),
    "efficientnetb0": _application(4_058_534, "EfficientNetB0", "own"),
    "efficientnetb7": _application(64_115_610, "EfficientNetB7", "own"),
    "efficientnetv2": _application(5_928_275, "EfficientNetV2B0", "own"),
    "mobilenet": _application(3_236_035, "MobileNet", "centre"),
    "mobilenetv2": _application(2_266_947, "MobileNetV2", "centre"),
    "convnexttiny": _application(27_825_507, "ConvNeXtTiny", "own"),
    "darknet53": _hub(40_623_715, "darknet53", "DarkNet53 (needs the hub extra)"),
    "swin": _hub(27_521_661, "swin", "Swin-Tiny (needs the hub extra)", min_size=224, size_step=32),
}

_registered: dict[str, Network] = {}


def register_model(model: keras.Model | Callable[..., keras.Model]) -> str:
    """A name for your own model, or for a function that makes one, that `build_model` accepts."""
    if not callable(model):
        raise UserError(
            f"The model must be a name, a Keras model or a function, not a {type(model).__name__}."
        )
    for name, network in _registered.items():
        if network.options["source"] is model:
            return name
    given = getattr(model, "__name__", None) or getattr(model, "name", "model")
    # Without Keras's running number, a restarted script gets the same name and can resume.
    name = stem = "own-" + re.sub(r"_\d+$|[^\w-]", "", given)
    numbers = itertools.count(2)
    while name in _registered:
        name = f"{stem}-{next(numbers)}"
    _registered[name] = _own(model, name)
    return name


def find_network(name: str) -> Network:
    if network := NETWORKS.get(name) or _registered.get(name):
        return network
    if (backbone := name.removeprefix(f"{FUSION_MODEL}+")) != name:
        return _fusion_on(backbone)
    where, _, function = name.rpartition(":")
    if where and function.isidentifier():
        if where.endswith(".py") and not Path(where).expanduser().is_file():
            raise UserError(f"There is no file {where}. Check the path in --model {name}.")
        return _own(name, name)
    close = difflib.get_close_matches(name.lower(), NETWORKS, n=1)
    raise UserError(
        f"There is no model named '{name}'. {f'Did you mean {close[0]}? ' if close else ''}"
        "`amdkit models` lists them; name your own as module:function or file.py:function."
    )


def check_image_size(name: str, image_size: int) -> None:
    network = find_network(name)
    if image_size < network.min_size or image_size % network.size_step:
        step = f" and a multiple of {network.size_step}" if network.size_step > 1 else ""
        raise UserError(
            f"{name} cannot take images of {image_size} pixels. "
            f"Give an --image-size that is at least {network.min_size}{step}."
        )


def build_model(name: str, classes: int, image_size: int) -> keras.Model:
    """A classifier from pixels (0 to 255) to probabilities. Built-in ones get random weights."""
    check_image_size(name, image_size)
    network = find_network(name)
    return _module_of(network).build(classes, image_size, **network.options)


def load_weights(name: str, model: keras.Model, weights: str) -> str | None:
    """Load `weights` ("none", "imagenet" or a path) into `model`, and name their source."""
    if weights == "none":
        return None
    network = find_network(name)
    if weights != "imagenet":
        weights = str(Path(weights).expanduser())
        if not Path(weights).exists():
            raise UserError(f"There is no {weights}. --weights takes none, imagenet or a path.")
        refuse_trained_file(Path(weights))
    if not network.pretrained:
        own = " It starts from the weights that it comes with." if network.module == "own" else ""
        raise UserError(f"amdkit has no pretrained weights for {name}.{own} Use --weights none.")
    return _module_of(network).load_pretrained(model, weights, **network.options)


def _fusion_on(backbone: str) -> Network:
    network = find_network(backbone)
    if network.module == "gradcam_fusion":
        raise UserError(f"--backbone cannot be {backbone}. Name a network, such as resnet50v2.")
    return replace(
        network,
        module="gradcam_fusion",
        parameters=None,
        options={"backbone": backbone},
        freeze=FUSION_FREEZE.get(backbone, network.freeze),
    )


def _own(source: Any, label: str) -> Network:
    return Network("own", None, "Your own network", {"source": source, "label": label}, min_size=1)


def _module_of(network: Network) -> ModuleType:
    return importlib.import_module(f"amdkit.models.{network.module}")
