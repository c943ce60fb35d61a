"""Whether the "where they differ" maps tell the truth."""

import numpy as np
import torch
from PIL import Image
from scipy import stats
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, interpolate

from pdml.explain.explanation import Pair
from pdml.images.transforms import Preprocessing

GRID = 8
SHARES = (0, 0.125, 0.25, 0.375, 0.5)
"""How much of the image is hidden at each point of a curve."""
ORDERS = ("map", "random", "centre")


@torch.no_grad()
def hiding_curves(pair: Pair, difference_map: Tensor, rng: np.random.Generator) -> np.ndarray:
    """The distance as the first image's cells are greyed out in each order, (ORDERS, SHARES).

    The second image stays whole: two images with the same cells hidden would look alike for that
    reason alone.
    """
    view, other = pair.views
    steps = torch.arange(GRID) - (GRID - 1) / 2
    priorities = [
        adaptive_avg_pool2d(difference_map[None].cpu(), GRID)[0],
        torch.from_numpy(rng.random((GRID, GRID))).float(),
        -torch.hypot(steps[:, None], steps),
    ]
    places = torch.stack(priorities).flatten(1).argsort(descending=True, stable=True).argsort()
    hidden = places[:, None] < torch.tensor(SHARES[1:])[:, None] * GRID**2
    masks = interpolate(hidden.reshape(-1, 1, GRID, GRID).float(), view.pixels.shape[1:])
    images = torch.lerp(view.pixels, view.network.backbone.mean, masks.to(view.pixels.device))
    distances = pair.metric.distance(view.network(images), other.embedding).reshape(len(ORDERS), -1)
    whole = pair.metric.distance(view.embedding, other.embedding).expand(len(ORDERS), 1)
    return torch.cat([whole, distances], dim=1).cpu().numpy()


def summarise_hiding(curves: np.ndarray) -> dict:
    """Mean curves, and how far the map's area lies below each control's, from (pairs, …) curves."""
    areas = np.trapezoid(curves, SHARES) / SHARES[-1]
    return {
        "hidden_shares": list(SHARES),
        "distance": dict(zip(ORDERS, curves.mean(0).tolist(), strict=True)),
        "area": dict(zip(ORDERS, areas.mean(0).tolist(), strict=True)),
        "lead_over_random": mean_with_interval(areas[:, 1] - areas[:, 0]),
        "lead_over_centre": mean_with_interval(areas[:, 2] - areas[:, 0]),
    }


def pointing(
    difference_map: Tensor, regions: tuple[np.ndarray, np.ndarray], preprocessing: Preprocessing
) -> tuple[float, float]:
    """1 if the map peaks on the first of two masks, and that one's share of the second."""
    differing, bird = (
        preprocessing(Image.fromarray(region).convert("L")) > 127 for region in regions
    )
    hit = differing.flatten()[int(difference_map.argmax())]
    return float(hit), float(differing.sum() / max(1, bird.sum()))


def summarise_pointing(outcomes: np.ndarray) -> dict:
    hits, chance = outcomes.T
    return {"hits": hits.mean(), "chance": chance.mean(), "lead": mean_with_interval(hits - chance)}


def mean_with_interval(values: np.ndarray) -> dict[str, float]:
    """The mean of paired differences, with Student's 95% interval."""
    mean = float(values.mean())
    reach = float(stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))
    return {"mean": mean, "low": mean - reach, "high": mean + reach}
