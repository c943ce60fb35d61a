"""Embedding in 16 bits, where the hardware is faster at that and the embeddings hardly move."""

import copy
from typing import Any

import torch
from torch import nn

from pdml.core.runtime import Runtime
from pdml.network.network import Network

MAX_SHIFT = 0.002
"""The squared distance by which 16 bits may move an embedding."""


def inference_dtype(network: Network, runtime: Runtime, description: dict[str, Any]) -> torch.dtype:
    """The backbone's type for a stored model, whose description may hold a measured shift.

    With no measurement only a ViT gets 16 bits, since it adds up its blocks' outputs in float32.
    """
    shift = description.get("bfloat16_shift")
    is_safe = network.backbone.vit is not None if shift is None else shift <= MAX_SHIFT
    return runtime.inference_dtype() if is_safe else torch.float32


def in_precision(network: Network, dtype: torch.dtype) -> Network:
    """The network with its backbone computing in `dtype`. It shares the weights that stay float32.

    Autocast alone would cast every matrix again in each call, which doubles one image's time.
    """
    if dtype == torch.float32:
        return network
    shared = {id(tensor): tensor for tensor in [*network.parameters(), *network.buffers()]}
    for layer in network.backbone.modules():
        if isinstance(layer, nn.Linear | nn.Conv2d):
            cast = {
                id(p): nn.Parameter(p.to(dtype), requires_grad=False) for p in layer.parameters()
            }
            shared |= cast
    fast = copy.deepcopy(network, shared)
    fast.dtype = dtype
    return fast
