"""The von Mises-Fisher distribution."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.distributions import Beta, Distribution, constraints, register_kl
from torch.nn.functional import normalize

from pdml.losses.bessel import log_normalizer, mean_cosine, precise, rounded

# Wood's scheme accepts at least 65% of proposals, so all of these fail once in 10^11 draws.
# A fixed number, unlike a loop, never makes the host wait for the device.
_PROPOSALS = 24


class VonMisesFisher(Distribution):
    """f(z) = C_M(κ) exp(κ μ·z) on the unit sphere in M ≥ 2 dimensions.

    Args:
        loc: the direction μ, (..., M). It is scaled to unit length.
        concentration: κ ≥ 0, (...).
    """

    arg_constraints = {  # noqa: RUF012
        "loc": constraints.real_vector,
        "concentration": constraints.nonnegative,
    }
    support = constraints.real_vector
    has_rsample = True

    def __init__(
        self, loc: Tensor, concentration: Tensor | float, validate_args: bool | None = None
    ) -> None:
        if loc.ndim == 0 or loc.shape[-1] < 2:
            raise ValueError(f"loc must have shape (..., M) with M ≥ 2, not {tuple(loc.shape)}")
        self.size = loc.shape[-1]
        loc = loc.to(torch.promote_types(loc.dtype, torch.float32))
        concentration = torch.as_tensor(concentration, dtype=loc.dtype, device=loc.device)
        batch_shape = torch.broadcast_shapes(loc.shape[:-1], concentration.shape)
        self.loc = normalize(loc, dim=-1).expand(*batch_shape, -1)
        self.concentration = concentration.expand(batch_shape)
        super().__init__(batch_shape, loc.shape[-1:], validate_args)
        if self._validate_args and not loc.any(-1).all():
            raise ValueError("loc must not be zero; the uniform distribution has concentration 0")

    def expand(self, batch_shape: Sequence[int], _instance: None = None) -> "VonMisesFisher":
        loc = self.loc.expand(*batch_shape, -1)
        return VonMisesFisher(loc, self.concentration, self._validate_args)

    @property
    def mean(self) -> Tensor:
        """E[z] = A_M(κ) μ, which lies inside the sphere."""
        return rounded(mean_cosine(self.concentration, self.size), self.loc)[..., None] * self.loc

    @property
    def mode(self) -> Tensor:
        return self.loc

    def log_prob(self, value: Tensor) -> Tensor:
        if self._validate_args:
            self._validate_sample(value)
        kappa = precise(self.concentration)
        cosine = _cosine(self.loc, value)
        return rounded(log_normalizer(kappa.square(), self.size) + kappa * cosine, self.loc)

    def entropy(self) -> Tensor:
        """−log C_M(κ) − κ A_M(κ)."""
        kappa = precise(self.concentration)
        log_c = log_normalizer(kappa.square(), self.size)
        return rounded(-log_c - kappa * mean_cosine(kappa, self.size), self.loc)

    def rsample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        """z = wμ + √(1 − w²) t, with t uniform on the unit vectors orthogonal to μ.

        The gradient in κ holds the accepted proposal fixed, so it runs a little low in few
        dimensions: at worst 0.56 of the true one at M = 2, 0.95 at 16 and 0.995 at 128.
        """
        shape = self._extended_shape(torch.Size(sample_shape))
        along, across = _wood(precise(self.concentration).expand(shape[:-1]), self.size)
        tangent = torch.randn(shape, dtype=self.loc.dtype, device=self.loc.device)
        for _ in range(2):  # a draw that lies near μ is not yet orthogonal after one pass
            tangent = tangent - (tangent * self.loc).sum(-1, keepdim=True) * self.loc
            tangent = normalize(tangent, dim=-1)
        along, across = (rounded(part, tangent)[..., None] for part in (along, across))
        return along * self.loc + across * tangent


def _wood(kappa: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Draw w = μ·z by Wood's rejection scheme. Returns w and √(1 − w²), shaped like κ."""
    m = size - 1
    b = m / (2 * kappa + (4 * kappa.square() + m**2).sqrt())
    with torch.no_grad():
        half = kappa.new_full((), m / 2)
        proposals = Beta(half, half, validate_args=False).sample((_PROPOSALS, *kappa.shape))
        w = (1 - (1 + b) * proposals) / (1 - (1 - b) * proposals)
        x = (1 - b) / (1 + b)
        log_chance = kappa * (w - x) + m * ((1 - x * w) / (1 - x.square())).log()
        accepted = log_chance >= torch.rand_like(w).log()
        epsilon = proposals.gather(0, accepted.byte().argmax(0, keepdim=True))[0]
    scale = 1 - epsilon + b * epsilon
    return (1 - (1 + b) * epsilon) / scale, 2 * (b * epsilon * (1 - epsilon)).sqrt() / scale


def _cosine(a: Tensor, b: Tensor) -> Tensor:
    """Normalised again in float64, since a large κ magnifies float32's error in a unit length."""
    return (normalize(precise(a), dim=-1) * normalize(precise(b), dim=-1)).sum(-1)


def vmf_divergence(kappa: Tensor, other: Tensor, cosine: Tensor, size: int) -> Tensor:
    """KL(vMF(μ, κ) ‖ vMF(μ′, κ′)) = log C(κ) − log C(κ′) + A(κ)(κ − κ′ μ·μ′), in float64."""
    log_ratio = log_normalizer(kappa.square(), size) - log_normalizer(other.square(), size)
    return log_ratio + mean_cosine(kappa, size) * (kappa - other * cosine)


@register_kl(VonMisesFisher, VonMisesFisher)
def _kl_divergence(p: VonMisesFisher, q: VonMisesFisher) -> Tensor:
    kappa, other = precise(p.concentration), precise(q.concentration)
    return rounded(vmf_divergence(kappa, other, _cosine(p.loc, q.loc), p.size), p.loc)
