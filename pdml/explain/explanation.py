"""The explanation of the distance between two images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pdml.confidence.reference import Reference
from pdml.core.runtime import full_precision
from pdml.explain.pair import Nodes, Pair
from pdml.explain.places import Clue, Part, Point, clues, paired_regions
from pdml.explain.summary import summary
from pdml.explain.view import View
from pdml.images.transforms import Preprocessing
from pdml.network.metric import Metric
from pdml.network.network import Network

_DISPLAY_SIDE = 900  # the longest side, in pixels, of a photograph that is kept for figures
Regions = TypeVar("Regions", Part, Clue)


@dataclass(frozen=True)
class Photograph:
    pixels: Tensor
    """The whole upright image, as bytes (H, W, 3)."""
    seen: tuple[float, float]
    """The share of its width and of its height that the network sees, around its centre."""

    @classmethod
    def of(cls, image: Image.Image, preprocessing: Preprocessing) -> "Photograph":
        crop, short, small = preprocessing.crop, min(image.size), image.copy()
        small.thumbnail((_DISPLAY_SIDE, _DISPLAY_SIDE))
        seen = (crop * short / image.width, crop * short / image.height) if crop else (1.0, 1.0)
        return cls(torch.from_numpy(np.array(small)), seen)

    def locate(self, point: Point) -> Point:
        """Convert a point in the square that the network sees to one in the whole image."""
        return 0.5 + (point[0] - 0.5) * self.seen[0], 0.5 + (point[1] - 0.5) * self.seen[1]


@dataclass(frozen=True)
class Explanation:
    distance: float
    summary: str
    parts: list[Part]
    """The paired regions that do most to make the images alike, strongest first."""
    photographs: list[Photograph]
    images: Tensor
    """Both images as the model saw them, from 0 to 1, (2, 3, S, S)."""
    maps: Tensor
    """Where each image differs from the other: positive where it adds distance, (2, S, S)."""
    likeness: Tensor
    """Where each image lowers the distance, on the same scale as `maps`, (2, S, S)."""
    contributions: Tensor
    """Each node's share λ δ of the global distance, lowest level first, (L, M)."""
    differences: Tensor
    """Each node's squared difference δ, (L, M)."""
    weights: Tensor
    """Each node's weight λ, (L, M). They sum to M."""
    reliabilities: Tensor
    """Each node's reliability p, which is 1 on the lowest level, (L, M)."""
    patch_credit: float = 0.0
    """How far matched patches lower the distance."""
    nodes: Nodes | None = None
    rival: "Explanation | None" = None
    """The explanation of the first image against a third, if one was given."""
    clues: Sequence[Clue] = ()
    """The regions of the first image that favour the second over that third, or the reverse."""


@full_precision()
def explain(
    network: Network,
    metric: Metric,
    reference: Reference | None,
    images: Sequence[Image.Image],
    nodes: bool = False,
) -> Explanation:
    """Explain the first of two or three images against the others."""
    preprocessing = network.preprocessing
    query, *others = (View.of(network, image) for image in images)
    pairs = [Pair(metric, query, other) for other in others]
    photographs = [Photograph.of(image, preprocessing) for image in images]
    first, *rest = (
        _explain_pair(pair, [photographs[0], photograph], reference, nodes)
        for pair, photograph in zip(pairs, photographs[1:], strict=True)
    )
    if not rest:
        return first
    found = clues(pairs[0], pairs[1], rest[0].maps[0] - first.maps[0])
    return replace(first, rival=rest[0], clues=[_located(clue, photographs) for clue in found])


def _explain_pair(
    pair: Pair, photographs: list[Photograph], reference: Reference | None, nodes: bool
) -> Explanation:
    contributions, likeness = (pair.weights * pair.differences).cpu(), pair.likeness_maps()
    return Explanation(
        distance=pair.distance,
        summary=summary(pair.distance, contributions, reference),
        parts=[_located(part, photographs) for part in paired_regions(pair, likeness)],
        photographs=photographs,
        images=torch.stack([view.pixels for view in pair.views]).cpu(),
        maps=torch.stack([pair.difference_map(0), pair.difference_map(1)]).cpu(),
        likeness=likeness,
        contributions=contributions,
        differences=pair.differences.cpu(),
        weights=pair.weights.cpu(),
        reliabilities=pair.reliabilities.cpu(),
        patch_credit=pair.patches.credit if pair.patches else 0.0,
        nodes=pair.nodes() if nodes else None,
    )


def _located(regions: Regions, photographs: list[Photograph]) -> Regions:
    named = zip("abc", photographs, strict=False)
    points: dict = {name: photograph.locate(getattr(regions, name)) for name, photograph in named}
    return replace(regions, **points)
