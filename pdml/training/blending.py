"""Interpolating between the initial and the trained weights, as in WiSE-FT.

Where the pretrained backbone already suits the images, a blend does better on new classes than
either set of weights does.
"""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from pdml.network.network import Network


def trainable_weights(network: Network) -> dict[str, Tensor]:
    """A copy, on the CPU, of the trainable weights of the backbone and the projections."""
    return {
        name: weight.detach().to("cpu", copy=True)
        for name, weight in network.named_parameters()
        if weight.requires_grad and not name.startswith("graph.")
    }


def blends(network: Network, start: dict[str, Tensor], shares: Sequence[float]) -> Iterator[float]:
    """Yield each share, with the weights set to start + share · (trained − start)."""
    trained = trainable_weights(network) if list(shares) != [1] else {}
    for share in shares:
        with torch.no_grad():
            for name, weight in trained.items():
                network.get_parameter(name).copy_(start[name].lerp(weight, share))
        yield share
