"""The faithfulness test: hide what an explanation marks, and measure how the distance changes."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from PIL import Image
from scipy import stats
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from pdml.explain.pair import Pair
from pdml.explain.places import Part, grid_points, peaks, region_shares, squares
from pdml.images.transforms import Preprocessing
from pdml.retrieval.search import all_distances

GRID, HIDDEN = 8, 16
"""A difference map is tested on a grid of GRID × GRID cells, of which HIDDEN are hidden."""


def fall_without_differences(pair: Pair, maps: dict[str, Tensor]) -> dict[str, float]:
    """How far the global distance falls when the cells that each map marks are hidden."""
    cells = adaptive_avg_pool2d(torch.stack(list(maps.values())), GRID).flatten(1)
    hidden = cells.argsort(descending=True, stable=True).argsort() < HIDDEN
    masks = interpolate(hidden.view(-1, 1, GRID, GRID).float(), pair.views[0].pixels.shape[1:])
    return dict(zip(maps, (-_rise(pair, masks, with_patches=False)).tolist(), strict=True))


def rise_without_regions(
    pair: Pair, parts: list[Part], maps: dict[str, Tensor]
) -> dict[str, float]:
    """How far the distance rises without the parts (key `map`), or as many peaks of each map."""
    view = pair.views[0]
    chosen, grid = {"map": torch.tensor([part.a for part in parts])}, grid_points(view)
    for name, values in maps.items():
        chosen[name] = grid[peaks(region_shares(values, grid), len(parts), grid)]
    masks = []
    for points in chosen.values():
        columns, rows = squares(points, view.pixels.shape[1])
        masks.append((rows[:, :, None] & columns[:, None]).any(0, keepdim=True))
    return dict(
        zip(
            chosen, _rise(pair, torch.stack(masks).float(), with_patches=True).tolist(), strict=True
        )
    )


@torch.no_grad()
def _rise(pair: Pair, masks: Tensor, with_patches: bool) -> Tensor:
    """The rise in distance when each mask greys out part of the first image.

    The second image stays whole, because the same grey patches in both would make them alike.
    """
    view, other = pair.views
    hidden = [
        each.lerp(view.network.backbone.mean, interpolate(masks.to(each.device), each.shape[1:]))
        for each in ([view.pixels, view.larger] if with_patches else [view.pixels])
        if each is not None
    ]
    items = view.network(*hidden)
    if items.patches is None:
        return pair.metric.distance(items, other.embedding).cpu() - pair.global_distance
    return all_distances(pair.metric, items, other.embedding)[:, 0].cpu() - pair.distance


def summarise_hiding(effects: list[dict[str, float]]) -> dict:
    """Each map's mean effect, and the explanation's lead over each control."""
    table = pd.DataFrame(effects)
    leads = {
        f"lead_over_{name}": mean_with_interval((table["map"] - table[name]).to_numpy())
        for name in table.columns.drop("map")
    }
    return {"effect": table.mean().to_dict(), **leads}


def pointing(
    difference_map: Tensor, regions: tuple[np.ndarray, np.ndarray], preprocessing: Preprocessing
) -> tuple[float, float]:
    """Whether the map peaks on a differing part, and the share of the bird that such parts fill."""
    differing, bird = (
        preprocessing(Image.fromarray(region).convert("L")) > 127 for region in regions
    )
    hit = differing.flatten()[int(difference_map.argmax())]
    return float(hit), float(differing.sum() / max(1, bird.sum()))


def same_parts(
    parts: list[Part], masks: list[np.ndarray], preprocessing: Preprocessing
) -> tuple[float, float]:
    """The share of pairs that join the same named part, and that of random points on both birds.

    Args:
        masks: each image's named parts, numbered from 1, with 0 where there is no bird.
    """
    nearest = replace(preprocessing, interpolation="nearest")
    a, b = (nearest(Image.fromarray(mask)) for mask in masks)

    def at(mask: np.ndarray, point: tuple[float, float]) -> int:
        return int(mask[int(point[1] * len(mask)), int(point[0] * len(mask))])

    hits = [at(a, part.a) == at(b, part.b) != 0 for part in parts]
    own, theirs = (np.bincount(mask.ravel(), minlength=256)[1:] for mask in (a, b))
    return float(np.mean(hits)), float(own @ theirs / max(1, own.sum() * theirs.sum()))


def summarise_pointing(outcomes: np.ndarray) -> dict:
    hits, chance = outcomes.T
    return {"hits": hits.mean(), "chance": chance.mean(), "lead": mean_with_interval(hits - chance)}


def mean_with_interval(values: np.ndarray) -> dict[str, float]:
    """The mean of paired differences, with Student's 95% interval."""
    mean = float(values.mean())
    reach = float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))
    return {"mean": mean, "low": mean - reach, "high": mean + reach}
