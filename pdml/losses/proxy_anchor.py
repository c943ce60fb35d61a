"""The ProxyAnchor loss (Kim et al., 2020)."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from pdml.core.linalg import inner


@dataclass(frozen=True)
class ProxyAnchor:
    """ProxyAnchor over any distance. The usual cosine form's α = 32 is a scale of 16."""

    scale: float = 4.0
    positive: float = 1.8
    negative: float = 2.2

    def __call__(self, embeddings: Tensor, labels: Tensor, proxies: Tensor) -> Tensor:
        """The loss of unit embeddings (B, M) and unit proxies (C, M), with d = 2 − 2 cos."""
        return self.from_distances(2 - 2 * inner(embeddings, proxies), labels)

    def from_distances(self, distances: Tensor, labels: Tensor) -> Tensor:
        """The loss of distances d (B, C), with P⁺ the proxies that have an image in the batch.

        mean over P⁺ of log(1 + Σ_own exp(α(d − γ_pos)))
          + mean over all proxies of log(1 + Σ_others exp(−α(d − γ_neg)))
        """
        column = labels[:, None]
        together = column == labels
        positives = self.scale * (distances.gather(1, column) - self.positive)
        positives = _log_one_plus_sum_exp(torch.where(together, positives, -torch.inf))
        once = 1 / together.sum(0)  # `positives` repeats a proxy for each of its images
        negatives = (self.scale * (self.negative - distances)).scatter(1, column, -torch.inf)
        return (positives * once).sum() / once.sum() + _log_one_plus_sum_exp(negatives).mean()


def _log_one_plus_sum_exp(values: Tensor) -> Tensor:
    return pad(values, (0, 0, 1, 0)).logsumexp(0)
