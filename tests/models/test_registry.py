import json
import sys

import pytest

from amdkit.errors import UserError
from amdkit.models.registry import NETWORKS, build_model, find_network


def test_networks_are_looked_up_and_listed_without_keras(python):
    code = (
        "import sys; sys.modules['keras'] = None\n"
        "from amdkit.models.registry import find_network; find_network('mine:build')\n"
        "from amdkit.cli import main; sys.exit(main(['models', '--json']))"
    )
    listed = json.loads(python("-c", code).stdout)
    counts = {row["name"]: row["parameters"] for row in listed}
    assert list(counts) == list(NETWORKS)
    assert counts["vgg16"] == 14_718_275 and {type(count) for count in counts.values()} == {int}


def test_a_misspelt_name_gets_a_suggestion():
    with pytest.raises(UserError, match="Did you mean resnet18"):
        find_network("ResNet-18")


@pytest.mark.parametrize("name", NETWORKS)
def test_too_small_an_image_states_the_minimum(name):
    smallest = NETWORKS[name].min_size
    with pytest.raises(UserError, match=f"at least {smallest}"):
        build_model(name, 3, smallest - 1)


def test_swin_states_its_step():
    with pytest.raises(UserError, match="multiple of 32"):
        build_model("swin", 3, 250)


def test_a_missing_extra_names_itself(monkeypatch):
    monkeypatch.setitem(sys.modules, "keras_hub", None)
    with pytest.raises(UserError, match="'hub' extra"):
        build_model("swin", 3, 224)


def test_a_fusion_network_has_its_backbones_limits():
    swin, plain = (find_network(f"gradcam-fusion+{name}") for name in ("swin", "alexnet"))
    assert (swin.min_size, swin.size_step, swin.extra, swin.pretrained) == (224, 32, "hub", True)
    assert not plain.pretrained
    with pytest.raises(UserError, match="--backbone cannot be gradcam-fusion"):
        find_network("gradcam-fusion+gradcam-fusion")
