import pytest
import torch

from pdml import PdmlError
from pdml.network.cut import cut_backbone, freeze
from tests.support import PHOTOS, RESNET, VIT, random_network

ONE_NATIVE = {"levels": 1, "pooling": "native"}


@pytest.mark.parametrize(
    ("options", "trunk_shape"),
    [
        (PHOTOS, (17, 64)),
        (PHOTOS | {"frozen_stages": None}, (17, 64)),
        ({"backbone": VIT, "pooling": "avg_max", "frozen_stages": 2}, (17, 64)),
        ({"backbone": VIT, "frozen_stages": 6} | ONE_NATIVE, (17, 64)),
        ({"backbone": VIT, "frozen_stages": None} | ONE_NATIVE, (64, 1, 1)),
        ({"frozen_stages": 2}, (32, 16, 16)),
        ({"frozen_stages": -1}, (48, 8, 8)),  # the lowest level comes first
        ({"frozen_stages": 3} | ONE_NATIVE, (48, 8, 8)),
        ({"backbone": "test_convnext", "frozen_stages": 2}, (32, 8, 8)),
        ({"backbone": "test_efficientnet", "frozen_stages": 2}, (24, 16, 16)),
        ({"backbone": "swin_tiny_patch4_window7_224", "frozen_stages": 1}, (16, 16, 96)),
        ({"backbone": "googlenet", "frozen_stages": 3}, (3, 64, 64)),  # a traced graph, not a chain
        ({"backbone": "deit_tiny_distilled_patch16_224"} | {"frozen_stages": 2}, (18, 192)),
        ({"backbone": "eva02_tiny_patch14_224", "frozen_stages": 2}, (17, 192)),
        ({"frozen_stages": 0}, (3, 64, 64)),
    ],
)
def test_the_top_of_the_trunk_is_the_backbone(options, trunk_shape):
    backbone, images = random_network(**options).backbone, torch.rand(2, 3, 64, 64)
    cut = cut_backbone(backbone)
    hidden = cut.trunk(images)
    assert hidden.shape[1:] == trunk_shape
    torch.testing.assert_close(cut.top(hidden), backbone(images))


@pytest.mark.parametrize("name", [RESNET, VIT, "test_convnext", "densenet121", "googlenet"])
def test_freezing_stops_the_first_stages_and_all_of_the_trunk(name):
    backbone = random_network(backbone=name, frozen_stages=1).backbone.requires_grad_(True)
    freeze(backbone)
    learning = [parameter.requires_grad for parameter in backbone.parameters()]
    assert learning == sorted(learning)
    assert 0 < sum(learning) < len(learning)
    assert not cut_backbone(backbone).trunk(torch.rand(1, 3, 64, 64)).requires_grad


def test_the_top_takes_any_patches_in_any_order():
    network = random_network(**PHOTOS)
    cut = cut_backbone(network.backbone)
    hidden = cut.trunk(torch.rand(2, 3, 64, 64))
    shuffled = cut.keep_patches(hidden, torch.rand(2, 16).argsort())
    torch.testing.assert_close(network.pool(cut.top(shuffled)), network.pool(cut.top(hidden)))
    few = cut.keep_patches(hidden, torch.tensor([[0, 5, 15], [3, 2, 1]]))
    assert torch.equal(few[1], hidden[1, [0, 4, 3, 2]])
    assert cut.top(few)[-1].shape == (2, 128, 1, 3)


def test_more_frozen_stages_than_there_are_is_named():
    with pytest.raises(PdmlError, match="frozen_stages is -7, and this backbone has 6"):
        cut_backbone(random_network(backbone=VIT, frozen_stages=-7).backbone)
