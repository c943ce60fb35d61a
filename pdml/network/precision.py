"""Embedding quickly: in 16 bits where the embeddings hardly move, and with prepared weights."""

import copy
from collections.abc import Iterator
from typing import Any

import torch
from timm.layers import Attention, GluMlp, Mlp, SwiGLU
from torch import Tensor, nn

from pdml.core.runtime import Runtime, autocast
from pdml.network.backbone import Backbone
from pdml.network.network import Network

MAX_SHIFT = 0.002
"""The squared distance by which 16 bits may move an embedding."""
_MARGIN = 4  # The shift is measured on a few images, and the worst of thousands moves further.
_SENSITIVE = ("patch_embed.proj", "blocks.0.attn")
"""The parts of a ViT whose rounding moves a low-contrast image's embedding the most."""
_HAS_ONEDNN = (
    torch.backends.mkldnn.is_available() and "AVX" in torch.backends.cpu.get_cpu_capability()
)


def inference_dtype(network: Network, runtime: Runtime, description: dict[str, Any]) -> torch.dtype:
    """The backbone's type for a stored model, whose description may hold a measured shift.

    With no measurement only a ViT gets 16 bits, since it adds up its blocks' outputs in float32.
    """
    shift = description.get("bfloat16_shift")
    is_safe = network.backbone.vit is not None if shift is None else shift * _MARGIN <= MAX_SHIFT
    return runtime.inference_dtype() if is_safe else torch.float32


def for_inference(network: Network, dtype: torch.dtype) -> Network:
    """The network on a `fast_backbone`. It shares the other weights."""
    backbone = fast_backbone(network.backbone, dtype)
    fast = copy.deepcopy(network, shared_weights(network) | {id(network.backbone): backbone})
    fast.dtype = dtype
    return fast


def fast_backbone(backbone: Backbone, dtype: torch.dtype) -> Backbone:
    """A copy of the backbone as it is now, which cannot train, to be run under autocast to `dtype`.

    Autocast alone would cast every matrix again in each call, which doubles one image's time.
    """
    replaced, device = shared_weights(backbone), backbone.mean.device
    names = [name for name, _ in backbone.named_modules() if backbone.vit]
    sensitive = [name for name in names if name.endswith(_SENSITIVE)]
    types = {m: torch.float32 for name in sensitive for m in backbone.get_submodule(name).modules()}
    if device.type == "cpu" and _HAS_ONEDNN and dtype in (torch.float32, Runtime().dtype("auto")):
        replaced |= {id(m): _PackedLinear(m, types.get(m, dtype)) for m in _plain_linears(backbone)}
    for layer in backbone.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d) and not (
            layer in types or id(layer) in replaced
        ):
            replaced |= {id(p): nn.Parameter(p.to(dtype), False) for p in layer.parameters()}
    fast = copy.deepcopy(backbone, replaced).eval()
    fast.choose_attention(device, dtype)
    for name in sensitive:
        fast.set_submodule(name, _InFloat32(fast.get_submodule(name)))
    # Once glibc has freed a block this large, it reuses smaller ones. Until then it hands each
    # layer's output back to the system, which costs a tenth of the time.
    torch.empty(30 * 2**20, dtype=torch.uint8, device="cpu")
    return fast


def shared_weights(module: nn.Module) -> dict[int, Any]:
    """A memo with which `deepcopy` copies no weights."""
    return {id(tensor): tensor for tensor in [*module.parameters(), *module.buffers()]}


def _plain_linears(backbone: Backbone) -> Iterator[nn.Linear]:
    """The linear layers that are only ever called: those in timm's own blocks, with no hooks."""
    for block in backbone.modules():
        for layer in block.children() if type(block) in (Attention, GluMlp, Mlp, SwiGLU) else ():
            if type(layer) is nn.Linear and not (layer._forward_hooks or layer._forward_pre_hooks):
                yield layer


class _InFloat32(nn.Module):
    """Runs a module outside the autocast that surrounds it."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, inputs: Tensor, *others: Any, **options: Any) -> Tensor:
        with autocast(inputs.device, torch.float32):
            return self.module(inputs.float(), *others, **options)


class _PackedLinear(nn.Module):
    """A linear layer for oneDNN, whose weights are put in its kernels' order once and for all."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self.arguments = layer, dtype
        self.weight = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach().to(dtype))
        self.bias = None if layer.bias is None else layer.bias.detach().to(dtype)

    def forward(self, inputs: Tensor) -> Tensor:
        operands = inputs.to(self.weight.dtype), self.weight, self.bias
        return torch.ops.mkldnn._linear_pointwise(*operands, "none", [], "")

    def __reduce__(self) -> tuple:
        """Packed weights cannot be pickled or copied, so they are packed again."""
        return _PackedLinear, self.arguments
