"""Small stand-ins that many tests share."""

from pathlib import Path

import torch
from torch.nn.functional import normalize

import pdml
from pdml.explain.pair import Pair
from pdml.explain.view import View
from pdml.network.architecture import Architecture
from pdml.network.embeddings import Embeddings
from pdml.network.metric import Graph
from pdml.network.network import Network
from pdml.network.pretrained import preprocessing_for
from pdml.project.params import parse_params, read_yaml
from pdml.project.presets import overlay, preset_values

ROOT = Path(__file__).parents[1]
# timm's own tiny networks, which the tests give random weights
VIT, RESNET = "test_vit.r160_in1k", "test_resnet.r160_in1k"

TINY = {
    "toybirds.species": 24,
    "toybirds.images": 8,
    "dataset.validation_share": 0.3,
    "model.backbone": VIT,
    "model.image_size": 64,
    "model.embedding_size": 16,
    "model.edges": 4,
    "model.kappa": 30,
    "augment.patch_drop": 0.25,
    "train.epochs": 2,
    "train.min_steps": 0,
    "train.batch_size": 16,
    "train.precision": "fp32",
    "train.lr.backbone": 0.001,
    "patches.enabled": False,
    "confidence.galleries": 10,
    "attribute.examples": 1,
    "attribute.pairs": 4,
    "check.floors": {"recall@1": 0.1},
    "hardware.device": "cpu",
}


CONVOLUTIONAL = {
    "model.backbone": RESNET,
    "model.stages": [-3, -2, -1],
    "model.pooling": "avg_max",
    "model.final_whitening": 0.5,
    "augment.crop_scale": 0.6,
    "train.frozen_stages": 2,
}
"""Turns `TINY` into a small form of `laptop`."""
PATCHES = {
    "patches.enabled": True,
    "patches.image_size": 128,
    "patches.stages": [0, 1],
    "patches.count": 48,
    "patches.descriptor_size": 32,
    "patches.steps": 20,
}
"""Gives `TINY` a small head for matching patches."""
PHOTOS = {"backbone": VIT, "pooling": "token_avg", "frozen_stages": -2, "learned_kappa": True}
"""Makes `random_network` a tiny form of the recommended model."""
KINDS = [PHOTOS, {}, {"levels": 1}, {"levels": 1, "pooling": "native", "backbone": "test_vit"}]
KINDS += [{"levels": 1, "pooling": "native"}]


def params_with(changes, preset="quickstart"):
    values = preset_values("quickstart") | preset_values(preset) | changes
    return parse_params(overlay(read_yaml(ROOT / "params.yaml"), values))


def random_graph(levels, size, alpha=1.0, kept=4):
    graph = Graph(levels, size, kept)
    with torch.no_grad():
        graph.alpha.normal_(0, alpha)
        graph.beta.normal_(0, 0.1)
        graph.edges.normal_()
        graph.edges[:, 0] = -1  # a node with no positive edge
    return graph


def random_embeddings(count, levels, size):
    return Embeddings(
        normalize(torch.randn(count, levels, size), dim=-1),
        0.1 * torch.rand(count, levels - 1, size),
        10 + torch.rand(count),
    )


def random_network(levels=3, pooling="avg_max", backbone=RESNET, size=64, **options):
    architecture = Architecture(backbone, (-3, -2, -1)[-levels:], pooling, 16, 4, **options)
    network = Network(architecture, preprocessing_for(backbone, size, None), weights=False)
    network.graph = random_graph(levels, 16)
    for projection in network.projections:
        projection.centre.uniform_(0, 0.1)
        projection.gain.fill_(7)
    if network.kappa is not None:
        network.kappa.weight.normal_(0, 0.02)
        network.kappa.slope.fill_(0.5)
        network.kappa.usual.fill_(-1)
    return network.eval().requires_grad_(False)


def pair_of(network, a=None, b=None):
    images = (torch.rand(3, 64, 64) if image is None else image for image in (a, b))
    return Pair(network.graph.metric(), *(View(network, image) for image in images))


def literal_distance(graph, a, spread_a, b, spread_b):
    """AVSL's equations for one pair of (L, M) embeddings, a node at a time."""
    nodes = (a - b) ** 2
    rectified = nodes[0]
    for level in range(1, len(nodes)):
        values = []
        for i, edges in enumerate(graph.edges[level - 1]):
            lower = [j for j in edges.argsort(descending=True)[: graph.kept_edges] if edges[j] > 0]
            if not lower:
                values.append(nodes[level, i])
                continue
            stand_in = sum(edges[j] * rectified[j] for j in lower) / sum(edges[j] for j in lower)
            spreads = spread_a[level - 1, i] * spread_b[level - 1, i]
            p = torch.sigmoid(10 * (graph.alpha[level - 1, i] * spreads + graph.beta[level - 1, i]))
            values.append(p * nodes[level, i] + (1 - p) * stand_in)
        rectified = torch.stack(values)
    return rectified.sum()


def assert_same_with_gradients(fast, literal, leaves, **tolerance):
    torch.testing.assert_close(fast, literal, **tolerance)
    weights = torch.randn_like(literal)
    for ours, theirs in zip(
        torch.autograd.grad(fast, leaves, weights, retain_graph=True),
        torch.autograd.grad(literal, leaves, weights),
        strict=True,
    ):
        torch.testing.assert_close(ours, theirs, **tolerance)


@torch.no_grad()
def labels_in(folder):
    """A stored gallery's label for each path."""
    table = pdml.load_gallery(folder, "cpu").table
    assert table["path"].is_unique
    return dict(zip(table["path"], table["label"], strict=True))
