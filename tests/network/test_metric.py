import pytest
import torch

from pdml.network.metric import cam_correlations, spread
from tests.support import literal_distance, random_embeddings, random_graph


@pytest.mark.parametrize("levels", [1, 2, 3])
def test_distance_equals_the_literal_recursion_and_the_weighted_nodes(levels):
    graph, (a, b) = (
        random_graph(levels, 8, alpha=20),
        (random_embeddings(5, levels, 8) for _ in "ab"),
    )
    metric = graph.metric()
    pairs = zip(a.levels, a.spreads, b.levels, b.spreads, strict=True)
    literal = torch.stack([literal_distance(graph, *pair) for pair in pairs])
    weights = metric.weights(metric.reliability(a.spreads * b.spreads))
    torch.testing.assert_close(metric.distance(a, b), literal)
    torch.testing.assert_close((weights * (a.levels - b.levels) ** 2).sum((1, 2)), literal)
    torch.testing.assert_close(weights.sum((1, 2)), torch.full((5,), 8.0))
    assert (weights >= 0).all()


def test_spread_is_the_deviation_of_the_normalised_cam():
    cams = torch.tensor([[[[3.0, 3], [4, 6]], [[5, 5], [5, 5]]]])
    expected = torch.tensor([0, 0, 0.25, 0.75]).std(correction=0)
    torch.testing.assert_close(spread(cams), torch.tensor([[expected, 0]]))


def test_edges_are_mean_cosines_on_the_smaller_grid():
    upper, lower = torch.randn(2, 3, 2, 2), torch.randn(2, 3, 4, 4)
    pooled = lower.view(2, 3, 2, 2, 2, 2).mean((3, 5))
    cosines = torch.cosine_similarity(
        upper.flatten(2)[:, :, None], pooled.flatten(2)[:, None], dim=3
    )
    torch.testing.assert_close(cam_correlations([lower, upper])[0], cosines.mean(0))
