"""Looking inside a backbone, without touching the one that other threads may be using."""

import copy
import math

import torch
from torch import Tensor, nn

from pdml.models.backbone import Backbone


def private_copy(backbone: Backbone) -> Backbone:
    """Modules of its own, which can take hooks, around the same weights."""
    shared = [*backbone.parameters(), *backbone.buffers()]
    return copy.deepcopy(backbone, {id(tensor): tensor for tensor in shared})


@torch.enable_grad()
def run_tapped(
    backbone: Backbone, modules: list[nn.Module], images: Tensor
) -> tuple[list[Tensor], list[Tensor]]:
    """A private copy's feature maps, and its modules' outputs, which gradients then reach."""
    outputs = {}

    def tap(module: nn.Module, _inputs: tuple, output: Tensor) -> Tensor:
        outputs[module] = output if output.requires_grad else output.detach().requires_grad_()
        return outputs[module].clone()

    for module in set(modules):
        module.register_forward_hook(tap)
    return backbone(images), [outputs[module] for module in modules]


def on_grid(backbone: Backbone, output: Tensor) -> Tensor:
    """One image's tokens or feature map as (C, h, w)."""
    if output.ndim == 4:
        return backbone.as_maps([output])[0][0]
    patches = output[0, getattr(backbone.vit or backbone.net, "num_prefix_tokens", 0) :]
    return patches.T.unflatten(1, (math.isqrt(len(patches)), -1))
