"""Where in an image its embedding comes from."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from pdml.core.runtime import full_precision
from pdml.explain.taps import hold_attention_and_scales, on_grid, private_copy, run_tapped
from pdml.images.loading import as_floats
from pdml.network.network import Network, Projection

_FINEST = 32  # the maximum side, in cells, of the grid on which images are compared


class View:
    """One image as the network sees it, from its pixels (3, S, S) in each view."""

    @full_precision()
    def __init__(self, network: Network, pixels: Tensor, larger: Tensor | None = None) -> None:
        self.larger = None if larger is None else larger.to(network.device)
        self.network, self.pixels = network, pixels.to(network.device)
        run = _by_cams if has_cams(network) else _by_gradients
        features, self._local, self._maps = run(network, self.pixels[None])
        with torch.no_grad():
            self.embedding = network.embed(features)
            if self.larger is not None:
                self.embedding = network.with_patches(self.embedding, features, self.larger[None])
            raw = network.project(network.pool(features))[0]
        self.norms = raw.norm(dim=1, keepdim=True).clamp_min(1e-12)

    @classmethod
    def of(cls, network: Network, image: Image) -> "View":
        return cls(network, *(as_floats(np.stack([view(image)]))[0] for view in network.views))

    @full_precision()
    def evidence(self, coefficients: Tensor) -> Tensor:
        """A map (S, S) of what raises Σ c e / ‖e‖, with ‖e‖ fixed, for coefficients (L, M)."""
        maps = self._maps(coefficients / self.norms)
        return torch.stack([self.enlarged(each) for each in maps]).sum(0)

    def enlarged(self, values: Tensor) -> Tensor:
        """A map (h, w) at the size of the pixels."""
        return interpolate(values[None, None], self.pixels.shape[1:], mode="bilinear")[0, 0]

    @cached_property
    def descriptors(self) -> Tensor:
        """The unit-length features of each cell of the finest grid, (G, G, D)."""
        side = min(_FINEST, max(each.shape[1] for each in self._local))
        resized = [interpolate(each.detach()[None], side, mode="bilinear") for each in self._local]
        return normalize(torch.cat(list(map(normalize, resized)), dim=1))[0].permute(1, 2, 0)


def has_cams(network: Network) -> bool:
    return network.architecture.pooling in ("avg", "avg_max")


class _Pass(NamedTuple):
    features: list[Tensor]
    """The backbone's feature maps."""
    local: list[Tensor]
    """Features that describe only their own position, (C, h, w) each."""
    maps: Callable[[Tensor], list[Tensor]]
    """From coefficients c (L, M) to a map (h, w) of Σ c e for each level."""


@torch.no_grad()
def _by_cams(network: Network, images: Tensor) -> _Pass:
    features = network.backbone(images)
    cams = network.cams(features)

    def maps(coefficients: Tensor) -> list[Tensor]:
        return [torch.tensordot(c, u[0], 1) for c, u in zip(coefficients, cams, strict=True)]

    return _Pass(features, [each[0] for each in features], maps)


@torch.enable_grad()
def _by_gradients(network: Network, images: Tensor) -> _Pass:
    """Gradient times activation in each level's stage, for pooled features that have no CAM.

    A class token sees the patches only through attention, so there the activations are what the
    block's attention reads. Without a class token they are the stage's output. Patch tokens that
    are pooled beside either add their own CAM.
    """
    backbone = private_copy(network.backbone)
    if backbone.vit:
        hold_attention_and_scales(backbone.vit)
    has_patches = network.architecture.pooling == "token_avg"
    numbers = backbone.levels if has_patches else [*backbone.levels, max(0, backbone.levels[0] - 2)]
    stages = [backbone.net.get_submodule(backbone.stage_names[number]) for number in numbers]
    is_token_pooled = getattr(backbone.net, "global_pool", None) == "token"
    if is_token_pooled or (has_patches and backbone.has_class_token):
        stages = [getattr(stage, "norm1", stage) for stage in stages]
    features, tapped = run_tapped(backbone, stages, images)
    if has_patches and not backbone.has_class_token:  # Count the patches once, in their CAM.
        features = [torch.cat([a, b.detach()], dim=1) for a, b in (z.chunk(2, 1) for z in features)]
    raws = [p(x)[0] for p, x in zip(network.projections, network.pool(features), strict=True)]

    def level_map(level: int, coefficients: Tensor) -> Tensor:
        if not coefficients.any():
            return coefficients.new_zeros(1, 1)
        [gradient] = torch.autograd.grad(
            raws[level], tapped[level], coefficients, retain_graph=True
        )
        effect = on_grid(backbone, gradient * tapped[level].detach()).sum(0)
        if not has_patches:
            return effect
        return effect + _patch_share(network.projections[level], features[level], coefficients)

    local = [on_grid(backbone, each) for each in tapped]
    if has_patches:
        local = [each[0].chunk(2)[1] for each in features]
    return _Pass(features, local, lambda c: [level_map(n, each) for n, each in enumerate(c)])


@torch.no_grad()
def _patch_share(projection: Projection, features: Tensor, coefficients: Tensor) -> Tensor:
    """What each patch token adds to Σ c e through their mean, (h, w)."""
    direction = projection.gain * coefficients @ projection.weight
    shares = direction[:, None, None] * (features[0] - projection.centre[:, None, None])
    return shares.chunk(2)[1].sum(0) / shares[0].numel()
