"""Embedding quickly: in 16 bits where the embeddings hardly move, and with prepared weights."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from pdml.core.runtime import Runtime
from pdml.network.network import Network

MAX_SHIFT = 0.002
"""The squared distance by which 16 bits may move an embedding."""
_IS_X86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")


def inference_dtype(network: Network, runtime: Runtime, description: dict[str, Any]) -> torch.dtype:
    """The backbone's type for a stored model, whose description may hold a measured shift.

    With no measurement only a ViT gets 16 bits, since it adds up its blocks' outputs in float32.
    """
    shift = description.get("bfloat16_shift")
    is_safe = network.backbone.vit is not None if shift is None else shift <= MAX_SHIFT
    return runtime.inference_dtype() if is_safe else torch.float32


def for_inference(network: Network, dtype: torch.dtype) -> Network:
    """A copy whose backbone computes in `dtype` and cannot train. It shares the other weights.

    Autocast alone would cast every matrix again in each call, which doubles one image's time.
    """
    replaced: dict[int, Any] = {id(x): x for x in [*network.parameters(), *network.buffers()]}
    can_pack = (
        network.device.type == "cpu"
        and _IS_X86
        and dtype in (torch.float32, Runtime().dtype("auto"))
    )
    for layer in network.backbone.modules():
        if can_pack and type(layer) is nn.Linear:
            replaced[id(layer)] = _PackedLinear(layer, dtype)
        elif isinstance(layer, nn.Linear | nn.Conv2d):
            replaced |= {id(p): nn.Parameter(p.to(dtype), False) for p in layer.parameters()}
    fast = copy.deepcopy(network, replaced)
    fast.dtype = dtype
    fast.backbone.choose_attention(network.device, dtype)
    return fast


class _PackedLinear(nn.Module):
    """A linear layer for oneDNN, whose weights are put in its kernels' order once and for all."""

    def __init__(self, layer: nn.Linear, dtype: torch.dtype) -> None:
        super().__init__()
        self.weight, self.bias = layer.weight, layer.bias  # some of timm's blocks read these
        self.packed = torch.ops.mkldnn._reorder_linear_weight(layer.weight.detach().to(dtype))
        self.cast_bias = None if layer.bias is None else layer.bias.detach().to(dtype)

    def forward(self, inputs: Tensor) -> Tensor:
        operands = inputs.to(self.packed.dtype), self.packed, self.cast_bias
        return torch.ops.mkldnn._linear_pointwise(*operands, "none", [], "")
