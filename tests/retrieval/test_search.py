import numpy as np
import pytest
import torch

from pdml.network.metric import Metric
from pdml.retrieval import search as module
from pdml.retrieval.search import all_distances, lower_bounds, search
from tests.support import random_embeddings, random_graph


@pytest.mark.parametrize("seed", range(40))
def test_search_returns_what_scoring_every_pair_returns(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    monkeypatch.setattr(module, "_BLOCK", int(rng.choice([500, 2**24])))
    monkeypatch.setattr(module, "_CHUNK", int(rng.choice([400, 2**19])))
    levels, count, k = (
        rng.choice([1, 3, 3]),
        rng.choice([1, 5, 60, 300]),
        int(rng.choice([1, 7, 400])),
    )
    graph = random_graph(int(levels), 8, alpha=rng.choice([0.1, 10, 500]))
    if levels > 1 and seed % 4 == 0:
        graph.set_reliability(-1, 1)
    metric = graph.metric()
    gallery = random_embeddings(count, levels, 8)[
        rng.integers(count, size=count)
    ]  # with duplicates
    queries = type(gallery).concatenate([gallery[:4], random_embeddings(9, levels, 8)])
    queries.spreads[-2:] *= 3  # outside the gallery's range
    groups = torch.randint(3, (len(queries),)), torch.randint(3, (count,))

    every = metric.distance(queries[:, None], gallery).detach()
    torch.testing.assert_close(all_distances(metric, queries, gallery), every)
    assert (lower_bounds(metric, queries, gallery) <= every + 1e-5).all()
    allowed = every.masked_fill(groups[0][:, None] == groups[1], torch.inf)
    for expected, exclusions in [(every, None), (allowed, groups)]:
        distances, indices = search(metric, queries, gallery, k, exclusions)
        torch.testing.assert_close(distances, expected.sort().values[:, :k])
        torch.testing.assert_close(distances, expected.gather(1, indices))
        assert all(len(set(row)) == min(k, count) for row in indices.tolist())


def test_a_tight_bound_leaves_most_pairs_unscored(monkeypatch):
    metric, items, scored = random_graph(3, 8).metric(), random_embeddings(1000, 3, 8), []
    distance = Metric.distance

    def counting(*args):
        scored.append(distance(*args))
        return scored[-1]

    monkeypatch.setattr(Metric, "distance", counting)
    search(metric, items[:50], items, 5)
    assert 0 < sum(map(torch.numel, scored)) < 0.05 * 50 * 1000
