"""Looking inside a backbone, without touching the one that other threads may be using."""

import copy
import math

import torch
from torch import Tensor, nn

from pdml.network.backbone import Backbone


def private_copy(backbone: Backbone) -> Backbone:
    """Modules of its own, which can take hooks, around the same weights."""
    shared = [*backbone.parameters(), *backbone.buffers()]
    return copy.deepcopy(backbone, {id(tensor): tensor for tensor in shared})


def hold_attention_and_scales(vit: nn.Module) -> None:
    """Let gradients take a private ViT's attention weights and its norms' scales as given.

    Both normalise, so through them what one patch adds the others lose, and the shares would sum
    to nothing (Ali et al., "XAI for Transformers", 2022). The outputs do not change.
    """

    def with_fixed_scale(norm: nn.LayerNorm, inputs: tuple[Tensor], output: Tensor) -> Tensor:
        [x] = inputs
        if not x.requires_grad:
            return output
        variance = x.detach().var(-1, correction=0, keepdim=True)
        linear = (x - x.mean(-1, keepdim=True)) * (variance + norm.eps).rsqrt() * norm.weight
        return output.detach() + (linear - linear.detach())

    for name, module in vit.named_modules():
        if name.endswith(("q_norm", "k_norm")):
            module.register_forward_hook(lambda _module, _inputs, output: output.detach())
        elif isinstance(module, nn.LayerNorm) and module.elementwise_affine:
            module.register_forward_hook(with_fixed_scale)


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
