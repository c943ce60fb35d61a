"""The two operations on which the losses and the CAMs spend their time."""

import torch
from torch import Tensor
from torch.nn.functional import conv2d

_HAS_AVX512 = torch.backends.cpu.get_cpu_capability() == "AVX512"


def inner(a: Tensor, b: Tensor) -> Tensor:
    """a bᵀ, for a (..., M) and b (C, M).

    With AVX-512 a large one runs as a 1×1 convolution. That takes it from MKL to oneDNN, which is
    twice as fast on AMD's processors that have it, and slower on those that do not. The dilation
    changes nothing in the result, and makes torch choose oneDNN on one thread too.
    """
    if not (a.is_cpu and _HAS_AVX512) or a.numel() * len(b) < 2**24:
        return a @ b.T
    column = a.reshape(1, -1, 1, a.shape[-1]).permute(0, 3, 1, 2)
    products = conv2d(column, b[:, :, None, None], dilation=2)
    return products.permute(0, 2, 3, 1).reshape(*a.shape[:-1], -1)


def unit(values: Tensor, dim: int | tuple[int, ...] = -1) -> Tensor:
    """`normalize`, in fewer passes over a large tensor and its gradient."""
    return values * (values * values).sum(dim, keepdim=True).clamp_min(1e-24).rsqrt()
