import mpmath
import pytest
import torch

from pdml.losses.bessel import log_normalizer, mean_cosine

SIZES = [2, 3, 4, 7, 16, 61, 62, 64, 128, 512, 4096]
KAPPAS = [0, 1e-8, 0.01, 1, 5, 11, 30, 50, 150, 500, 2000, 1e4, 1e6]


def exact(size, kappa):
    with mpmath.workdps(30):
        v = mpmath.mpf(size) / 2 - 1
        constant = -(v + 1) * mpmath.log(2 * mpmath.pi)
        if kappa == 0:
            return float(constant + v * mpmath.log(2) + mpmath.loggamma(v + 1)), 0.0
        bessel, above = (mpmath.besseli(order, kappa, maxterms=10**6) for order in (v, v + 1))
        return float(constant + v * mpmath.log(kappa) - mpmath.log(bessel)), float(above / bessel)


@pytest.mark.parametrize("size", SIZES)
def test_agrees_with_mpmath(size):
    kappa = torch.tensor(KAPPAS, dtype=torch.float64, requires_grad=True)
    log_c, cosine = zip(*(exact(size, value) for value in KAPPAS), strict=True)
    ours = log_normalizer(kappa**2, size)
    assert ours.tolist() == pytest.approx(log_c, rel=1e-8, abs=1e-8)
    assert mean_cosine(kappa, size).tolist() == pytest.approx(cosine, abs=1e-8)
    assert (-torch.autograd.grad(ours.sum(), kappa)[0]).tolist() == pytest.approx(cosine, abs=1e-8)


@pytest.mark.parametrize("size", [2, 5, 512])
def test_gradients_match_finite_differences_twice(size):
    kappa = torch.tensor([0.3, 11, 400], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(lambda k: log_normalizer(k**2, size), kappa)
    assert torch.autograd.gradgradcheck(lambda k: log_normalizer(k**2, size), kappa)


@pytest.mark.parametrize("size", SIZES)
def test_mean_cosine_rises_from_zero_toward_one(size):
    cosine = mean_cosine(torch.logspace(-3, 6, 500), size)
    assert (cosine.diff() > 0).all()
    assert 0 < cosine[0] < cosine[-1] < 1
