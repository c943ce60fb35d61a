import numpy as np
import pytest
import torch
from scipy.linalg import fractional_matrix_power

from pdml.core.runtime import Runtime
from pdml.network.metric import cam_correlations
from pdml.training.moments import Moments
from pdml.training.whitening import first_projection, rewhiten, token_balance, whitener
from tests.support import random_network

LABELS = torch.tensor([0, 1, 3] * 16)  # class 2 is never drawn


@pytest.fixture
def seen():
    """A network, images, and the statistics of their features, counted in uneven batches."""
    network = random_network()
    images = torch.rand(48, 3, 64, 64) * torch.rand(48, 3, 1, 1)
    moments = Moments(network, 4, Runtime())
    for rows in torch.arange(48).split(20):
        moments.add(network.pool(network.backbone(images[rows])), LABELS[rows])
    return network, images, moments.statistics()


def within_classes(values):
    parts = [values[label == LABELS] for label in LABELS.unique()]
    return torch.cat([part - part.mean(0) for part in parts]).T.cov(correction=0)


def test_running_sums_give_the_covariances(seen):
    network, images, statistics = seen
    levels = zip(network.projections, network.backbone(images), statistics, strict=True)
    for projection, features, level in levels:
        pooled = projection.pool(features).double()
        expected = [pooled.mean(0), pooled.T.cov(correction=0), within_classes(pooled)]
        found = [level.centre, level.total, level.within]
        torch.testing.assert_close(found, expected, atol=1e-6, rtol=1e-4)


@pytest.mark.parametrize("power", [0, 0.5, 1])
def test_the_whitener_is_a_matrix_power(power):
    within, between = (torch.randn(5, 9).double().cov() for _ in range(2))
    total = within + between
    ridged = within + 0.2 * total.trace() / 5 * torch.eye(5).double()
    expected = fractional_matrix_power(ridged.numpy(), -power / 2)
    expected *= np.sqrt(5) / np.linalg.norm(expected)
    np.testing.assert_allclose(whitener(total, within, power, 0.2), expected, atol=1e-9)


def test_the_first_projection_shrinks_the_directions_that_vary_within_classes():
    within = torch.diag(torch.tensor([9.0, 0.1, 0.1])).double()
    plain, white = (
        first_projection(within + torch.eye(3), within, 3, power, 0.2) for power in (0, 1)
    )
    torch.testing.assert_close(plain.T @ plain, torch.eye(3).double())
    assert white[:, 0].norm() < white[:, 1].norm() / 2


def test_rewhitening_centres_evens_out_and_keeps_kappa(seen):
    network, images, statistics = seen
    features, learned = network.backbone(images), network.graph.beta.clone()
    before = network.project(network.pool(features))
    rewhiten(network, statistics, [level[:8] for level in features], power=1, ridge=1e-9)
    after = network.project(network.pool(features))
    typical = (before - before.mean(0)).square().sum(2).mean(0).sqrt()
    torch.testing.assert_close(after.square().sum(2).mean(0).sqrt(), typical, rtol=1e-3, atol=0)
    assert after.mean(0).norm() < 1e-3 * typical.min()
    covariance = within_classes(after[:, -1])
    torch.testing.assert_close(covariance / covariance[0, 0], torch.eye(16), atol=0.01, rtol=0)
    edges = cam_correlations(network.cams(network.backbone(images[:8])))
    torch.testing.assert_close(network.graph.edges, edges)
    torch.testing.assert_close(network.graph.beta, learned.mean(1, keepdim=True).expand(2, 16))
    assert network.graph.alpha.std(1).max() < 1e-6


def test_the_mean_patch_gets_its_weight_whatever_its_scale():
    features = torch.randn(100, 8) * torch.tensor([3.0] * 4 + [50] * 4)
    token, patches = (features * token_balance(features.T.cov(), 0.25)).var(0).view(2, 4).mean(1)
    assert (patches / token).sqrt().item() == pytest.approx(0.25)
