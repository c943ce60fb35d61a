"""Where a backbone's weights and its code come from."""

import pytest
import timm
import torch
from safetensors.torch import save_file
from timm.models import VisionTransformer, build_model_with_cfg, register_model

from pdml import PdmlError
from pdml.core.runtime import Runtime
from pdml.network.cut import cut_backbone
from pdml.network.inference import untrained_backbone
from pdml.network.storage import load_network, save_network
from pdml.training.building import pretrained_network
from pdml.training.fit import fit
from tests.support import CONVOLUTIONAL, RESNET, TINY, VIT, params_with, random_network

SWIN = "swin_tiny_patch4_window7_224"
SMALL_VIT = {"img_size": 32, "patch_size": 16, "embed_dim": 32, "depth": 5, "num_heads": 2}


@register_model
def users_vit(pretrained=False, **options):
    return build_model_with_cfg(VisionTransformer, "users_vit", pretrained, **SMALL_VIT | options)


@register_model
def users_bare_vit(pretrained=False, **_):
    return VisionTransformer(**SMALL_VIT, num_classes=0)


@pytest.fixture
def build(tmp_path):
    def build(name, state, changes=CONVOLUTIONAL):
        save_file(state, file := tmp_path / "model.safetensors")
        chosen = {"model.backbone": name, "model.weights": str(file)}
        return pretrained_network(params_with(TINY | changes | chosen)).eval()

    return build


@pytest.mark.parametrize("pooling", ["avg_max", "native"])
@pytest.mark.parametrize("name", [RESNET, "test_convnext", "test_efficientnet", VIT])
def test_a_file_is_loaded_whole_or_refused(build, name, pooling):
    changes = CONVOLUTIONAL | {"model.pooling": pooling, "model.levels": 1}
    state = timm.create_model(name, num_classes=3).state_dict()
    first = next(iter(state))
    loaded = build(name, state, changes).backbone.net
    assert torch.equal(next(loaded.parameters()), state[first])
    assert not any(module._load_state_dict_post_hooks for module in loaded.modules())
    for wrong in (
        {"x": torch.zeros(1)},
        {f"model.{key}": value for key, value in state.items()},
        {key: value for key, value in state.items() if key != first},
        state | {"blocks.99.weight": torch.zeros(1)},
    ):
        with pytest.raises(PdmlError, match=f"does not hold weights for {name}"):
            build(name, wrong, changes)


def test_a_hub_name_with_local_weights_needs_no_network(build, tmp_path, monkeypatch):
    monkeypatch.setattr(timm.models._hub, "hf_hub_download", None)
    usual, deeper = timm.create_model(VIT), timm.create_model(VIT, depth=7)
    found = build(f"hf-hub:timm/{VIT}", usual.state_dict(), {}).backbone.net
    torch.testing.assert_close(found.blocks.state_dict(), usual.blocks.state_dict())
    with pytest.raises(PdmlError, match=r"put its config\.json beside"):
        build("hf-hub:owner/model", deeper.state_dict(), {})
    timm.models._hub.save_config_for_hf(deeper, tmp_path / "config.json", model_args={"depth": 7})
    network = build("hf-hub:owner/model", deeper.state_dict(), {})
    torch.testing.assert_close(network.backbone.net.blocks.state_dict(), deeper.blocks.state_dict())
    save_network(network, tmp_path / "stored")
    assert str(tmp_path) not in (tmp_path / "stored/model.json").read_text()
    assert len(load_network(tmp_path / "stored")[0].backbone.net.blocks) == 7


def test_swins_top_level_has_its_final_norm_except_in_an_older_model(build, monkeypatch):
    create = timm.create_model
    small = {"embed_dim": 12, "depths": (1, 1, 1, 1), "img_size": 64}
    monkeypatch.setattr(timm, "create_model", lambda name, **k: create(name, **k | small))
    swin, images = timm.create_model(SWIN).eval(), torch.rand(2, 3, 64, 64)
    swin.norm.weight.data.normal_()
    backbone = build(SWIN, swin.state_dict()).backbone
    expected = swin.forward_features(backbone.standardised(images)).permute(0, 3, 1, 2)
    cut = cut_backbone(backbone)
    torch.testing.assert_close(cut.top(cut.trunk(images))[-1], expected)
    assert cut.trunk_state()
    assert "norm.weight" not in random_network(backbone=SWIN).backbone.net.state_dict()


@pytest.mark.parametrize("name", ["users_vit", "users_bare_vit"])
def test_a_users_own_backbone_reads_a_file_or_starts_from_fixed_random_weights(build, name):
    state = timm.create_model(name).state_dict()
    loaded = build(name, state, {}).backbone.net
    assert torch.equal(loaded.blocks[0].mlp.fc1.weight, state["blocks.0.mlp.fc1.weight"])
    with pytest.raises(PdmlError, match="does not hold weights"):
        build(name, {"x": torch.zeros(1)}, {})
    network = pretrained_network(params_with(TINY | {"model.backbone": name}))
    torch.testing.assert_close(
        untrained_backbone(network, None).state_dict(), network.backbone.state_dict()
    )


class UsersConvNet(torch.nn.Module):
    def __init__(self, num_classes=0, in_chans=3):
        super().__init__()
        self.stages = torch.nn.Sequential(
            *(torch.nn.Conv2d(channels, 20, 3, stride=2) for channels in (in_chans, 20, 20, 20))
        )
        self.feature_info = [
            {"module": f"stages.{n}", "num_chs": 20, "reduction": 2 ** (n + 1)} for n in range(4)
        ]

    def forward(self, images):
        return self.stages(images).mean((2, 3))


@register_model
def users_convnet(pretrained=False, **options):
    maps = {"flatten_sequential": True}
    return build_model_with_cfg(
        UsersConvNet, "users_convnet", pretrained, feature_cfg=maps, **options
    )


@register_model
def users_forgetful_net(pretrained=False, **options):
    return users_convnet(False, **options)


def test_a_factory_that_ignores_the_weights_never_starts_from_random_ones(build):
    with pytest.raises(PdmlError, match="does not hold weights"):
        build("users_forgetful_net", UsersConvNet().state_dict())


def test_a_users_own_class_gives_feature_maps(build):
    state = UsersConvNet().state_dict()
    backbone = build("users_convnet", state).backbone
    assert torch.equal(next(backbone.parameters()), state["stages.0.weight"])
    assert [z.shape[2] for z in backbone(torch.rand(1, 3, 64, 64))] == [15, 7, 3]


def test_a_users_own_backbone_trains_and_loads_only_where_it_is_registered(birds, tmp_path):
    params = params_with(TINY | {"model.backbone": "users_vit", "train.epochs": 1})
    network, _ = fit(birds, params, Runtime(), tmp_path, tmp_path / "progress")
    save_network(network, tmp_path / "model")
    images = torch.rand(2, 3, 64, 64)
    stored = load_network(tmp_path / "model")[0]
    torch.testing.assert_close(stored(images).levels, network.eval()(images).levels)
    with pytest.MonkeyPatch.context() as patch:
        patch.delitem(timm.models._registry._model_entrypoints, "users_vit")
        with pytest.raises(PdmlError, match="first import the module that registers it"):
            load_network(tmp_path / "model")
