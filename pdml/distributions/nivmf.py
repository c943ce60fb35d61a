"""The non-isotropic vMF of a proxy: a direction μ and a positive diagonal K.

    log f(z) = log C_M(‖Kμ‖) + Σ_m log κ_m − log ‖Kμ‖  +  ‖Kμ‖ cos(Kz, Kμ)

This is the paper's form, and not a normalised density: its scale acts as a learned class bias.
"""

import math

from torch import Tensor

from pdml.distributions.bessel import log_normalizer, precise


def log_mean_density(points: Tensor, directions: Tensor, log_kappa: Tensor) -> Tensor:
    """log((1/N) Σ_i f_p(z_i)) for every image and proxy, (B, C) in float64.

    ‖Kμ‖ cos(Kz, Kμ) = (z · K²μ) / √(z² · diag K²) takes two matrix products, and no B×C×M tensor.

    Args:
        points: N unit vectors z for each image, (N, B, M).
        directions: each proxy's unit μ, (C, M).
        log_kappa: each proxy's log diag K, (C, M).
    """
    squares = (2 * log_kappa).exp()
    pulled = squares * directions
    norm_squared = precise((pulled * directions).sum(1))
    log_scale = (
        log_normalizer(norm_squared, points.shape[-1])
        + precise(log_kappa.sum(1))
        - norm_squared.log() / 2
    )
    lengths = (points.square() + 1e-12) @ squares.T  # a zero embedding has no length
    alignment = (points @ pulled.T) * lengths.rsqrt()
    return precise(alignment.logsumexp(0)) + (log_scale - math.log(len(points)))
