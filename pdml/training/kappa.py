"""Fitting κ to be high for an image that will be matched well, and low for a corrupted one.

A ridge regression has two kinds of target. For a training image it is the margin: how much nearer
its own class lies than the others. For a corrupted view it is a fixed drop from the clean image.
"""

import math

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pdml.images.views import View
from pdml.network.kappa import LearnedKappa
from pdml.network.network import Network
from pdml.network.trunk import Trunk
from pdml.retrieval.task import Task

_SAMPLE = 2000  # training images whose margins are fitted
_MIN_PER_CLASS = 30  # the sample takes this many images of a class, if it has them
_TEMPERATURE = 0.05  # of the soft margin, in cosine
_CORRUPTED: dict[View, tuple[int, float]] = {"damaged": (384, 2), "junk": (48, 5)}
"""The number of views of each kind, and their drop in standard deviations of the margins."""
_CORRUPTED_WEIGHT = 0.2
_RIDGE = 5
_NORM_SCALE = 20  # a norm is one input among thousands, so it is regularised less
_INLIER_SHARE = 0.9  # the share of training images whose outlier score is not penalised
_LOG_KAPPA_PER_STD = 0.4


def kappa_sample(training: pd.DataFrame) -> np.ndarray:
    """The sorted indices of the rows to fit on. They come class by class, so that images match.

    They are chosen by content hash, and so are the same for every seed and in every experiment.
    """
    per_class = max(_MIN_PER_CLASS, _SAMPLE // training["label"].nunique())
    rows = training.sort_values("sha256", kind="stable").groupby("label").head(per_class)
    by_class = rows.groupby("label")["sha256"].transform("first").sort_values(kind="stable")
    return np.sort(by_class.index[:_SAMPLE])


def margin_scores(embeddings: Tensor, task: Task) -> Tensor:
    """The standardised rank of each image's soft margin, or 0 if the image has no match.

    The embeddings (n, M) are from before the epochs, since training widens these images' margins.
    """
    units = normalize(embeddings)
    logits = (units @ units.T / _TEMPERATURE).masked_fill(
        task.groups[:, None] == task.groups, -math.inf
    )
    alike = task.labels[:, None] == task.labels
    own, others = (logits.masked_fill(mask, -math.inf).logsumexp(1) for mask in (~alike, alike))
    scores, known = torch.zeros(len(units)), (own - others).isfinite()
    ranks = (own - others)[known].argsort().argsort()
    scores[known] = math.sqrt(12) * ((ranks + 0.5) / len(ranks) - 0.5)
    return scores


@torch.no_grad()
def fit_kappa(
    network: Network, trunk: Trunk, sample: pd.DataFrame, margins: Tensor, typical: float
) -> None:
    """Fit the network's κ on the rows `sample`, whose `margin_scores` are given."""

    def read(features: list[Tensor]) -> Tensor:
        pooled = network.pool(features)
        return LearnedKappa.signals(pooled, network.project(pooled)).cpu()

    def signals(rows: pd.DataFrame, view: View) -> Tensor:
        return torch.cat(trunk.map(read, rows, f"fitting κ on {view} views", view))

    assert network.kappa is not None
    plain, shifts, drops = signals(sample, "plain"), [], []
    for view, (count, drop) in _CORRUPTED.items():
        rows = np.argsort(sample["sha256"].to_numpy(), kind="stable")[:count]
        origin = plain[rows] if view == "damaged" else plain.mean(0)
        shifts.append(signals(sample.iloc[rows], view) - origin)
        drops.append(torch.full((len(rows),), float(drop)))
    fitted = solve_kappa(
        network.backbone.channels, plain, margins, torch.cat(shifts), torch.cat(drops), typical
    )
    network.kappa.load_state_dict(fitted.state_dict())


def solve_kappa(
    channels: list[int],
    plain: Tensor,
    margins: Tensor,
    shifts: Tensor,
    drops: Tensor,
    typical: float,
) -> LearnedKappa:
    """w minimises mean (w·x − margin)² + weight · mean (w·Δx + drop)² + ridge · ‖w‖².

    Args:
        plain: the signals of training images, (n, ΣC + L).
        shifts: how corrupting an image changed its signals, (m, ΣC + L).
        typical: the κ of an average training image.
    """
    kappa = LearnedKappa(channels)
    *features, norms = plain.var(0, correction=0).split([*channels, len(channels)])
    variances = [(level + level.mean()) / 2 for level in features]  # a channel may be nearly dead
    kappa.scale = (torch.cat([*variances, norms / _NORM_SCALE**2]) + 1e-12).sqrt()
    kappa.centre = plain.mean(0)
    x, shift = kappa.standardised(plain).double(), (shifts / kappa.scale).double()
    share = _CORRUPTED_WEIGHT / len(shift)
    gram = x.T @ x / len(x) + share * shift.T @ shift + _RIDGE * torch.eye(x.shape[1])
    weight = torch.linalg.solve(
        gram, margins.double() @ x / len(x) - share * drops.double() @ shift
    )
    outlier_score = kappa.outlier_score(x).float()
    kappa.weight = _LOG_KAPPA_PER_STD * weight.float()
    kappa.bias = torch.tensor(math.log(typical))
    kappa.usual = outlier_score.quantile(_INLIER_SHARE)
    kappa.slope = _LOG_KAPPA_PER_STD / outlier_score.std(correction=0).clamp_min(0.1)
    return kappa
