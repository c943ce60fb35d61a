"""Where in an image its embedding comes from."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from pdml.models.network import Network


class View:
    """One image as the network sees it: its pixels (3, S, S), embedding and CAMs."""

    def __init__(self, network: Network, pixels: Tensor) -> None:
        self.network, self.pixels = network, pixels.to(network.device)
        with torch.no_grad():
            features = network.features(self.pixels[None])
            self.embedding = network.embed(features)
            norms = network.project(features)[0].norm(dim=1).clamp_min(1e-12)
            self.cams = [
                cams[0] / norm for cams, norm in zip(network.cams(features), norms, strict=True)
            ]

    def evidence(self, coefficients: Tensor) -> Tensor:
        """A map (S, S) of what raises Σ c ê, for coefficients c (L, M). Its mean is that sum."""
        size = self.pixels.shape[-2:]
        maps = [
            torch.tensordot(c, cams, 1) for c, cams in zip(coefficients, self.cams, strict=True)
        ]
        return torch.cat([interpolate(m[None, None], size, mode="bilinear")[0] for m in maps]).sum(
            0
        )
