"""A learned concentration κ, which is high for a clear image."""

import torch
from torch import Tensor, nn


class LearnedKappa(nn.Module):
    """log κ = w·x + b − slope · max(0, outlier_score − usual).

    x holds every level's pooled features and log norm, standardised over the training images, so κ
    is the top level's norm times a learned factor. The norm alone is a poor κ: after centring it
    grows with the distance from the training images, and is largest for noise or a blank image.
    `usual` is the outlier score that most training images stay below.
    """

    centre: Tensor
    scale: Tensor
    weight: Tensor
    bias: Tensor
    usual: Tensor
    slope: Tensor

    def __init__(self, channels: list[int]) -> None:
        super().__init__()
        self.channels = sum(channels)
        for name, value in {"centre": 0.0, "scale": 1.0, "weight": 0.0}.items():
            self.register_buffer(name, torch.full((self.channels + len(channels),), value))
        for name in ("bias", "usual", "slope"):
            self.register_buffer(name, torch.zeros(()))

    @staticmethod
    def signals(pooled: list[Tensor], raw: Tensor) -> Tensor:
        """(B, ΣC + L), from each level's pooled features (B, C) and the embeddings (B, L, M)."""
        return torch.cat([*pooled, raw.norm(dim=2).log1p()], dim=1)

    def standardised(self, signals: Tensor) -> Tensor:
        return (signals - self.centre) / self.scale

    def outlier_score(self, standardised: Tensor) -> Tensor:
        """The log of the features' mean square, which is high far from the training images."""
        return (standardised[:, : self.channels].square().mean(1) + 1e-6).log()

    def forward(self, signals: Tensor) -> Tensor:
        x = self.standardised(signals)
        excess = (self.outlier_score(x) - self.usual).relu()
        return ((x * self.weight).sum(1) + self.bias - self.slope * excess).exp()
