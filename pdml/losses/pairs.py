"""The baselines that compare images with each other, and so use no proxies."""

from dataclasses import dataclass

import torch
from pytorch_metric_learning import losses, miners
from torch import Tensor


@dataclass(frozen=True)
class Margin:
    """The margin loss with distance-weighted sampling (Wu et al., 2017)."""

    boundary: float
    margin: float

    def __call__(self, embeddings: Tensor, labels: Tensor, proxies: Tensor) -> Tensor:
        triplets = miners.DistanceWeightedMiner()(embeddings, labels)
        loss = losses.MarginLoss(margin=self.margin, beta=self.boundary)
        return loss(embeddings, labels, triplets)

    def from_distances(self, squared: Tensor, labels: Tensor) -> Tensor:
        """The loss of every pair's squared distance (B, B).

        Matching and other pairs each give the mean of their violations, so that the many
        non-matching pairs do not outweigh the rest.
        """
        beyond = squared.clamp_min(1e-12).sqrt() - self.boundary
        together = labels[:, None] == labels
        itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
        positives = (self.margin + beyond).relu() * (together & ~itself)
        negatives = (self.margin - beyond).relu() * ~together
        return _mean_violation(positives) + _mean_violation(negatives)


def _mean_violation(values: Tensor) -> Tensor:
    return values.sum() / (values > 0).sum().clamp_min(1)


@dataclass(frozen=True)
class MultiSimilarity:
    """The multi-similarity loss with its miner (Wang et al., 2019)."""

    alpha: float
    beta: float
    base: float
    epsilon: float

    def __call__(self, embeddings: Tensor, labels: Tensor, proxies: Tensor) -> Tensor:
        pairs = miners.MultiSimilarityMiner(self.epsilon)(embeddings, labels)
        loss = losses.MultiSimilarityLoss(self.alpha, self.beta, self.base)
        return loss(embeddings, labels, pairs)
