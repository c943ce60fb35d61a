import numpy as np
import pytest
import torch
from scipy import stats
from torch.nn.functional import cosine_similarity, normalize

from pdml import VonMisesFisher
from pdml.core.runtime import Runtime
from pdml.losses import distances
from pdml.losses.bessel import log_normalizer, mean_cosine
from tests.support import assert_same_with_gradients

M = 6


def log_c(vector):
    return log_normalizer(vector.norm() ** 2, M)


def literal_nivmf(z, mu, log_kappa):
    k = torch.diag(log_kappa.exp())
    log_d = log_kappa.sum() - (k @ mu).norm().log()
    return log_c(k @ mu) + log_d + (k @ mu).norm() * cosine_similarity(k @ z, k @ mu, dim=0)


def literal_kl(z, p):
    along = z.norm() - p.norm() * cosine_similarity(z, p, dim=0)
    return log_c(z) - log_c(p) + mean_cosine(z.norm(), M) * along


ISOTROPIC = {
    "l2": lambda z, p: ((p - z) ** 2).sum(),
    "el_vmf": lambda z, p: log_c(z + p) - log_c(z) - log_c(p),
    "b_vmf": lambda z, p: log_c((z + p) / 2) - log_c(z) / 2 - log_c(p) / 2,
    "kl_vmf": literal_kl,
}


def leaves(*kappa_shape):
    values = 2 * torch.randn(3, M), normalize(torch.randn(4, M)), 1 + torch.rand(4, *kappa_shape)
    return [value.double().requires_grad_() for value in values]


def table(function, rows, columns):
    return torch.stack([torch.stack([function(row, column) for column in columns]) for row in rows])


@pytest.mark.parametrize("name", ISOTROPIC)
def test_isotropic_distances_equal_their_equations(name):
    images, proxies, log_kappa = inputs = leaves()
    literal = table(ISOTROPIC[name], images, log_kappa.exp()[:, None] * normalize(proxies))
    fast = distances.DISTANCES[name](images, normalize(proxies), log_kappa)
    assert_same_with_gradients(fast, literal, inputs)


def test_cos_is_minus_the_cosine():
    images, proxies, _ = leaves()
    literal = -cosine_similarity(images[:, None], proxies, dim=2)
    assert_same_with_gradients(
        distances.cos(images, normalize(proxies)), literal, [images, proxies]
    )


def test_nivmf_equals_its_equation(monkeypatch):
    monkeypatch.setattr("pdml.losses.nivmf._CPU_BLOCK", 3)
    images, proxies, log_kappa = inputs = leaves(M)
    classes = list(zip(proxies, log_kappa, strict=True))
    literal = table(lambda z, p: -literal_nivmf(z / z.norm(), *p), images, classes)
    assert_same_with_gradients(distances.nivmf(*inputs), literal, inputs)


def test_el_nivmf_equals_its_equation_on_the_same_draws():
    images, proxies, log_kappa = inputs = leaves(M)
    torch.manual_seed(1)
    points = VonMisesFisher(images, images.norm(dim=1)).rsample((5,)).unbind(1)
    literal = table(
        lambda draws, p: -torch.stack([literal_nivmf(z, *p).exp() for z in draws]).mean().log(),
        points,
        list(zip(proxies, log_kappa, strict=True)),
    )
    torch.manual_seed(1)
    assert_same_with_gradients(distances.el_nivmf(*inputs, draws=5), literal, inputs)


def test_16_bit_products_err_far_less_than_the_draws_do(monkeypatch):
    images = (400 * normalize(torch.randn(16, 512))).requires_grad_()
    proxies = normalize(images.detach().repeat(3, 1) + 20 * torch.randn(48, 512)).requires_grad_()
    log_kappa = (3 + 0.3 * torch.randn(48, 512)).requires_grad_()
    monkeypatch.setattr("pdml.losses.nivmf._CPU_BLOCK", 32)

    def results(fastest, seed):
        monkeypatch.setattr(Runtime, "has_bfloat16", fastest == torch.bfloat16)
        torch.manual_seed(seed)
        values = distances.el_nivmf(images, proxies, log_kappa, draws=5)
        return values, *torch.autograd.grad(values.trace(), [images, proxies, log_kappa])

    exact, redrawn = results(torch.float32, 0), results(torch.float32, 1)
    for rounded, value, other in zip(results(torch.bfloat16, 0), exact, redrawn, strict=True):
        assert 0 < (rounded - value).norm() < 0.05 * (other - value).norm()


def test_closed_forms_agree_with_monte_carlo_integrals():
    mu = normalize(torch.randn(2, M, dtype=torch.float64))
    image, proxy = stats.vonmises_fisher(mu[0].numpy(), 4), stats.vonmises_fisher(mu[1].numpy(), 3)
    points = image.rvs(200_000, random_state=0)
    own, other = image.logpdf(points), proxy.logpdf(points)
    inputs = 4 * mu[:1], mu[1:], torch.tensor([3.0]).double().log()
    for distance, estimate in [
        (distances.el_vmf, -np.log(np.exp(other).mean())),
        (distances.b_vmf, -np.log(np.exp((other - own) / 2).mean())),
        (distances.kl_vmf, (own - other).mean()),
    ]:
        assert distance(*inputs).item() == pytest.approx(estimate, abs=0.01)


def test_el_nivmf_with_a_round_proxy_is_el_vmf_and_a_bias():
    images, proxies, _ = leaves()
    log_kappa = torch.full((4,), 1.0).double()
    sampled = distances.el_nivmf(images, proxies, log_kappa[:, None].expand(4, M), draws=40_000)
    closed = distances.el_vmf(images, proxies, log_kappa) - (M - 1) * log_kappa
    torch.testing.assert_close(sampled, closed, atol=0.03, rtol=0)
