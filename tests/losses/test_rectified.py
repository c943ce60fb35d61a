import pytest
import torch
from torch.nn.functional import normalize

from pdml.losses.pairs import Margin
from pdml.losses.proxy_anchor import ProxyAnchor
from pdml.losses.rectified import proxy_distances, rectified_loss
from tests.support import (
    assert_same_with_gradients,
    literal_distance,
    random_embeddings,
    random_graph,
)


def test_the_matrix_form_equals_the_literal_recursion():
    graph, batch = random_graph(3, 8, alpha=10), random_embeddings(3, 3, 8)
    proxies = normalize(torch.randn(4, 3, 8), dim=-1)
    literal = [
        literal_distance(graph, levels, spreads, proxy, batch.spreads.mean(0))
        for levels, spreads in zip(batch.levels, batch.spreads, strict=True)
        for proxy in proxies
    ]
    fast = proxy_distances(graph.metric(), batch, list(proxies.unbind(1)))
    assert_same_with_gradients(fast, torch.stack(literal).view(3, 4), [graph.alpha, graph.beta])


@pytest.mark.parametrize("loss", [ProxyAnchor(), Margin(1.2, 0.2)])
def test_it_trains_the_reliabilities_and_nothing_else(loss):
    graph, batch = random_graph(3, 8), random_embeddings(4, 3, 8)[[0, 0, 1, 2, 3]]
    proxies = [torch.randn(3, 8, requires_grad=True) for _ in range(3)]
    batch.levels.requires_grad_()
    rectified_loss(loss, graph.metric(), batch, torch.tensor([0, 0, 0, 1, 2]), proxies).backward()
    assert batch.levels.grad is None
    assert all(proxy.grad is None for proxy in proxies)
    assert all(p.grad.isfinite().all() and p.grad.any() for p in graph.parameters())


def test_the_margin_loss_averages_each_kind_of_violation():
    distances = torch.tensor([[0, 1.3, 1.1], [1.3, 0, 2.0], [1.1, 2.0, 0]])
    loss = Margin(1.2, 0.2).from_distances(distances**2, torch.tensor([0, 0, 1]))
    assert loss.item() == pytest.approx((1.3 - 1.0) + (1.4 - 1.1))
