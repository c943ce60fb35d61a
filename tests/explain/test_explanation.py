import numpy as np
import pytest
import torch

from pdml.explain import faithfulness
from pdml.explain.explanation import Pair
from pdml.explain.view import View
from pdml.toybirds import differing_regions
from tests.support import PHOTOS, random_network


def pair_of(network, a=None, b=None):
    images = (torch.rand(3, 64, 64) if image is None else image for image in (a, b))
    return Pair(network.graph.metric(), *(View(network, image) for image in images))


@pytest.mark.parametrize(
    "options",
    [PHOTOS, {}, {"levels": 1}, {"levels": 1, "pooling": "native", "backbone": "test_vit"}],
)
def test_contributions_sum_to_the_distance(options):
    network = random_network(**options)
    explanation = pair_of(network, b=torch.rand(3, 1, 1).expand(3, 64, 64)).explain()
    items = network(explanation.images)
    distance = network.graph.metric().distance(items[0], items[1]).item()
    assert explanation.distance == pytest.approx(distance, abs=1e-5)
    assert explanation.contributions.sum().item() == pytest.approx(distance, abs=1e-5)
    assert explanation.weights.sum().item() == pytest.approx(16)
    assert explanation.maps.shape == explanation.alike[0].maps.shape == (2, 64, 64)
    assert explanation.maps[0].std() > 0
    assert (explanation.unreliable is None) == ("levels" in options)


@pytest.mark.parametrize(("pooling", "scale"), [("avg", 2 / 4), ("native", 2)])
def test_the_map_is_the_distances_gradient_in_each_positions_strength(pooling, scale):
    network = random_network(1, pooling)
    network.projections[0].centre.zero_()
    pair, strength = (
        pair_of(network, b=torch.zeros(3, 64, 64)),
        torch.ones(2, 2, requires_grad=True),
    )
    a, b = pair.views
    corners = pair.difference_map(0)[::63, ::63]
    network.backbone.net.layer4.register_forward_hook(lambda _, __, out: out * strength)
    pair.metric.distance(network(a.pixels[None]), b.embedding).backward()
    torch.testing.assert_close(scale * corners, strength.grad, rtol=1e-3, atol=1e-6)


def test_a_token_levels_map_is_the_gradient_in_each_patchs_strength():
    """A patch acts through the block's attention, and through the mean of the patches."""
    network = random_network(1, "token_avg", "test_vit")
    network.projections[0].centre.zero_()
    pair, strength = pair_of(network, b=torch.zeros(3, 64, 64)), torch.ones(16, requires_grad=True)
    corners, net = pair.difference_map(0)[::63, ::63], network.backbone.net
    for module in (net.blocks[-1].norm1, net.norm):
        module.register_forward_hook(
            lambda _, __, out: out * torch.cat([torch.ones(1), strength])[:, None]
        )
    a, b = pair.views
    pair.metric.distance(network(a.pixels[None]), b.embedding).backward()
    torch.testing.assert_close(
        2 * corners, strength.grad.view(4, 4)[::3, ::3], rtol=1e-3, atol=1e-6
    )


def test_the_least_reliable_node_is_traced_along_its_strongest_edges():
    network = random_network()
    explanation = pair_of(network).explain()
    node, mixing = explanation.unreliable, network.graph.metric().mixing
    assert node.reliability == explanation.reliabilities[2].min()
    edge, below = node.stand_ins[0]
    assert (below.level, below.index) == (1, mixing[1, node.index].argmax())
    assert edge == mixing[1, node.index].max()


def test_hiding_the_only_difference_closes_the_distance():
    network = random_network()
    grey = network.backbone.mean.expand(3, 64, 64)
    marked, truth = grey.clone(), torch.zeros(64, 64)
    marked[:, :16, :16], truth[:16, :16] = 1, 1
    pair = pair_of(network, marked, grey)
    by_map, _, by_centre = faithfulness.hiding_curves(pair, truth, np.random.default_rng(0))
    assert by_map[0] == by_centre[0] > 1e-4
    assert by_map[1:].max() < 1e-8 < by_centre[1:].min()


def test_the_lead_is_positive_when_the_maps_curve_lies_lower():
    curves = (
        np.array([[1, 0, 0, 0, 0], [1, 1, 1, 1, 1], [1, 0, 0, 0, 0]]) * np.c_[[1, 2, 3]][:, None]
    )
    summary = faithfulness.summarise_hiding(curves)
    expected = {"mean": 1.75, "low": 1.75 - 2.1736, "high": 1.75 + 2.1736}
    assert summary["lead_over_random"] == pytest.approx(expected, abs=1e-3)
    assert summary["lead_over_centre"]["mean"] == 0


def test_pointing_asks_whether_the_peak_is_on_a_differing_part(birds):
    arguments = birds["mask"][0], birds["parts"].iloc[0], birds["parts"].iloc[-1]
    differing, bird = differing_regions(*arguments)
    preprocessing, truth = random_network(size=128).preprocessing, torch.tensor(differing).float()
    chance = pytest.approx(differing.sum() / bird.sum())
    assert faithfulness.pointing(truth, (differing, bird), preprocessing) == (1, chance)
    assert faithfulness.pointing(-truth, (differing, bird), preprocessing) == (0, chance)
