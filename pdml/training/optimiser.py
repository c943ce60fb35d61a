"""The optimiser, with a learning rate for each group of parameters, and the rates' schedule."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from pdml.params import Train
from pdml.training.objective import Objective


def build_optimiser(objective: Objective, train: Train) -> torch.optim.Optimizer:
    network, losses = objective.network, objective.losses
    members: dict[str, Iterable[Tensor | None]] = {
        "backbone": network.backbone.parameters(),
        "projection": [projection.weight for projection in network.projections],
        "reliability": network.graph.parameters(),
        "proxies": [loss.proxies for loss in losses],
        "concentration": [loss.log_kappa for loss in losses],
        "temperature": [loss.log_temperature for loss in losses],
    }
    groups = [
        {
            "params": [p for p in parameters if p is not None and p.requires_grad],
            "first_lr": getattr(train.lr, name),
            "weight_decay": train.weight_decay if name in ("backbone", "projection") else 0,
        }
        for name, parameters in members.items()
    ]
    kind = torch.optim.AdamW if train.optimizer == "adamw" else torch.optim.Adam
    return kind([group for group in groups if group["params"]], fused=True)


def rate_factor(train: Train, epochs_done: float) -> float:
    """What multiplies every first learning rate, after some epochs and a part of the next."""
    if train.schedule == "step":
        return train.decay ** sum(epochs_done >= milestone for milestone in train.milestones)
    return (1 + math.cos(math.pi * epochs_done / train.epochs)) / 2
