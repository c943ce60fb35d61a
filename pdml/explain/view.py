"""Where in an image its embedding comes from."""

import math
from collections.abc import Callable
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from pdml.core.runtime import full_precision
from pdml.models.network import Network, Projection


class View:
    """One image as the network sees it, from its pixels (3, S, S)."""

    @full_precision()
    def __init__(self, network: Network, pixels: Tensor) -> None:
        self.network, self.pixels = network, pixels.to(network.device)
        pooling = network.architecture.pooling
        look = _by_gradients if pooling in ("token_avg", "native") else _by_cams
        features, self._maps = look(network, self.pixels[None])
        with torch.no_grad():
            self.embedding = network.embed(features)
            raw = network.project(network.pool(features))[0]
        self.norms = raw.norm(dim=1, keepdim=True).clamp_min(1e-12)

    @full_precision()
    def evidence(self, coefficients: Tensor) -> Tensor:
        """A map (S, S) of what raises Σ c e / ‖e‖, with ‖e‖ fixed, for coefficients (L, M)."""
        size, maps = self.pixels.shape[1:], self._maps(coefficients / self.norms)
        enlarged = [interpolate(m[None, None], size, mode="bilinear")[0, 0] for m in maps]
        return torch.stack(enlarged).sum(0)


Maps = Callable[[Tensor], list[Tensor]]
"""From coefficients c (L, M) to a map (h, w) of Σ c e for each level."""


@torch.no_grad()
def _by_cams(network: Network, images: Tensor) -> tuple[list[Tensor], Maps]:
    features = network.backbone(images)
    cams = network.cams(features)
    return features, lambda c: [torch.tensordot(w, u[0], 1) for w, u in zip(c, cams, strict=True)]


@torch.enable_grad()
def _by_gradients(network: Network, images: Tensor) -> tuple[list[Tensor], Maps]:
    """Gradient times activation in each level's stage, for features that have no place.

    A class token sees the patches only through attention, so there the activations are what the
    block's attention reads. Patch tokens that are pooled beside it add their own CAM.
    """
    backbone, net = network.backbone, network.backbone.net
    has_patches = network.architecture.pooling == "token_avg"
    stages = [net.get_submodule(backbone.stage_names[level]) for level in backbone.levels]
    if has_patches or getattr(net, "global_pool", None) == "token":
        stages = [getattr(stage, "norm1", stage) for stage in stages]
    tapped: list[Tensor] = []

    def tap(_module: nn.Module, _inputs: tuple, output: Tensor) -> Tensor:
        tapped.append(output if output.requires_grad else output.detach().requires_grad_())
        return tapped[-1].clone()

    with ExitStack() as hooks:
        for stage in stages:
            hooks.enter_context(stage.register_forward_hook(tap))
        features = backbone(images)
    raws = [p(x)[0] for p, x in zip(network.projections, network.pool(features), strict=True)]

    def level_map(level: int, coefficients: Tensor) -> Tensor:
        if not coefficients.any():
            return coefficients.new_zeros(1, 1)
        [gradient] = torch.autograd.grad(
            raws[level], tapped[level], coefficients, retain_graph=True
        )
        effect = (gradient * tapped[level].detach())[0]
        if effect.ndim == 3:
            return effect.sum(2 if getattr(net, "output_fmt", None) == "NHWC" else 0)
        patches = effect[getattr(net, "num_prefix_tokens", 0) :].sum(1)
        attended = patches.view(math.isqrt(len(patches)), -1)
        if not has_patches:
            return attended
        return attended + _patch_share(network.projections[level], features[level], coefficients)

    return features, lambda c: [level_map(level, each) for level, each in enumerate(c)]


@torch.no_grad()
def _patch_share(projection: Projection, features: Tensor, coefficients: Tensor) -> Tensor:
    """What each patch token adds to Σ c e through their mean, (h, w)."""
    direction = projection.gain * coefficients @ projection.weight
    shares = direction[:, None, None] * (features[0] - projection.centre[:, None, None])
    return shares.chunk(2)[1].sum(0) / shares[0].numel()
