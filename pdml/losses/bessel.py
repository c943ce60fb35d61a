"""The vMF normaliser C_M(κ) and mean cosine A_M(κ), for any M ≥ 2 and κ ≥ 0.

Library Bessel functions underflow at these orders; Debye's uniform expansion does not. It needs a
large order v = M/2 − 1, so a small one is reached by recurring down. One formula serves every κ,
which leaves no kink for a learned κ to stick to. Functions of κ² are smooth at κ = 0 too.
"""

import math
from functools import cache
from typing import Any

import torch
from numpy.polynomial import Polynomial
from torch import Tensor

_LEAST_ORDER = 30
_TERMS = 4


def precise(values: Tensor) -> Tensor:
    """The values in float64. MPS has no such type, so its values move to the CPU."""
    return (values.cpu() if values.is_mps else values).double()


def rounded(values: Tensor, like: Tensor) -> Tensor:
    """Undo `precise`: the type and then the device, as MPS loses the gradient of both at once."""
    return values.to(like.dtype).to(like.device)


def log_normalizer(kappa_squared: Tensor, size: int) -> Tensor:
    """log C_M(κ) = v log κ − (M/2) log 2π − log I_v(κ), from κ², in float64.

    log C_512 is about 868, so take differences before rounding to float32.
    """
    order = size / 2 - 1
    return -size / 2 * math.log(2 * math.pi) - _LogBessel.apply(precise(kappa_squared), order)


def mean_cosine(kappa: Tensor, size: int) -> Tensor:
    """A_M(κ) = E[μ·z] = I_(v+1)(κ) / I_v(κ) = −d log C_M / dκ, in float64."""
    kappa = precise(kappa)
    return kappa * _ratio(kappa.square(), size / 2 - 1)


class _LogBessel(torch.autograd.Function):
    """log(I_v(κ) / κ^v) of κ², whose derivative is half of `_ratio`."""

    @staticmethod
    def forward(ctx: Any, squared: Tensor, order: float) -> Tensor:
        ctx.save_for_backward(squared)
        ctx.order = order
        top = _start(order)
        r = (squared + top**2).sqrt()
        value = r - top * (top + r).log() - 0.5 * (2 * math.pi * r).log()
        value += _evaluate(_series(top), top / r).log()
        if top > order:
            value -= sum(ratio.log() for ratio in _ratios(squared, order)[1:])
        return value

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad * _ratio(ctx.saved_tensors[0], ctx.order) / 2, None


def _ratio(squared: Tensor, order: float) -> Tensor:
    """R_v = I_(v+1)(κ) / (κ I_v(κ))."""
    return _ratios(squared, order)[-1]


def _ratios(squared: Tensor, order: float) -> list[Tensor]:
    """R from the expansion's derivative, then down to v by R_(v−1) = 1 / (2v + κ² R_v)."""
    top = _start(order)
    r_squared = squared + top**2
    r = r_squared.sqrt()
    q, series = top / r, _series(top)
    slope = q * _evaluate(series.deriv(), q) / _evaluate(series, q)
    ratios = [1 / (top + r) - (0.5 + slope) / r_squared]
    for step in range(round(top - order)):
        ratios.append(1 / (2 * (top - step) + squared * ratios[-1]))
    return ratios


def _start(order: float) -> float:
    """The order at which the expansion is taken: v, raised by whole steps until it is large."""
    return order + max(0, math.ceil(_LEAST_ORDER - order))


@cache
def _series(order: float) -> Polynomial:
    """1 + u₁(q)/v + u₂(q)/v² + …, with Debye's polynomials from their recurrence (DLMF 10.41.9)."""
    q = Polynomial([0, 1])
    u = total = Polynomial([1])
    for k in range(1, _TERMS + 1):
        u = q**2 * (1 - q**2) * u.deriv() / 2 + ((1 - 5 * q**2) * u).integ() / 8
        total = total + u / order**k
    return total


def _evaluate(polynomial: Polynomial, q: Tensor) -> Tensor:
    value = torch.zeros_like(q)
    for coefficient in polynomial.coef[::-1].tolist():
        value = value * q + coefficient
    return value
