"""The places that count most in a pair of images, and which place of the other each one is.

A place is a square of `SIDE`, around a point of the network's finest grid. Points are (x, y) from 0
to 1, in the square that the network sees.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from pdml.core.runtime import full_precision
from pdml.explain.pair import Pair
from pdml.explain.view import View

Point = tuple[float, float]

SIDE = 3 / 14
_FEWEST, _MOST = 3, 5
_FAINT = 1 / 3  # of the first pair's share, below which no more than `_FEWEST` are shown


@dataclass(frozen=True)
class Part:
    """A place in each of two images, which makes them alike."""

    a: Point
    b: Point
    share: float
    """Of all that draws the images together."""


@dataclass(frozen=True)
class Clue:
    """A place in a query that favours one of two images, and the most similar place in each."""

    a: Point
    b: Point
    c: Point
    share: float
    """Of all that tells the two apart: positive if it favours `b`, and negative for `c`."""


def paired_places(pair: Pair, likeness: Tensor) -> list[Part]:
    """Pair each place with its most similar one, and keep those with most of the likeness.

    A pair's share is the geometric mean of its places' shares in the maps (2, S, S), so both must
    count. One whose second place resembles some third place more is taken only to make up three.
    """
    cosines, points = _cosines(*pair.views), grid_points(pair.views[0])
    partners = cosines.argmax(1)
    is_mutual = (points[cosines.argmax(0)[partners]] - points).abs().amax(1) < SIDE / 2
    own, theirs = (place_shares(each, points).relu() for each in likeness)
    shares = (own * theirs[partners]).sqrt()
    chosen = peaks(shares + is_mutual, _MOST, points, points[partners])
    least = _FAINT * shares[chosen[0]]
    chosen[_FEWEST:] = [n for n in chosen[_FEWEST:] if is_mutual[n] and shares[n] > least]
    parts = [Part(_point(points[n]), _point(points[partners[n]]), shares[n].item()) for n in chosen]
    return sorted(parts, key=lambda part: -part.share)


def clues(to_b: Pair, to_c: Pair, preference: Tensor) -> list[Clue]:
    """The two places of the query that most favour `b` by a map (S, S), and the next strongest."""
    points = grid_points(to_b.views[0])
    in_b, in_c = (points[_cosines(*pair.views).argmax(1)] for pair in (to_b, to_c))
    shares = place_shares(preference, points)
    scores, best = shares.abs(), peaks(shares, _FEWEST - 1, points)
    scores[best] += shares[best] > 0
    return [
        Clue(_point(points[n]), _point(in_b[n]), _point(in_c[n]), shares[n].item())
        for n in sorted(peaks(scores, _FEWEST, points), key=lambda n: -shares[n].item())
        if shares[n]
    ]


def grid_points(view: View) -> Tensor:
    """(G·G, 2), in the order of the view's descriptors."""
    steps = (torch.arange(len(view.descriptors)) + 0.5) / len(view.descriptors)
    return torch.cartesian_prod(steps, steps).flip(1)


def squares(points: Tensor, size: int) -> tuple[Tensor, Tensor]:
    """Whether each column, and each row, of pixels lies in the place at each point. (n, S) each."""
    inside = ((torch.arange(size) + 0.5) / size - points.T[:, :, None]).abs() < SIDE / 2
    return inside[0], inside[1]


def place_shares(values: Tensor, points: Tensor) -> Tensor:
    """A map's sum (S, S) in the place at each point, as a share of its whole absolute sum."""
    columns, rows = squares(points, len(values))
    return ((rows.float() @ values) * columns).sum(1) / values.abs().sum().clamp_min(1e-20)


def peaks(scores: Tensor, count: int, *points: Tensor) -> list[int]:
    """Up to `count` numbers with the highest scores, whose places overlap in none of the images."""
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
