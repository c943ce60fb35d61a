"""The baseline maps that the faithfulness test compares the explanations with."""

import numpy as np
import torch
from torch import Tensor

from pdml.explain.taps import on_grid, private_copy, run_tapped
from pdml.explain.view import View, has_cams


class Controls:
    """The baselines for one image.

    They need plain gradients, which a `View` does not keep, so the backbone is run again.
    """

    @torch.enable_grad()
    def __init__(self, view: View) -> None:
        network, images = view.network, view.pixels[None]
        self.view, self.backbone = view, private_copy(network.backbone)
        self.attention: Tensor | None = None
        if has_cams(network):
            features = self.backbone(images.clone().requires_grad_())
            self.activations = features[0][0]
            self.source = features[0]
        else:
            features = self._run_tapped(images)
            self.activations = on_grid(self.backbone, self.source)
        self.raw = network.project(network.pool(features))[0]

    def maps(self, coefficients: Tensor, rng: np.random.Generator) -> dict[str, Tensor]:
        """Each control's map (S, S), on the CPU, for the coefficients of `View.evidence`."""
        view, steps = self.view, torch.linspace(-1, 1, 16)
        scaled = coefficients / view.norms
        [gradient] = torch.autograd.grad(self.raw, self.source, scaled, retain_graph=True)
        gradient = gradient[0] if has_cams(view.network) else on_grid(self.backbone, gradient)
        maps = {
            "random": torch.from_numpy(rng.random((8, 8))).float(),
            "centre": 2 - torch.hypot(steps[:, None], steps),
            "gradient": (gradient * self.activations).sum(0),
            "attention": self.attention,
        }
        return {name: view.enlarged(m.detach()).cpu() for name, m in maps.items() if m is not None}

    def _run_tapped(self, images: Tensor) -> list[Tensor]:
        """Tap the lowest level's stage, or the one below the only level, and the last attention."""
        backbone, levels = self.backbone, self.backbone.levels
        stage = backbone.stage_names[max(0, min(levels[0], levels[-1] - 1))]
        modules = [backbone.net.get_submodule(stage)]
        if backbone.has_class_token:
            attention = backbone.vit.blocks[levels[-1]].attn
            attention.fused_attn = False  # The fused kernel does not expose the weights.
            modules.append(attention.attn_drop)
        features, (self.source, *weights) = run_tapped(backbone, modules, images)
        if weights:  # the class token's, averaged over the heads
            self.attention = on_grid(backbone, weights[0][:, :, 0].mean(1)[:, :, None])[0]
        return features
