import json

import pytest
import timm
import torch
import torchvision
from safetensors.torch import load_file

from pdml import PdmlError
from pdml.network.architecture import Architecture
from pdml.network.backbone import Backbone
from pdml.network.pretrained import hub_config, preprocessing_for
from pdml.network.storage import load_network, save_network
from pdml.training.building import pretrained_network
from tests.support import PHOTOS, RESNET, VIT, random_network


def backbone(name=RESNET, stages=(-1,), weights=False, size=64, pooling="avg"):
    architecture = Architecture(name, stages or (-1,), pooling if stages else "native", 16, 4)
    return Backbone(architecture, preprocessing_for(name, size, None), weights)


@pytest.mark.parametrize("options", [{"pooling": "avg"}, {"pooling": "avg_max"}, PHOTOS])
def test_a_cams_mean_is_its_unnormalised_embedding_entry(options):
    network = random_network(**options)
    features = network.backbone(torch.rand(2, 3, 64, 64))
    means = torch.stack([cams.mean((2, 3)) for cams in network.cams(features)], dim=1)
    torch.testing.assert_close(means, network.project(network.pool(features)), atol=1e-4, rtol=1e-5)


def test_token_pooling_joins_the_class_token_to_the_mean_patch_without_the_registers():
    network = random_network(1, "token_avg", "vit_small_patch14_reg4_dinov2", size=28)
    backbone, images = network.backbone, torch.rand(2, 3, 28, 28)
    tokens = backbone.net.forward_features((images - backbone.mean) / backbone.std)
    expected = torch.cat([tokens[:, 0], tokens[:, 5:].mean(1)], dim=1)
    torch.testing.assert_close(network.pool(backbone(images))[0], expected)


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
def test_backbones_give_three_levels(name, size):
    network = random_network(backbone=name, size=size)
    items = network(torch.rand(2, 3, size, size))
    assert items.levels.shape == (2, 3, 16)
    assert items.spreads.isfinite().all()
    assert (
        min(network.backbone.channels) > 16
    )  # and not a map's height, as in a channels-last model


def test_each_backbone_has_its_own_normalisation():
    assert preprocessing_for("resnet18.tv_in1k", 64, None).mean == (0.485, 0.456, 0.406)
    assert preprocessing_for("vit_small_patch16_224", 64, None).mean == (0.5, 0.5, 0.5)


def test_local_weights_give_the_backbones_own_features(weights_of):
    weights, reference = weights_of(RESNET), timm.create_model(RESNET).eval()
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


def test_weights_that_cannot_be_fetched_name_the_way_out(monkeypatch, tiny):
    def offline(*args, **kwargs):
        raise ConnectionError("no network")

    monkeypatch.setattr(timm.models._builder, "load_state_dict_from_hf", offline)
    with pytest.raises(PdmlError, match=r"(?s)could not fetch.*model\.weights"):
        pretrained_network(tiny({"model.weights": None}))


@pytest.mark.parametrize("stages", [(), (-1,)])
def test_another_backbones_weights_are_refused(weights_of, stages):
    with pytest.raises(PdmlError, match="does not hold weights for resnet18"):
        backbone("resnet18", stages, weights_of(RESNET))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "resnet19"}, "model.backbone"),
        ({"name": "resnet18.no_such_tag"}, "model.backbone"),
        ({"stages": (-1, -2)}, "model.stages"),
        ({"stages": (9,)}, "model.stages"),
        ({"name": VIT, "stages": (9,), "pooling": "token_avg"}, "model.stages"),
        ({"pooling": "token_avg"}, "token_avg needs a plain ViT"),
    ],
)
def test_wrong_settings_are_named(options, message):
    with pytest.raises(PdmlError, match=message):
        backbone(**options)


def test_a_size_that_cuts_a_patch_is_refused_but_a_stored_model_of_it_loads(tiny, tmp_path):
    name = "vit_small_patch14_dinov2"
    stored = random_network(1, "native", name, size=40)
    with pytest.raises(PdmlError, match=r"14 px patch.*choose 28 or 42"):
        stored.backbone.require_whole_patches()
    save_network(stored, tmp_path / "model")
    assert load_network(tmp_path / "model")[0].preprocessing.size == 40
    with pytest.raises(PdmlError, match="image_size 72"):
        pretrained_network(tiny({"model.image_size": 72}))


def test_a_hub_backbone_is_built_as_its_config_says_and_then_loads_offline(
    tiny, tmp_path, monkeypatch
):
    published = timm.create_model(VIT, depth=5, pretrained_cfg_overlay={"mean": (0.1, 0.2, 0.3)})
    timm.models._hub.save_for_hf(
        published, tmp_path / "hub", model_args={"depth": 5}, safe_serialization=True
    )
    with monkeypatch.context() as online:
        online.setattr(
            timm.models._hub, "hf_hub_download", lambda *a, **k: served(tmp_path / "hub", *a, **k)
        )
        changes = {"model.backbone": "hf-hub:owner/model", "model.weights": None}
        network = pretrained_network(tiny(changes)).eval()
        (tmp_path / "hub/config.json").write_text(json.dumps({"model_type": "dinov2"}))
        with pytest.raises(PdmlError, match="not a timm model"):
            hub_config("hf-hub:owner/other")
    assert network.preprocessing.mean == (0.1, 0.2, 0.3)
    torch.testing.assert_close(
        network.backbone.net.blocks.state_dict(), published.blocks.state_dict()
    )
    save_network(network, tmp_path / "model")
    monkeypatch.setattr(timm.models._hub, "hf_hub_download", None)
    images = torch.rand(2, 3, 64, 64)
    torch.testing.assert_close(
        load_network(tmp_path / "model")[0](images).levels, network(images).levels
    )


def served(folder, repo_id, filename, **_):
    return str(folder / filename)
