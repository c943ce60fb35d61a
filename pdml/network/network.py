"""The network: a backbone, a projection for each level, and the graph that joins the levels."""

from dataclasses import replace
from pathlib import Path
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, max_pool2d

from pdml.core.linalg import inner
from pdml.core.runtime import autocast
from pdml.images.transforms import Preprocessing
from pdml.network.architecture import Architecture, Pooling
from pdml.network.backbone import Backbone
from pdml.network.embeddings import Embeddings, Patches
from pdml.network.kappa import LearnedKappa
from pdml.network.metric import Graph, Metric, spread
from pdml.network.patches import PatchHead


class Projection(nn.Module):
    """e = gain · A (pool(z) − centre): one level's unnormalised embedding of a feature map z.

    The gain holds the scale that κ needs, so that one learning rate suits A for any backbone.
    """

    centre: Tensor
    gain: Tensor

    def __init__(self, channels: int, size: int, pooling: Pooling) -> None:
        super().__init__()
        self.adds_maximum = pooling == "avg_max"
        self.weight = nn.Parameter(nn.init.orthogonal_(torch.empty(size, channels)))
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("gain", torch.ones(()))

    def pool(self, features: Tensor) -> Tensor:
        """(B, C, H, W) to (B, C)."""
        positions = _by_position(features)
        mean = positions.sum(1) / positions.shape[1]  # `mean` would allocate its whole gradient
        return mean + positions.gather(1, _peaks(features))[:, 0] if self.adds_maximum else mean

    def forward(self, pooled: Tensor) -> Tensor:
        return self.gain * linear(pooled - self.centre, self.weight)

    @torch.no_grad()
    def cams(self, features: Tensor) -> Tensor:
        """u_i = Σ_j a_ij z_j, whose spatial mean is e_i. (B, M, H, W).

        Max pooling counts as H·W times each channel's maximum, at its position.
        """
        positions = _by_position(features)
        centred = positions - self.centre
        if self.adds_maximum:
            peaks = _peaks(features)
            centred.scatter_add_(1, peaks, positions.gather(1, peaks) * positions.shape[1])
        return inner(centred, self.gain * self.weight).mT.unflatten(2, features.shape[2:])


def _by_position(features: Tensor) -> Tensor:
    """(B, C, H, W) as (B, H·W, C). For channels-last memory, this makes no copy."""
    return features.permute(0, 2, 3, 1).flatten(1, 2)


def _peaks(features: Tensor) -> Tensor:
    """The position of each channel's maximum, (B, 1, C)."""
    return max_pool2d(features.detach(), features.shape[2:], return_indices=True)[1].flatten(2).mT


class Network(nn.Module):
    """Embeds images in [0, 1] (B, 3, H, W)."""

    def __init__(
        self, architecture: Architecture, preprocessing: Preprocessing, weights: Path | bool
    ) -> None:
        super().__init__()
        self.architecture, self.preprocessing = architecture, preprocessing
        size, pooling = architecture.embedding_size, architecture.pooling
        self.backbone = Backbone(architecture, preprocessing, weights)
        projections = [Projection(channels, size, pooling) for channels in self.backbone.channels]
        self.projections = cast(list[Projection], nn.ModuleList(projections))
        self.graph = Graph(len(self.projections), size, architecture.edges)
        self.kappa = LearnedKappa(self.backbone.channels) if architecture.learned_kappa else None
        self.patch_head: PatchHead | None = None
        self.dtype = torch.float32
        """The type in which `forward` runs the backbone."""

    @property
    def views(self) -> list[Preprocessing]:
        """How to prepare each argument of `forward`."""
        head = self.patch_head
        return [self.preprocessing, *([head.view(self.preprocessing)] if head else [])]

    @property
    def decode_side(self) -> int:
        """The shorter side at which an image is decoded, so that it serves every view."""
        return self.preprocessing.decode_side(self.views[-1].size)

    def metric(self) -> Metric:
        """The distance by which this network's embeddings are ranked."""
        matcher = self.patch_head.matcher() if self.patch_head else None
        return replace(self.graph.metric(), matcher=matcher)

    @property
    def device(self) -> torch.device:
        return self.graph.edges.device

    def pool(self, features: list[Tensor]) -> list[Tensor]:
        """Each level's pooled features (B, C), from the backbone's feature maps."""
        return [p.pool(z) for p, z in zip(self.projections, features, strict=True)]

    def project(self, pooled: list[Tensor]) -> Tensor:
        """The unnormalised embeddings, (B, L, M)."""
        return torch.stack([p(x) for p, x in zip(self.projections, pooled, strict=True)], dim=1)

    def cams(self, features: list[Tensor], first: int = 0) -> list[Tensor]:
        """The CAMs (B, M, H, W) of each level from `first` up."""
        return [p.cams(z) for p, z in zip(self.projections[first:], features[first:], strict=True)]

    def forward(self, images: Tensor, larger: Tensor | None = None) -> Embeddings:
        """Embed the images. For their patches too, give `larger`: the same at the head's size."""
        with autocast(images.device, self.dtype):
            features = [each.float() for each in self.backbone(images)]
        items = self.embed(features)
        return items if larger is None else self.with_patches(items, features, larger)

    def with_patches(self, items: Embeddings, features: list[Tensor], larger: Tensor) -> Embeddings:
        head = self.patch_head
        assert head is not None
        keep = head.choose(head.foreground(features[-1]))
        packed = head.pack(head.tokens(self.backbone, larger, keep, self.dtype), keep, self.dtype)
        return replace(items, patches=Patches.of(packed.cpu()))

    def embed(self, features: list[Tensor]) -> Embeddings:
        pooled = self.pool(features)
        raw = self.project(pooled)
        spreads = [spread(cams) for cams in self.cams(features, first=1)]
        items = Embeddings.from_raw(raw, torch.stack(spreads, dim=1) if spreads else raw[:, :0])
        if self.kappa is None:
            return items
        return replace(items, kappa=self.kappa(LearnedKappa.signals(pooled, raw)))
