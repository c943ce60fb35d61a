from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from pdml.confidence.reference import Reference
from pdml.explain.explanation import explain
from pdml.network.metric import Metric
from pdml.retrieval.task import Task
from tests.support import KINDS, pair_of, random_embeddings, random_network


def explained(network, *images, nodes=False):
    return explain(network, network.graph.metric(), None, images, nodes)


def noise(seed, size=(64, 64)):
    return Image.fromarray(np.random.default_rng(seed).integers(256, size=(*size, 3), dtype="u1"))


@pytest.mark.parametrize("options", KINDS)
def test_contributions_sum_to_the_distance(options):
    network = random_network(**options)
    explanation = explained(network, noise(0), Image.new("RGB", (9, 9), "teal"), nodes=True)
    items = network(explanation.images)
    distance = network.graph.metric().distance(items[0], items[1]).item()
    assert explanation.distance == pytest.approx(distance, abs=1e-5)
    assert explanation.contributions.sum().item() == pytest.approx(distance, abs=1e-5)
    assert explanation.weights.sum().item() == pytest.approx(16)
    assert explanation.maps.shape == explanation.nodes.alike[0].maps.shape == (2, 64, 64)
    assert explanation.maps[0].std() > 0
    assert (explanation.nodes.unreliable is None) == ("levels" in options)
    shares = [part.share for part in explanation.parts]
    assert 1 <= len(shares) <= 5 and shares == sorted(shares, reverse=True) and sum(shares) <= 1


def test_the_likeness_maps_hold_the_term_that_lowers_the_distance():
    pair = pair_of(random_network())
    lengths = (pair.weights * pair.values.square()).sum()
    for likeness in pair.likeness_maps():
        assert (lengths - 2 * likeness.mean()).item() == pytest.approx(pair.distance, abs=1e-4)


def test_paired_places_are_the_same_place_in_a_shifted_copy_also_under_a_crop():
    network, wide = random_network(size=128, pooling="avg"), noise(0, (48, 104)).resize((416, 192))
    network.preprocessing = replace(network.preprocessing, crop=2 / 3)
    a, b = wide.crop((0, 0, 384, 192)), wide.crop((32, 0, 416, 192))
    parts = explained(network, a, b).parts
    moves = [(round(384 * (p.a[0] - p.b[0])), round(192 * (p.a[1] - p.b[1]))) for p in parts]
    assert len(parts) >= 3 and set(moves) == {(32, 0)}


def test_rather_than_finds_what_the_query_shares_with_each():
    network, grey = random_network(size=128, pooling="avg"), Image.new("RGB", (128, 128), "grey")
    network.graph.set_reliability(0, 0.01)
    network.graph.set_reliability(1, 0.01)  # the lowest level, which sees only nearby pixels
    images = [grey.copy() for _ in range(3)]
    for image, box, colour in [(0, 0, "red"), (1, 0, "red"), (0, 96, "blue"), (2, 96, "blue")]:
        images[image].paste(colour, (box, box, box + 32, box + 32))
    why = explained(network, *images)
    assert why.rival.distance == pytest.approx(explained(network, *images[::2]).distance)
    assert why.clues[0].share > 0 and max(why.clues[0].a) < 0.3
    assert why.clues[-1].share < 0 and min(why.clues[-1].a) > 0.7


def test_the_reference_holds_true_and_nearest_false_distances():
    items, labels = random_embeddings(60, 1, 8), torch.arange(60) // 6
    reference = Reference.of(Metric.euclidean(), items, Task.leave_one_out(labels))
    distances, alike = torch.cdist(items.vectors, items.vectors) ** 2, labels[:, None] == labels
    true, false = distances[alike & (distances > 1e-4)], distances.where(~alike, 9).amin(1)
    assert reference.true[20] == pytest.approx(true.quantile(0.205).item(), abs=1e-3)
    assert reference.false[70] == pytest.approx(false.quantile(0.705).item(), abs=1e-3)


def test_explaining_leaves_the_shared_network_to_other_threads():
    network, images = random_network(**KINDS[0]), [noise(0), noise(1)]
    other, alone, seen = torch.rand(2, 3, 64, 64), explained(network, *images), []
    expected = network(other).levels

    def meanwhile(*_):
        if not seen:
            seen.append(None)
            with ThreadPoolExecutor(1) as pool:
                seen[0] = pool.submit(lambda: network(other).levels).result()

    network.backbone.net.blocks[0].register_forward_hook(meanwhile)
    assert torch.equal(explained(network, *images).maps, alone.maps)
    assert torch.equal(seen[0], expected) and not seen[0].requires_grad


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


def test_a_token_levels_map_is_what_each_patch_sends_through_fixed_attention():
    """A patch acts through its value in the block's attention, and through the patches' mean."""
    network = random_network(1, "token_avg", "test_vit")
    network.projections[0].centre.zero_()
    pair, strength = pair_of(network, b=torch.zeros(3, 64, 64)), torch.ones(16, requires_grad=True)
    corners, net, inputs = pair.difference_map(0)[::63, ::63], network.backbone.net, []
    block, (a, b) = net.blocks[-1], pair.views
    with block.register_forward_pre_hook(lambda _, given: inputs.append(given[0][0])):
        network(a.pixels[None])

    def norm(module, x):
        centred = x - x.mean(1, keepdim=True)
        scale = (centred.square().mean(1, keepdim=True) + module.eps).rsqrt().detach()
        return centred * scale * module.weight + module.bias

    scaled, heads = torch.cat([torch.ones(1), strength])[:, None], (3, block.attn.num_heads, -1)
    q, k, v = (
        block.attn.qkv(block.norm1(inputs[0]) * scaled).unflatten(1, heads).permute(1, 2, 0, 3)
    )
    attended = (q @ k.mT * block.attn.scale).softmax(2).detach() @ v
    x = inputs[0] + block.ls1(block.attn.proj(attended.transpose(0, 1).flatten(1)))
    tokens = norm(net.norm, x + block.ls2(block.mlp(norm(block.norm2, x)))) * scaled
    raw = network.projections[0](torch.cat([tokens[0], tokens[1:].mean(0)]))
    (raw / raw.norm() - b.embedding.vectors[0]).square().sum().backward()
    expected = strength.grad.view(4, 4)[::3, ::3]
    torch.testing.assert_close(2 * corners, expected, rtol=1e-3, atol=1e-6)


def test_the_least_reliable_node_is_traced_along_its_strongest_edges():
    network = random_network()
    pair = pair_of(network)
    node, mixing = pair.nodes().unreliable, network.graph.metric().mixing
    assert node.reliability == pair.reliabilities[2].min()
    edge, below = node.stand_ins[0]
    assert (below.level, below.index) == (1, mixing[1, node.index].argmax())
    assert edge == mixing[1, node.index].max()
