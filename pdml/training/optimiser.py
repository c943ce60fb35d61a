"""The optimiser, with a learning rate for each group of parameters, and its schedule."""

import math
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import torch
from timm.optim import param_groups_layer_decay
from torch import Tensor

from pdml.network.backbone import Backbone
from pdml.training.objective import Objective
from pdml.training.recipe import Train


def build_optimiser(objective: Objective, train: Train) -> torch.optim.Optimizer:
    network, losses = objective.network, objective.losses
    members: dict[str, Iterable[Tensor | None]] = {
        "projection": [projection.weight for projection in network.projections],
        "reliability": network.graph.parameters(),
        "proxies": [*(loss.proxies for loss in losses), *objective.custom_losses.parameters()],
        "concentration": [loss.log_kappa for loss in losses],
        "temperature": [loss.log_temperature for loss in losses],
    }
    groups = _backbone_groups(network.backbone, train) + [
        {
            "params": [p for p in parameters if p is not None and p.requires_grad],
            "base_lr": getattr(train.lr, name),
            "weight_decay": train.weight_decay if name == "projection" else 0,
        }
        for name, parameters in members.items()
    ]
    kind = torch.optim.AdamW if train.optimizer == "adamw" else torch.optim.Adam
    return kind([group for group in groups if group["params"]], fused=True)


def _backbone_groups(backbone: Backbone, train: Train) -> list[dict[str, Any]]:
    """The last stage has the full learning rate, and each other `layer_decay` times the next's.

    Under AdamW, biases, norms and a ViT's `no_weight_decay` parameters have no weight decay.
    """
    top = backbone.levels[-1]
    stage_of: dict[int, int] = {}
    for stage in reversed(range(top)):
        stage_of |= dict.fromkeys(map(id, backbone.state_through(stage)), stage)
    parameters = dict((backbone.vit or backbone.net).named_parameters())
    # timm's wrappers for feature maps lose the network's own matcher, so we match by stage.
    by_stage: Any = SimpleNamespace(
        named_parameters=parameters.items,
        group_matcher=lambda coarse: lambda name: stage_of.get(id(parameters[name]), top),
    )
    is_adamw = train.optimizer == "adamw"
    groups = param_groups_layer_decay(
        by_stage,
        train.weight_decay,
        no_weight_decay_list=backbone.vit.no_weight_decay() if is_adamw and backbone.vit else (),
        weight_decay_exclude_1d=is_adamw,
        layer_decay=train.layer_decay,
    )
    return [group | {"base_lr": train.lr.backbone * group["lr_scale"]} for group in groups]


def learning_rate_factor(train: Train, epochs_done: float, step: float) -> float:
    """The factor on every base learning rate. `step` is one step's length, in epochs."""
    rising = min(1, (epochs_done + step) / (train.ramp * train.epochs)) if train.ramp else 1
    if train.schedule == "step":
        return rising * train.decay ** sum(epochs_done >= epoch for epoch in train.milestones)
    return rising * (1 + math.cos(math.pi * epochs_done / train.epochs)) / 2
