import pytest
import timm
import torch
import torchvision
from safetensors.torch import load_file

from pdml import PdmlError
from pdml.models.backbone import Backbone, preprocessing_for
from tests.support import BACKBONE, random_network


def backbone(name=BACKBONE, stages=(-1,), weights=False, size=64):
    return Backbone(name, stages, preprocessing_for(name, size, None), weights)


@pytest.mark.parametrize("pooling", ["avg", "avg_max"])
def test_a_cams_mean_is_its_unnormalised_embedding_entry(pooling):
    network = random_network(pooling=pooling)
    features = network.features(torch.rand(2, 3, 64, 64))
    means = torch.stack([cams.mean((2, 3)) for cams in network.cams(features)], dim=1)
    torch.testing.assert_close(means, network.project(features), atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize(
    ("name", "size"),
    [
        ("resnet18", 64),
        ("test_convnext", 64),
        ("test_vit", 64),
        ("vit_small_patch14_dinov2", 56),
        ("swin_tiny_patch4_window7_224", 64),
        ("densenet121", 64),
        ("googlenet", 64),
    ],
)
def test_backbones_give_three_levels_and_freeze_their_first_stage(name, size):
    network = random_network(backbone=name, size=size)
    items = network(torch.rand(2, 3, size, size))
    assert items.levels.shape == (2, 3, 16)
    assert items.spreads.isfinite().all()
    assert (
        min(network.backbone.channels) > 16
    )  # and not a map's height, as in a channels-last model
    network.backbone.requires_grad_(True).freeze_stages(1)
    learning = [parameter.requires_grad for parameter in network.backbone.parameters()]
    assert learning == sorted(learning)
    assert 0 < sum(learning) < len(learning)


def test_each_backbone_has_its_own_normalisation():
    assert preprocessing_for("resnet18.tv_in1k", 64, None).mean == (0.485, 0.456, 0.406)
    assert preprocessing_for("vit_small_patch16_224", 64, None).mean == (0.5, 0.5, 0.5)


def test_local_weights_give_the_backbones_own_features(weights):
    reference = timm.create_model(BACKBONE).eval()
    reference.load_state_dict(load_file(weights))
    ours, images = backbone(stages=(), weights=weights), torch.rand(2, 3, 64, 64)
    expected = reference.forward_head(reference.forward_features((images - 0.5) / 0.5), True)
    torch.testing.assert_close(ours(images)[0].flatten(1), expected)


def test_googlenet_reads_torchvisions_checkpoint(tmp_path):
    reference = torchvision.models.googlenet(transform_input=True, init_weights=False).eval()
    torch.save(reference.state_dict(), tmp_path / "googlenet.pth")
    reference.fc, images = torch.nn.Identity(), torch.rand(1, 3, 64, 64)
    standard = torchvision.transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    ours = backbone("googlenet", (), tmp_path / "googlenet.pth")
    torch.testing.assert_close(ours(images)[0].flatten(1), reference(standard(images)))


def test_weights_that_cannot_be_fetched_name_the_way_out(monkeypatch):
    def offline(*args, **kwargs):
        raise ConnectionError("no network")

    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", offline)
    with pytest.raises(PdmlError, match=r"(?s)could not fetch.*model\.weights"):
        backbone(weights=True)


@pytest.mark.parametrize("stages", [(), (-1,)])
def test_another_backbones_weights_are_refused(weights, stages):
    with pytest.raises(PdmlError, match="does not hold weights for resnet18"):
        backbone("resnet18", stages, weights)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "resnet19"}, "model.backbone"),
        ({"name": "resnet18.no_such_tag"}, "model.backbone"),
        ({"stages": (-1, -2)}, "model.stages"),
        ({"stages": (9,)}, "model.stages"),
    ],
)
def test_wrong_settings_are_named(options, message):
    with pytest.raises(PdmlError, match=message):
        backbone(**options)
