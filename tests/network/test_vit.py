"""Each family of ViT that timm builds in its own way, as a tiny one with random weights."""

import copy

import numpy as np
import onnxruntime
import pytest
import timm
import torch

from pdml.core.runtime import Runtime
from pdml.evaluation.controls import Controls
from pdml.model.export import export_onnx
from pdml.network.cut import BetweenBlocks, cut_backbone
from pdml.network.precision import MAX_SHIFT, for_inference
from pdml.training.fit import fit
from pdml.training.optimiser import _backbone_groups
from tests.support import PHOTOS, TINY, pair_of, params_with, random_network

FAMILIES = {
    "dinov2": "vit_small_patch14_reg4_dinov2",
    "eva02": "eva02_tiny_patch14_224",
    "dinov3": "vit_small_patch16_dinov3",
    "siglip": "vit_base_patch16_siglip_224",
    "mixed_rope": "vit_small_patch16_rope_mixed_224",
}


@pytest.fixture(autouse=True)
def shrunk(monkeypatch):
    create, small = timm.create_model, {"embed_dim": 32, "num_heads": 2, "depth": 5}

    def create_small(name, **options):
        net = create(name, **options | small | {"patch_size": 16, "pretrained": False})
        with torch.no_grad():  # The initial weights hardly attend, and would hide a wrong position.
            for parameter in net.parameters():
                parameter.normal_(0, 0.3) if parameter.ndim > 1 else parameter.uniform_(0.5, 1)
        return net

    monkeypatch.setattr(timm, "create_model", create_small)


@pytest.fixture(params=FAMILIES)
def network(request, shrunk):
    return random_network(**PHOTOS | {"backbone": FAMILIES[request.param], "final_norm": True})


def masked_tokens(backbone, vit, images, keep, stages):
    """timm's own pass over all patches, in which no token attends to a dropped one."""
    side, prefix = images.shape[-1] // 16, vit.num_prefix_tokens
    seen = torch.zeros(len(images), prefix + side * side, dtype=torch.bool)
    seen[:, :prefix] = True
    seen.scatter_(1, keep + prefix, True)
    outputs = vit.forward_intermediates(
        backbone.standardised(images),
        stages,
        output_fmt="NLC",
        intermediates_only=True,
        attn_mask=torch.where(seen, 0, -torch.inf)[:, None, None],
    )
    kept = [vit.fc_norm(vit.norm(x)).take_along_dim(keep[:, :, None], 1) for x in outputs]
    return torch.cat(kept, dim=2)


@pytest.mark.parametrize("size", [64, 96])
def test_patch_tokens_are_timms_at_that_size_with_the_other_patches_masked(network, size):
    backbone, images = network.backbone, torch.rand(2, 3, size, size)
    keep = torch.rand(2, (size // 16) ** 2).argsort()[:, :7]
    before, resized = backbone(images[..., :64, :64]), copy.deepcopy(backbone.vit)
    resized.set_input_size((size, size))
    expected = masked_tokens(backbone, resized, images, keep, [1, 3])
    found = backbone.patch_tokens(images, keep, [1, -2])
    torch.testing.assert_close(found, expected, atol=2e-3, rtol=1e-3)
    torch.testing.assert_close(backbone(images[..., :64, :64]), before, atol=0, rtol=0)
    assert backbone.patch_size == 16


def test_the_top_follows_the_trunk_and_dropped_patches_keep_their_positions(network):
    cut, images = cut_backbone(network.backbone), torch.rand(2, 3, 64, 64)
    assert isinstance(cut, BetweenBlocks)
    hidden = cut.trunk(images)
    torch.testing.assert_close(cut.top(hidden), network.backbone(images))
    shuffled = cut.top(cut.keep_patches(hidden, torch.rand(2, 16).argsort()))
    whole = network.pool(cut.top(hidden))
    torch.testing.assert_close(network.pool(shuffled), whole, atol=1e-3, rtol=1e-3)
    few = cut.keep_patches(hidden, torch.tensor([[0, 5, 15], [3, 2, 1]]))
    assert cut.top(few)[-1].shape == (2, 64, 1, 3)


def test_the_copy_for_inference_gives_the_networks_embeddings(network):
    images = torch.rand(3, 3, 64, 64)
    exact = network(images).levels
    for dtype, limit in [(torch.float32, 1e-9), (torch.bfloat16, MAX_SHIFT)]:
        fast = for_inference(network, dtype)(images).levels
        assert (fast - exact).square().sum(2).max() < limit
    assert torch.equal(network(images).levels, exact)


def test_siglips_own_pooling_takes_the_place_of_the_class_token():
    backbone = random_network(1, "token_avg", FAMILIES["siglip"]).backbone
    images = torch.rand(2, 3, 64, 64)
    own = backbone.net(backbone.standardised(images))
    torch.testing.assert_close(backbone(images)[0][:, :32, 0, 0], own)


def test_explanations_and_their_controls_are_maps(network):
    pair = pair_of(network)
    view = pair.views[0]
    torch.testing.assert_close(view.embedding.levels, network(view.pixels[None]).levels)
    maps = Controls(view).maps(pair.likeness(0), np.random.default_rng(0))
    assert ("attention" in maps) == network.backbone.has_class_token
    for values in [*maps.values(), pair.difference_map(0), *pair.likeness_maps()]:
        assert values.shape == (64, 64) and values.std() > 0


@pytest.mark.parametrize("family", ["eva02", "dinov3", "siglip"])
def test_onnx_gives_the_same_vectors(family, tmp_path):
    network = random_network(**PHOTOS | {"backbone": FAMILIES[family], "final_norm": True})
    export_onnx(network, tmp_path / "model.onnx")
    images, session = (
        torch.rand(3, 3, 64, 64),
        onnxruntime.InferenceSession(tmp_path / "model.onnx"),
    )
    vectors = session.run(["vectors"], {"images": images.numpy()})[0]
    np.testing.assert_allclose(vectors, network(images).vectors, atol=1e-3)


@pytest.mark.parametrize("family", ["eva02", "dinov3", "siglip"])
def test_it_trains_on_the_cached_trunk_with_layer_decay(family, birds, tmp_path):
    changes = {"model.backbone": FAMILIES[family], "train.epochs": 1, "train.layer_decay": 0.5}
    params = params_with(TINY | changes | {"train.frozen_stages": 2})
    network, _ = fit(birds, params, Runtime(), tmp_path, tmp_path / "progress")
    assert any(tmp_path.glob("trunk/*/*.npy"))
    assert network(torch.rand(2, 3, 64, 64)).levels.isfinite().all()
    groups = _backbone_groups(network.backbone.requires_grad_(True), params.train)
    scale = {id(parameter): group["lr_scale"] for group in groups for parameter in group["params"]}
    found = [scale[id(block.norm1.weight)] for block in network.backbone.vit.blocks]
    assert found == [1 / 16, 1 / 8, 1 / 4, 1 / 2, 1]
