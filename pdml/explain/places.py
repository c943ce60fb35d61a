"""The regions that matter most in a pair of images, and their counterparts in the other image.

A region is a square of side `SIDE`, centred on a cell of the network's finest grid. Points are
(x, y) from 0 to 1, in the square that the network sees.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from pdml.core.runtime import full_precision
from pdml.explain.pair import Pair
from pdml.explain.patches import MatchedPatches
from pdml.explain.view import View

Point = tuple[float, float]

SIDE = 3 / 14
_MIN_PARTS, _MAX_PARTS = 3, 5
_MIN_RELATIVE_SHARE = 1 / 3
"""A part beyond `_MIN_PARTS` is shown only if it has this fraction of the first part's share."""


@dataclass(frozen=True)
class Part:
    """A pair of regions, one in each of two images, that makes the images alike."""

    a: Point
    b: Point
    share: float
    """The pair's share of the images' likeness."""


@dataclass(frozen=True)
class Clue:
    """A region of a query that favours one of two images, and the most similar region of each."""

    a: Point
    b: Point
    c: Point
    share: float
    """The region's share of the preference: positive if it favours `b`, and negative for `c`."""


def paired_regions(pair: Pair, likeness: Tensor) -> list[Part]:
    """Pair each region with the other image's most similar one, and keep the strongest pairs.

    A pair's share is the geometric mean of its regions' shares of the `likeness` maps (2, S, S), so
    both must matter. Regions that are not mutual nearest neighbours are used only to reach three.
    Where matched patches lower the distance most, the regions lie around those patches instead.
    """
    if pair.patches and pair.patches.credit > max(0, pair.global_credit):
        return _matched_regions(pair.patches)
    cosines, points = _cosines(*pair.views), grid_points(pair.views[0])
    partners = cosines.argmax(1)
    is_mutual = (points[cosines.argmax(0)[partners]] - points).abs().amax(1) < SIDE / 2
    own, theirs = (region_shares(each, points).relu() for each in likeness)
    shares = (own * theirs[partners]).sqrt()
    chosen = peaks(shares + is_mutual, _MAX_PARTS, points, points[partners])
    least = _MIN_RELATIVE_SHARE * shares[chosen[0]]
    chosen[_MIN_PARTS:] = [n for n in chosen[_MIN_PARTS:] if is_mutual[n] and shares[n] > least]
    parts = [Part(_point(points[n]), _point(points[partners[n]]), shares[n].item()) for n in chosen]
    return sorted(parts, key=lambda part: -part.share)


def _matched_regions(patches: MatchedPatches) -> list[Part]:
    """Regions around the strongest matches. A region's share is that of the patches inside it."""
    points, partners = patches.points, patches.partners
    shares = _sums_around(points, patches.credits) / patches.credit
    scores = (shares * patches.credits.sqrt()).where(patches.credits > 0, -torch.inf)
    chosen = peaks(scores, _MAX_PARTS, points, partners)
    parts = [Part(_point(points[n]), _point(partners[n]), shares[n].item()) for n in chosen]
    return sorted(parts, key=lambda part: -part.share)


def _sums_around(points: Tensor, values: Tensor) -> Tensor:
    """The sum of the values (P,) whose points lie in each point's region."""
    return ((points[:, None] - points).abs().amax(2) < SIDE / 2).float() @ values


def clues(to_b: Pair, to_c: Pair, preference: Tensor) -> list[Clue]:
    """The query's two regions that most favour `b` in a map (S, S), and the next strongest.

    If matched patches do more than the embeddings to separate `b` from `c`, they set the regions.
    """
    b, c = to_b.patches, to_c.patches
    if b and c and abs(b.credit - c.credit) > abs(to_b.global_credit - to_c.global_credit):
        points, in_b, in_c, leads = b.points, b.partners, c.partners, b.credits - c.credits
        shares = _sums_around(points, leads) / leads.abs().sum()
    else:
        points = grid_points(to_b.views[0])
        in_b, in_c = (points[_cosines(*pair.views).argmax(1)] for pair in (to_b, to_c))
        shares = region_shares(preference, points)
    scores, best = shares.abs(), peaks(shares, _MIN_PARTS - 1, points)
    scores[best] += shares[best] > 0
    return [
        Clue(_point(points[n]), _point(in_b[n]), _point(in_c[n]), shares[n].item())
        for n in sorted(peaks(scores, _MIN_PARTS, points), key=lambda n: -shares[n].item())
        if shares[n]
    ]


def grid_points(view: View) -> Tensor:
    """The centres of the grid's cells, (G·G, 2), in the order of the view's descriptors."""
    steps = (torch.arange(len(view.descriptors)) + 0.5) / len(view.descriptors)
    return torch.cartesian_prod(steps, steps).flip(1)


def squares(points: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Whether each column, and each row, of pixels lies in each point's region. (n, S) each."""
    inside = ((torch.arange(size) + 0.5) / size - points.T[:, :, None]).abs() < SIDE / 2
    return inside[0], inside[1]


def region_shares(values: Tensor, points: Tensor) -> Tensor:
    """The sum of a map (S, S) in each point's region, as a share of its whole absolute sum."""
    columns, rows = squares(points, len(values))
    return ((rows.float() @ values) * columns).sum(1) / values.abs().sum().clamp_min(1e-20)


def peaks(scores: Tensor, count: int, *points: Tensor) -> list[int]:
    """The indices of up to `count` highest scores, whose regions overlap in none of the images."""
    scores = scores.clone()
    chosen: list[int] = []
    while len(chosen) < count and scores.max() > -torch.inf:
        chosen.append(int(scores.argmax()))
        for each in points:
            scores[(each - each[chosen[-1]]).abs().amax(1) < SIDE - 1e-3] = -torch.inf
    return chosen


@full_precision()
def _cosines(a: View, b: View) -> Tensor:
    return (a.descriptors.flatten(0, 1) @ b.descriptors.flatten(0, 1).T).cpu()


def _point(values: Tensor) -> Point:
    return values[0].item(), values[1].item()
