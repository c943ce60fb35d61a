"""The mean and covariances of each level's pooled features, from running sums."""

from typing import NamedTuple

import torch
from torch import Tensor

from pdml.core.runtime import Runtime
from pdml.losses.bessel import precise
from pdml.network.network import Network


class Statistics(NamedTuple):
    """The statistics of one level's C features, in float64 on the CPU."""

    centre: Tensor
    """The mean of all images, (C,)."""
    means: Tensor
    """Each class's mean, minus the centre, (classes, C)."""
    total: Tensor
    """The covariance over all images, (C, C)."""
    within: Tensor
    """The covariance within classes, (C, C)."""


class Moments:
    """Each class's count and sum, and Σ x xᵀ, so that memory does not grow with the images."""

    def __init__(self, network: Network, classes: int, runtime: Runtime) -> None:
        self.runtime = runtime
        self.counts = precise(torch.zeros(classes, 1, device=runtime.device))
        self.sums = [self.counts.new_zeros(classes, size) for size in network.backbone.channels]
        self.products = [self.counts.new_zeros(size, size) for size in network.backbone.channels]

    @torch.no_grad()
    def add(self, pooled: list[Tensor], labels: Tensor) -> None:
        """Add this process's pooled features, (B, C) for each level."""
        labels = labels.to(self.counts.device)
        self.counts.index_add_(0, labels, self.counts.new_ones(len(labels), 1))
        for level, features in enumerate(map(precise, pooled)):
            self.sums[level].index_add_(0, labels, features)
            self.products[level].addmm_(features.T, features)

    def statistics(self) -> list[Statistics]:
        """Each level's statistics, over all processes."""
        counts, statistics = self._gathered(self.counts), []
        for sums, products in zip(self.sums, self.products, strict=True):
            sums = self._gathered(sums)
            centre = sums.sum(0) / counts.sum()
            means = sums / counts.clamp_min(1) - centre
            total = self._gathered(products) / counts.sum() - centre.outer(centre)
            within = total - (counts * means).T @ means / counts.sum()
            statistics.append(Statistics(centre, means, total, within))
        return statistics

    def _gathered(self, sums: Tensor) -> Tensor:
        return self.runtime.sum(sums.clone()).cpu()
