"""The similarity of two images by their matched patches.

Each patch i of the query is matched to the most similar patch of the other image, at a cosine v_i.

    strength   r_i = max(0, v_i)³
    appearance = (mean_i r_i)^(1/3)
    geometry   = (mean_i mean_j r_i r_j [the matches of i and j lie at the same offset])^(1/6)

j runs over the patches nearest to i. The powers let the strong matches decide, and the roots bring
both scores back to the scale of a cosine. Both are 1 for an image and itself.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import max_pool2d, normalize

from pdml.core.runtime import Runtime, autocast, full_precision

NEARBY = 24
"""How many of a patch's nearest patches are checked for a match at its offset."""
_IMAGES_AT_ONCE = 25  # on a CPU, so that their cosines stay in its cache


class PatchSet(NamedTuple):
    """The P patches of each of n images."""

    descriptors: Tensor
    """At unit length, (n, P, D)."""
    positions: Tensor
    """The column and the row of each, (n, P, 2)."""

    def packed(self) -> Tensor:
        """Bytes (n, P·(D + 2)). A descriptor keeps only its direction, at 8 bits an entry."""
        scaled = 127 * normalize(self.descriptors, p=torch.inf, dim=2)
        whole = torch.cat([scaled.round(), self.positions], dim=2)
        return whole.to(torch.int8).view(torch.uint8).flatten(1)

    @classmethod
    def unpack(cls, packed: Tensor, count: int) -> "PatchSet":
        values = packed.view(torch.int8).unflatten(1, (count, -1))
        return cls(normalize(values[..., :-2].float(), dim=2), values[..., -2:])


def best_matches(query: Tensor, others: Tensor) -> tuple[Tensor, Tensor]:
    """Each query patch's (P, D) best cosine in each of K images (K, P′, D), and its partner there.

    Both are (K, P). Pooling finds a maximum with its position several times faster than `max`.
    """
    cosines = (others @ query.T)[:, :, None].permute(0, 3, 1, 2)
    values, partners = max_pool2d(cosines, (others.shape[1], 1), return_indices=True)
    return values.flatten(1).float(), partners.flatten(1)


class Matches(NamedTuple):
    """Of a query's P patches in each of K images, (K, P) each."""

    partners: Tensor
    strengths: Tensor
    """r_i."""
    support: Tensor
    """mean_j r_i r_j [the same offset]."""

    @property
    def scores(self) -> Tensor:
        """The appearance and the geometry, (K, 2)."""
        return torch.stack(
            [self.strengths.mean(1) ** (1 / 3), self.support.mean(1) ** (1 / 6)], dim=1
        )


def match_patches(query: PatchSet, others: PatchSet) -> Matches:
    """Match the patches of one image in each of the others."""
    [descriptors], [positions] = query
    with autocast(positions.device, Runtime(positions.device).inference_dtype()):
        partners = best_matches(descriptors, others.descriptors)[1]
    rows = partners + len(positions) * torch.arange(len(partners), device=positions.device)[:, None]
    matched = others.descriptors.flatten(0, 1).index_select(0, rows.flatten())
    cosines = torch.linalg.vecdot(matched.view_as(others.descriptors), descriptors)  # in float32
    strengths = cosines.clamp(0, 1) ** 3
    gaps = (positions[:, None].int() - positions).square().sum(2)
    nearby = gaps.argsort(stable=True)[:, 1 : NEARBY + 1]
    cells, their_cells = (
        256 * each[..., 1].int() + each[..., 0] for each in (positions, others.positions)
    )
    # With the images last, gathering a patch's neighbours copies whole rows.
    offsets, by_patch = (
        (their_cells.gather(1, partners) - cells).T.contiguous(),
        strengths.T.contiguous(),
    )
    support = by_patch * (by_patch[nearby] * (offsets[nearby] == offsets[:, None])).mean(1)
    return Matches(partners, strengths, support.T)


@dataclass(frozen=True)
class PatchMatcher:
    """d = (1 − a − g) · global distance + 2 a (1 − appearance) + 2 g (1 − geometry)."""

    count: int
    """P."""
    side: int
    """Of the grid on which the patches lie."""
    appearance: float
    """a."""
    geometry: float
    """g."""

    @property
    def weight(self) -> float:
        return self.appearance + self.geometry

    @torch.no_grad()
    @full_precision()
    def scores(self, query: Tensor, others: Tensor) -> Tensor:
        """The appearance and geometry (K, 2) of one image's bytes (B,) in K others' (K, B)."""
        own = PatchSet.unpack(query[None], self.count)
        parts = others.split(_IMAGES_AT_ONCE if others.is_cpu else 1024)
        return torch.cat([match_patches(own, PatchSet.unpack(p, self.count)).scores for p in parts])

    def mix(self, distances: Tensor, scores: Tensor) -> Tensor:
        """d, from global distances (...) and scores (..., 2)."""
        weights = scores.new_tensor([self.appearance, self.geometry])
        return (1 - self.weight) * distances + 2 * ((1 - scores) * weights).sum(-1)
