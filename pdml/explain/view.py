"""Where in an image its embedding comes from."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from pdml.models.network import Network


class View:
    """One image as the network sees it, from its pixels (3, S, S)."""

    def __init__(self, network: Network, pixels: Tensor) -> None:
        self.network, self.pixels = network, pixels.to(network.device)
        look = _by_gradients if network.backbone.pooled else _by_cams
        features, self._maps = look(network, self.pixels[None])
        with torch.no_grad():
            self.embedding = network.embed(features)
            self.norms = network.project(features)[0].norm(dim=1, keepdim=True).clamp_min(1e-12)

    def evidence(self, coefficients: Tensor) -> Tensor:
        """A map (S, S) of what raises Σ c e / ‖e‖, with ‖e‖ fixed, for coefficients (L, M)."""
        size, maps = self.pixels.shape[1:], self._maps(coefficients / self.norms)
        enlarged = [interpolate(m[None, None], size, mode="bilinear")[0, 0] for m in maps]
        return torch.stack(enlarged).sum(0)


Maps = Callable[[Tensor], list[Tensor]]
"""From coefficients c (L, M) to a map (h, w) of Σ c e for each level."""


@torch.no_grad()
def _by_cams(network: Network, images: Tensor) -> tuple[list[Tensor], Maps]:
    features = network.features(images)
    cams = network.cams(features)
    return features, lambda c: [torch.tensordot(w, u[0], 1) for w, u in zip(c, cams, strict=True)]


@torch.enable_grad()
def _by_gradients(network: Network, images: Tensor) -> tuple[list[Tensor], Maps]:
    """Gradient times activation in the backbone's last stage, for features that have no CAM.

    A class token sees the patches only through attention, so there the activations are what the
    last block's attention reads.
    """
    net, tapped = network.backbone.net, []
    stage = net.get_submodule(network.backbone.stage_names[-1])
    if getattr(net, "global_pool", None) == "token":
        stage = getattr(stage, "norm1", stage)

    def tap(_module: nn.Module, _inputs: tuple, output: Tensor) -> Tensor:
        tapped.append(output.detach().requires_grad_())
        return tapped[0].clone()

    with stage.register_forward_hook(tap):
        features = network.features(images)
    raw = network.project(features)[0]

    def maps(coefficients: Tensor) -> list[Tensor]:
        [gradient] = torch.autograd.grad(raw, tapped, coefficients, retain_graph=True)
        effect = (gradient * tapped[0].detach())[0]
        if effect.ndim == 2:
            patches = effect[getattr(net, "num_prefix_tokens", 0) :].sum(1)
            return [patches.view(math.isqrt(len(patches)), -1)]
        return [effect.sum(2 if getattr(net, "output_fmt", None) == "NHWC" else 0)]

    return features, maps
