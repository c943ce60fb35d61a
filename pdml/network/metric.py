"""AVSL's rectified distance (Zhang et al., 2022). With one level it is the squared Euclidean."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, normalize

from pdml.core.linalg import unit
from pdml.core.runtime import full_precision
from pdml.network.embeddings import Embeddings
from pdml.network.matching import PatchMatcher

_SHARPNESS = 10  # inside the sigmoid; from the authors' code, not their paper
_CERTAIN = 1e4  # an offset at which the sigmoid is exactly 1


@dataclass(frozen=True)
class Metric:
    """The distance between embeddings. Its tensors cover all levels but the lowest."""

    slope: Tensor
    """10 α, (L − 1, M)."""
    offset: Tensor
    """10 β, (L − 1, M)."""
    mixing: Tensor
    """W, whose row i weights the lower nodes that replace node i, (L − 1, M, M)."""
    matcher: PatchMatcher | None = None
    """If set, a search re-ranks by matched patches. The methods here give the global distance."""

    @classmethod
    def euclidean(cls, device: torch.device | str = "cpu") -> "Metric":
        """The metric of one level of any size."""
        nothing = torch.empty(0, 1, device=device)
        return cls(nothing, nothing, nothing)

    @cached_property
    def is_top_alone(self) -> bool:
        """Whether every top node has p = 1, so that the distance is the top level's own."""
        return bool((self.offset[-1:] > _CERTAIN / 2).all())

    def reliability(self, products: Tensor) -> Tensor:
        """p = sigmoid(10 (α s s′ + β)), from the products of spreads s s′ (..., L − 1, M)."""
        return torch.addcmul(self.offset, self.slope, products).sigmoid()

    def weights(self, reliability: Tensor, unreliability: Tensor | None = None) -> Tensor:
        """λ^l = c^l ∘ p^l with c^(l−1) = Wᵀ(c^l ∘ (1 − p^l)), so that d̂ = Σ λ δ. (..., L, M).

        Args:
            reliability: p, (..., L − 1, M).
            unreliability: 1 − p unless given. Lower bounds on both give a lower bound on λ.
        """
        unreliability = 1 - reliability if unreliability is None else unreliability
        credit = reliability.new_ones(*reliability.shape[:-2], reliability.shape[-1])
        weights = []
        for level in reversed(range(len(self.mixing))):
            weights.append(credit * reliability[..., level, :])
            credit = (credit * unreliability[..., level, :]) @ self.mixing[level]
        return torch.stack([credit, *reversed(weights)], dim=-2)

    def distance(self, a: Embeddings, b: Embeddings) -> Tensor:
        """d̂ = Σ δ̂^L, with δ̂^l = p δ^l + (1 − p) W δ̂^(l−1), for `a` and `b` broadcast together."""

        def nodes(level: int) -> Tensor:
            return (a.levels[..., level, :] - b.levels[..., level, :]).square()

        reliability = self.reliability(a.spreads * b.spreads)
        rectified = nodes(0)
        for below, mixing in enumerate(self.mixing):
            rectified = torch.lerp(
                rectified @ mixing.T, nodes(below + 1), reliability[..., below, :]
            )
        return rectified.sum(-1)

    @torch.no_grad()
    @full_precision()
    def search_vectors(self, items: Embeddings) -> Tensor:
        """√λ ê for flat CAMs, on the CPU: vectors (n, D) whose squared distance is close to d̂.

        If only the top level has weight, they are its unit vectors, and give d̂ exactly.
        """
        if self.is_top_alone:
            return items.vectors.contiguous()
        return (items.levels * self.weights(self.offset.sigmoid()).sqrt().cpu()).flatten(1)


class Graph(nn.Module):
    """The metric's learned parameters: each node's α and β, and the edges between levels."""

    edges: Tensor

    def __init__(self, levels: int, size: int, kept_edges: int) -> None:
        super().__init__()
        self.kept_edges = min(kept_edges, size)
        self.alpha = nn.Parameter(torch.ones(levels - 1, size), requires_grad=levels > 1)
        self.beta = nn.Parameter(torch.zeros(levels - 1, size), requires_grad=levels > 1)
        self.register_buffer("edges", torch.zeros(levels - 1, size, size))

    @torch.no_grad()
    def set_reliability(self, level: int, reliability: float) -> None:
        """Shift the β of one of the L − 1 upper levels, so that its typical p is `reliability`.

        At 1 the levels below it get no weight. The differences between its nodes are kept.
        """
        logit = torch.tensor(reliability).logit().clamp_max(_CERTAIN).item()
        self.beta[level] += logit / _SHARPNESS - self.beta[level].mean()

    @torch.no_grad()
    def forget_nodes(self) -> None:
        """Give each node its level's mean α and β, after whitening has mixed the nodes."""
        for parameter in (self.alpha, self.beta):
            parameter.copy_(parameter.mean(1, keepdim=True))

    def metric(self) -> Metric:
        """W keeps each row's k largest positive edges. A node with none keeps its own value."""
        values, columns = self.edges.relu().topk(self.kept_edges, sorted=False)
        mixing = torch.zeros_like(self.edges).scatter(-1, columns, normalize(values, p=1, dim=-1))
        offset = torch.where(values.sum(-1) > 0, _SHARPNESS * self.beta, _CERTAIN)
        return Metric(_SHARPNESS * self.alpha, offset, mixing)


def spread(cams: Tensor) -> Tensor:
    """s: the standard deviation of CAMs (B, M, H, W), shifted to minimum 0 and scaled to sum 1."""
    shifted = cams - cams.amin((2, 3), keepdim=True)
    total = shifted.sum((2, 3))
    deviation = shifted.sub_(shifted.mean((2, 3), keepdim=True)).square_().mean((2, 3)).sqrt()
    return deviation / total.clamp_min(1e-12)


def cam_correlations(cams: list[Tensor]) -> Tensor:
    """The edges that a batch's CAMs show between each level and the one below, (L − 1, M, M)."""
    return torch.stack(list(map(_correlation, cams[1:], cams)))


def _correlation(upper: Tensor, lower: Tensor) -> Tensor:
    """The batch's mean ⟨û_i, û_j⟩ between two levels' CAMs, on the upper one's grid. (M, M)."""
    lower = lower.cpu() if lower.is_mps else lower  # MPS pools only by whole factors
    lower = adaptive_avg_pool2d(lower, (upper.shape[2], upper.shape[3])).to(upper.device)
    rows, columns = (
        unit(cams, (2, 3)).permute(0, 2, 3, 1).flatten(0, 2) for cams in (upper, lower)
    )
    return rows.T @ columns / len(upper)
