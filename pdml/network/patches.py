"""Descriptors of an image's foreground patches, which hold the detail that one vector cannot."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, cosine_similarity, interpolate, normalize

from pdml.core.runtime import autocast, full_precision
from pdml.images.transforms import Preprocessing
from pdml.network.backbone import Backbone
from pdml.network.matching import PatchMatcher, PatchSet

WHITENED, HIDDEN = 384, 512
"""The maximum size of a whitened token, and the width of the head's hidden layer."""


@dataclass(frozen=True)
class PatchLayout:
    image_size: int
    stages: tuple[int, ...]
    """The ViT's blocks whose tokens are read."""
    count: int
    """P, the patches kept for each image."""
    descriptor_size: int
    """D."""


class PatchHead(nn.Module):
    """From patch tokens (B, P, C) to descriptors of unit length (B, P, D)."""

    centre: Tensor
    whitening: Tensor
    weights: Tensor

    def __init__(self, layout: PatchLayout, backbone: Backbone) -> None:
        super().__init__()
        assert backbone.patch_size is not None
        self.layout, self.side = layout, layout.image_size // backbone.patch_size
        channels, size = len(layout.stages) * backbone.vit.embed_dim, layout.descriptor_size
        whitened = min(WHITENED, channels)
        self.linear = nn.Linear(whitened, size, bias=False)
        self.mlp = nn.Sequential(nn.Linear(whitened, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, size))
        self.register_buffer("centre", torch.zeros(channels))
        self.register_buffer("whitening", torch.eye(channels, whitened))
        self.register_buffer("weights", torch.zeros(2))

    def view(self, preprocessing: Preprocessing) -> Preprocessing:
        """The same part of the image as the embedding sees, at this head's size."""
        return replace(preprocessing, size=self.layout.image_size)

    def matcher(self) -> PatchMatcher:
        return PatchMatcher(self.layout.count, self.side, *self.weights.tolist())

    @staticmethod
    def foreground(features: Tensor) -> Tensor:
        """Each patch token's cosine to the class token, (B, h, w), from the top level's map."""
        class_token, patches = features.chunk(2, dim=1)
        return cosine_similarity(class_token, patches)

    def choose(self, foreground: Tensor) -> Tensor:
        """The sorted indices (B, P) of the foreground patches, on this head's grid."""
        smooth = avg_pool2d(foreground[:, None], 3, 1, 1, count_include_pad=False)
        scores = interpolate(smooth, self.side, mode="bilinear").flatten(1)
        return scores.topk(self.layout.count).indices.sort().values

    def tokens(
        self, backbone: Backbone, images: Tensor, keep: Tensor, dtype: torch.dtype
    ) -> Tensor:
        with full_precision(), autocast(images.device, dtype):
            return backbone.patch_tokens(images, keep, self.layout.stages).float()

    def whiten(self, tokens: Tensor) -> Tensor:
        return (tokens - self.centre) @ self.whitening

    def forward(self, whitened: Tensor) -> Tensor:
        return normalize((self.linear(whitened) + self.mlp(whitened)).float(), dim=-1)

    @torch.no_grad()
    def pack(self, tokens: Tensor, keep: Tensor, dtype: torch.dtype) -> Tensor:
        """The bytes (B, P·(D + 2)) that are stored for each image."""
        with full_precision(), autocast(tokens.device, dtype):
            descriptors = self(self.whiten(tokens))
        positions = torch.stack([keep % self.side, keep // self.side], dim=2)
        return PatchSet(descriptors, positions).packed()
