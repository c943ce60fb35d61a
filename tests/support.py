"""Small stand-ins that many tests share."""

from pathlib import Path

import torch
from torch.nn.functional import normalize

from pdml.models.backbone import preprocessing_for
from pdml.models.embeddings import Embeddings
from pdml.models.metric import Graph
from pdml.models.network import Architecture, Network
from pdml.params import parse_params, read_yaml
from pdml.project.presets import overlay, preset_values

ROOT = Path(__file__).parents[1]
BACKBONE = "test_resnet.r160_in1k"  # timm's own tiny ResNet; the tests give it random weights

TINY = {
    "toybirds.species": 24,
    "toybirds.images": 8,
    "dataset.validation_share": 0.3,
    "model.backbone": BACKBONE,
    "model.image_size": 64,
    "model.embedding_size": 16,
    "model.edges": 4,
    "model.kappa": 30,
    "train.epochs": 2,
    "train.min_steps": 0,
    "train.batch_size": 16,
    "train.precision": "fp32",
    "train.lr.backbone": 0.001,
    "confidence.galleries": 10,
    "attribute.examples": 1,
    "attribute.pairs": 4,
    "check.floors": {"recall@1": 0.1},
    "hardware.device": "cpu",
}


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


def random_network(levels=3, pooling="avg_max", backbone=BACKBONE, size=64):
    architecture = Architecture(backbone, (-3, -2, -1)[-levels:], pooling, 16, 4)
    network = Network(architecture, preprocessing_for(backbone, size, None), weights=False)
    network.graph = random_graph(levels, 16)
    for projection in network.projections:
        projection.centre.uniform_(0, 0.1)
        projection.gain.fill_(7)
    return network.eval().requires_grad_(False)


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
