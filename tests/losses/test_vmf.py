import numpy as np
import pytest
import torch
from scipy import integrate, stats
from torch.distributions import kl_divergence

from pdml import VonMisesFisher
from pdml.losses.bessel import mean_cosine


def angle_cdf(size, kappa):
    """The exact distribution of the angle to μ, whose density is ∝ exp(κ cos θ) sin^(M−2) θ."""
    angles = np.linspace(1e-9, np.pi - 1e-9, 400_001)
    log_density = kappa * np.cos(angles) + (size - 2) * np.log(np.sin(angles))
    mass = integrate.cumulative_trapezoid(
        np.exp(log_density - log_density.max()), angles, initial=0
    )
    return lambda values: np.interp(values, angles, mass / mass[-1])


@pytest.mark.parametrize(
    ("size", "kappa"),
    [(2, 0), (2, 3), (2, 1e6), (3, 10), (16, 0), (512, 20), (512, 50), (512, 150), (4096, 1e6)],
)
def test_samples_follow_the_exact_marginal(size, kappa):
    vmf = VonMisesFisher(torch.randn(size, dtype=torch.float64), kappa)
    points = vmf.sample((3000,))
    torch.testing.assert_close(points.norm(dim=1), torch.ones(3000).double())
    assert stats.kstest((points @ vmf.loc).arccos(), angle_cdf(size, kappa)).pvalue > 0.002


def test_samples_match_scipy_in_any_direction():
    vmf = VonMisesFisher(torch.randn(5, dtype=torch.float64), 4.0)
    theirs = stats.vonmises_fisher(vmf.loc.numpy(), 4).rvs(5000, random_state=0)
    ours = vmf.sample((5000,)).numpy()
    assert min(stats.ks_2samp(ours[:, i], theirs[:, i]).pvalue for i in range(5)) > 0.002
    np.testing.assert_allclose(ours.mean(0), vmf.mean, atol=0.02)


@pytest.mark.parametrize(("size", "kappa"), [(2, 0.5), (3, 20), (64, 300), (3, 1e6)])
def test_log_prob_and_entropy_match_scipy(size, kappa):
    vmf = VonMisesFisher(torch.randn(size, dtype=torch.float64), kappa)
    theirs, points = stats.vonmises_fisher(vmf.loc.numpy(), kappa), vmf.sample((5,))
    np.testing.assert_allclose(vmf.log_prob(points), theirs.logpdf(points.numpy()), atol=1e-6)
    assert vmf.entropy().item() == pytest.approx(theirs.entropy(), abs=1e-6)


def test_divergence_matches_monte_carlo():
    p, q = VonMisesFisher(torch.randn(8), 6.0), VonMisesFisher(torch.randn(8), 3.0)
    points = p.sample((50_000,))
    estimate = (p.log_prob(points) - q.log_prob(points)).mean().item()
    assert kl_divergence(p, q).item() == pytest.approx(estimate, abs=0.02)
    assert kl_divergence(p, p).item() == pytest.approx(0, abs=1e-6)


def test_samples_carry_the_gradient_of_the_mean():
    kappa = torch.tensor(100.0, requires_grad=True)
    loc = torch.randn(128, requires_grad=True)
    vmf, target = VonMisesFisher(loc, kappa), torch.randn(128) + 3 * loc.detach()
    sampled = torch.autograd.grad(
        (vmf.rsample((20_000,)) @ target).mean(), [kappa, loc], retain_graph=True
    )
    exact = torch.autograd.grad(mean_cosine(kappa, 128) * (vmf.loc @ target), [kappa, loc])
    torch.testing.assert_close(sampled[0], exact[0], rtol=0.02, atol=0)
    torch.testing.assert_close(sampled[1], exact[1], rtol=0, atol=0.01)


def test_shapes_broadcast():
    vmf = VonMisesFisher(torch.randn(4, 1, 3), torch.rand(2))
    assert vmf.rsample((5,)).shape == (5, 4, 2, 3)
    assert vmf.log_prob(vmf.sample()).shape == vmf.entropy().shape == (4, 2)
    assert vmf.expand((6, 4, 2)).mean.shape == (6, 4, 2, 3)
    assert vmf.entropy().dtype == vmf.sample().dtype == torch.float32


@pytest.mark.parametrize(("loc", "kappa"), [([1.0], 1), ([1.0, 0], -1), ([0.0, 0], 1)])
def test_bad_arguments_are_refused(loc, kappa):
    with pytest.raises(ValueError, match=r"loc|concentration"):
        VonMisesFisher(torch.tensor(loc), kappa)
