"""The faster copy of a network that embeds."""

import pickle

import pytest
import torch

from pdml.core.runtime import Runtime, autocast
from pdml.network.precision import MAX_SHIFT, for_inference, inference_dtype
from tests.support import PHOTOS, RESNET, random_network


@pytest.mark.parametrize("backbone", [RESNET, "convnext_atto", "swinv2_cr_tiny_224"])
def test_in_float32_the_copy_embeds_as_the_network_does(backbone):
    network, images = random_network(backbone=backbone, size=64), torch.rand(2, 3, 64, 64)
    fast = for_inference(network, torch.float32)
    torch.testing.assert_close(fast(images).levels, network(images).levels, atol=1e-4, rtol=0)


def test_a_hook_on_a_layer_still_runs():
    network, images = random_network(**PHOTOS), torch.rand(2, 3, 64, 64)
    network.backbone.vit.blocks[0].mlp.fc2.register_forward_hook(lambda _, __, output: output * 50)
    fast = for_inference(network, torch.float32)
    torch.testing.assert_close(fast(images).levels, network(images).levels, atol=1e-4, rtol=0)


def test_the_copy_can_be_sent_to_another_process():
    fast, images = for_inference(random_network(**PHOTOS), torch.float32), torch.rand(2, 3, 64, 64)
    assert torch.equal(pickle.loads(pickle.dumps(fast))(images).levels, fast(images).levels)


def test_16_bits_need_a_small_measured_shift_or_else_a_vit(monkeypatch):
    monkeypatch.setattr(Runtime, "has_bfloat16", True)
    monkeypatch.delenv("PDML_FLOAT32", raising=False)
    vit, resnet = random_network(**PHOTOS), random_network()

    def is_fast(network, **description):
        return inference_dtype(network, Runtime(), description) == torch.bfloat16

    assert is_fast(vit)
    assert not is_fast(resnet)
    assert is_fast(resnet, bfloat16_shift=MAX_SHIFT / 5)
    assert not is_fast(vit, bfloat16_shift=MAX_SHIFT / 2)
    monkeypatch.setenv("PDML_FLOAT32", "1")
    assert not is_fast(vit, bfloat16_shift=0)


def test_a_vit_keeps_contrasts_that_16_bits_would_round_away():
    network = random_network(**PHOTOS)
    white = torch.ones(1, 3, 64, 64)
    faint = white - 1e-4 * torch.rand_like(white)
    backbone = for_inference(network, torch.bfloat16).backbone
    assert torch.equal(*(backbone.standardised(each).bfloat16() for each in (white, faint)))
    with torch.no_grad(), autocast(white.device, torch.bfloat16):
        assert not torch.equal(*(backbone.tokens(each, [0])[0] for each in (white, faint)))
