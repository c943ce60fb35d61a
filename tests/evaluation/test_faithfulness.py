import gc

import numpy as np
import pytest
import torch

from pdml.evaluation import faithfulness
from pdml.evaluation.controls import Controls
from pdml.explain.places import Part
from pdml.sources.toybirds import differing_regions, read_mask
from tests.support import KINDS, PHOTOS, pair_of, random_network


def marked_corner(network, side):
    grey = network.backbone.mean.expand(3, 64, 64)
    marked, truth = grey.clone(), torch.zeros(64, 64)
    marked[:, :side, :side], truth[:side, :side] = 1, 1
    return marked, grey, truth


def test_hiding_the_only_difference_closes_the_distance():
    marked, grey, truth = marked_corner(network := random_network(), 16)
    pair = pair_of(network, marked, grey)
    falls = faithfulness.fall_without_differences(pair, {"map": truth, "elsewhere": -truth})
    assert falls == pytest.approx({"map": pair.distance, "elsewhere": 0}, abs=1e-6)
    assert pair.distance > 1e-4


def test_hiding_the_only_shared_mark_opens_the_distance():
    marked, grey, truth = marked_corner(network := random_network(), 10)
    parts, maps = [Part((0.08, 0.08), (0.08, 0.08), 1)], {"on": truth, "off": truth.flip(0)}
    rises = faithfulness.rise_without_regions(pair_of(network, marked, marked), parts, maps)
    gone = pair_of(network, grey, marked).distance
    assert rises == pytest.approx({"map": gone, "on": gone, "off": 0}, abs=1e-6) and gone > 1e-4


@pytest.mark.parametrize("options", KINDS)
def test_each_kind_of_network_has_its_controls(options):
    pair = pair_of(random_network(**options))
    maps = Controls(pair.views[0]).maps(pair.likeness(0), np.random.default_rng(0))
    assert ("attention" in maps) == ("vit" in options.get("backbone", ""))
    assert all(each.shape == (64, 64) and each.std() > 0 for each in maps.values())


def test_the_attention_control_is_the_class_tokens_in_the_last_block():
    view = pair_of(network := random_network(**PHOTOS)).views[0]
    found, block, seen = Controls(view).attention, network.backbone.net.blocks[-1], []
    block.attn.qkv.register_forward_hook(lambda _, __, output: seen.append(output))
    network(view.pixels[None])
    q, k, _ = seen[0][0].unflatten(1, (3, block.attn.num_heads, -1)).permute(1, 2, 0, 3)
    weights = (q @ k.mT * block.attn.scale).softmax(2)[:, 0, 1:].mean(0)
    torch.testing.assert_close(found.flatten(), weights)


def test_the_lead_is_positive_when_the_map_does_more():
    summary = faithfulness.summarise_hiding(
        [{"map": n, "random": 0, "centre": n} for n in (1, 2, 3)]
    )
    expected = {"mean": 2, "low": 2 - 2.4841, "high": 2 + 2.4841}
    assert summary["lead_over_random"] == pytest.approx(expected, abs=1e-3)
    assert summary["lead_over_centre"]["mean"] == 0


def test_pointing_asks_whether_the_peak_is_on_a_differing_part(birds):
    differing, bird = differing_regions(read_mask(birds["mask"][0]), *birds["parts"].iloc[[0, -1]])
    preprocessing, truth = random_network(size=128).preprocessing, torch.tensor(differing).float()
    chance = pytest.approx(differing.sum() / bird.sum())
    assert faithfulness.pointing(truth, (differing, bird), preprocessing) == (1, chance)
    assert faithfulness.pointing(-truth, (differing, bird), preprocessing) == (0, chance)


def test_a_pair_must_join_one_part_of_both_birds():
    masks = [np.array([[1, 2], [2, 0]], "u1"), np.array([[2, 1], [0, 0]], "u1")]
    ends = [((0.2, 0.2), (0.8, 0.2)), ((0.2, 0.2), (0.2, 0.2)), ((0.8, 0.8), (0.8, 0.8))]
    parts, seen = [Part(a, b, 0) for a, b in ends], random_network().preprocessing
    assert faithfulness.same_parts(parts, masks, seen) == pytest.approx((1 / 3, 1 / 2))


@pytest.mark.parametrize("options", KINDS)
def test_no_tensor_outlives_its_pair_even_without_the_garbage_collector(options):
    def explain_and_forget():
        pair = pair_of(network)
        pair.likeness_maps()
        Controls(pair.views[0]).maps(pair.likeness(0), np.random.default_rng(0))

    def tensors():
        return sum(type(each) is torch.Tensor for each in gc.get_objects())

    network = random_network(**options)
    explain_and_forget()
    gc.disable()
    try:
        before = tensors()
        explain_and_forget()
        assert tensors() == before
    finally:
        gc.enable()
