"""How much each matched patch lowers the distance between two images."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pdml.network.matching import PatchMatcher, PatchSet, match_patches


@dataclass(frozen=True)
class MatchedPatches:
    points: Tensor
    """The centre (x, y) of each of the first image's patches, from 0 to 1, (P, 2)."""
    partners: Tensor
    """The centre of its best match in the second image, (P, 2)."""
    credits: Tensor
    """How far it lowers the distance, (P,)."""

    @classmethod
    def of(cls, matcher: PatchMatcher, packed: Tensor) -> "MatchedPatches":
        """From both images' bytes (2, B), with the same matches as a search."""
        own, other = (PatchSet.unpack(each, matcher.count) for each in packed.split(1))
        matches = match_patches(own, other)
        shares = normalize(torch.cat([matches.strengths, matches.support]), p=1)
        appearance, geometry = matches.scores[0, :, None] * shares
        points, others = ((each.positions[0] + 0.5) / matcher.side for each in (own, other))
        credits = 2 * (matcher.appearance * appearance + matcher.geometry * geometry)
        return cls(points, others[matches.partners[0]], credits)

    @property
    def credit(self) -> float:
        return self.credits.sum().item()
