"""The non-isotropic vMF of a proxy: a direction μ and a positive diagonal K.

    log f(z) = log C_M(‖Kμ‖) + Σ_m log κ_m − log ‖Kμ‖  +  ‖Kμ‖ cos(Kz, Kμ)

This is the paper's form, and not a normalised density: its scale acts as a learned class bias.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from pdml.core.linalg import inner
from pdml.core.runtime import Runtime
from pdml.losses.bessel import log_normalizer, precise

_CPU_BLOCK = 2048  # how many proxies a CPU takes at a time, so that they stay in its cache


def log_mean_density(points: Tensor, directions: Tensor, log_kappa: Tensor) -> Tensor:
    """log((1/N) Σ_i f_p(z_i)) for every image and proxy, (B, C) in float64.

    ‖Kμ‖ cos(Kz, Kμ) = (z · K²μ) / √(z² · diag K²) takes two matrix products, and no B×C×M tensor.

    Args:
        points: N unit vectors z for each image, (N, B, M).
        directions: each proxy's unit μ, (C, M).
        log_kappa: each proxy's log diag K, (C, M).
    """
    size = _CPU_BLOCK if points.is_cpu else len(directions)
    squared = points.square() + 1e-12  # avoids 0 / 0 for a zero embedding
    product = _inner_in_16_bits if len(directions) > size and _may_round(points) else inner
    log_sums, norms = [], []
    for block in zip(directions.split(size), log_kappa.split(size), strict=True):
        squares, scaled, norm = _Stretch.apply(*block)
        log_sums.append(_LogSumExpRatio.apply(product(points, scaled), product(squared, squares)))
        norms.append(norm)
    norm_squared = precise(torch.cat(norms))
    log_d = precise(log_kappa.sum(1)) - norm_squared.log() / 2
    log_scale = log_normalizer(norm_squared, points.shape[-1]) + log_d - math.log(len(points))
    return precise(torch.cat(log_sums, dim=1)) + log_scale


def _may_round(points: Tensor) -> bool:
    """Whether 16-bit products are faster here, and their error is lost in that of random draws."""
    is_fast = Runtime(points.device).has_bfloat16
    return is_fast and len(points) > 1 and points.dtype == torch.float32


def _inner_in_16_bits(a: Tensor, b: Tensor) -> Tensor:
    return (a.bfloat16() @ b.bfloat16().T).float()


# These two have hand-written gradients, since autograd's temporaries are costly with many classes.


class _Stretch(torch.autograd.Function):
    """diag K² (C, M), K²μ (C, M) and ‖Kμ‖² (C,), of μ and log diag K."""

    @staticmethod
    def forward(ctx: Any, directions: Tensor, log_kappa: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        squares = log_kappa.exp().square_()
        scaled = squares * directions
        ctx.save_for_backward(directions, squares, scaled)
        return squares, scaled, torch.linalg.vecdot(scaled, directions)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor]:
        directions, squares, scaled = ctx.saved_tensors
        of_squares, of_scaled, of_norm = grads[0], grads[1], grads[2][:, None]
        shared = torch.addcmul(of_scaled, of_norm, directions)
        of_log_kappa = torch.addcmul(of_squares, shared, directions).mul_(squares).mul_(2)
        return shared.mul_(squares).addcmul_(of_norm, scaled), of_log_kappa


class _LogSumExpRatio(torch.autograd.Function):
    """log Σ_i exp(a_i / √b_i), over the first dimension."""

    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        scales = b.rsqrt()
        ratios = a * scales
        largest = ratios.amax(0)
        terms = (ratios - largest).exp_()
        total = terms.sum(0)
        of_a = terms.mul_(scales)
        ctx.save_for_backward(of_a, ratios.mul_(of_a).mul_(scales), total)
        return total.log().add_(largest)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, Tensor]:
        of_a, of_b, total = ctx.saved_tensors
        grad = grad / total
        return of_a * grad, of_b * (-0.5 * grad)
