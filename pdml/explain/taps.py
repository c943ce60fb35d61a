"""Reading a backbone's inner activations, on a copy, because threads share the original."""

import copy
import math
from contextlib import ExitStack

import torch
from torch import Tensor, nn

from pdml.network.backbone import Backbone
from pdml.network.precision import shared_weights


def private_copy(backbone: Backbone) -> Backbone:
    """A copy of the modules that shares the weights, so that hooks can be added to it."""
    return copy.deepcopy(backbone, shared_weights(backbone))


def hold_attention_and_scales(vit: nn.Module) -> None:
    """Make gradients treat a private ViT's attention weights and norm scales as constants.

    Both normalise, so what one patch gains through them the others lose, and the shares would sum
    to zero (Ali et al., "XAI for Transformers", 2022). The outputs do not change.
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
    """Run a private copy. Return its feature maps, and the modules' outputs with gradients on."""
    outputs = {}

    def tap(module: nn.Module, _inputs: tuple, output: Tensor) -> Tensor:
        outputs[module] = output if output.requires_grad else output.detach().requires_grad_()
        return outputs[module].clone()

    # A hook left in place would keep the whole graph alive, in a cycle through `outputs`.
    with ExitStack() as hooks:
        for module in set(modules):
            hooks.enter_context(module.register_forward_hook(tap))
        return backbone(images), [outputs[module] for module in modules]


def on_grid(backbone: Backbone, output: Tensor) -> Tensor:
    """One image's tokens or feature map as (C, h, w)."""
    if output.ndim == 4:
        return backbone.as_maps([output])[0][0]
    patches = output[0, getattr(backbone.vit or backbone.net, "num_prefix_tokens", 0) :]
    return patches.T.unflatten(1, (math.isqrt(len(patches)), -1))
