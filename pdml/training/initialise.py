"""Initialise the projections, proxies and reliabilities from one pass over the training data."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pdml.training.inputs import TrainingImages
from pdml.training.moments import Statistics
from pdml.training.objective import Objective
from pdml.training.recipe import Model
from pdml.training.whitening import first_projection, token_balance, typical_norm


@torch.no_grad()
def initialise(
    objective: Objective,
    images: TrainingImages,
    labels: Tensor,
    sample: np.ndarray,
    model: Model | None,
) -> Tensor:
    """Put each proxy at its class's mean. With `model`, first initialise the network too.

    Returns the top level's embeddings (n, M) of the rows with the sorted indices `sample`.
    """
    network, moments, sampled = objective.network.eval(), objective.new_moments(), []
    for rows, hidden in images.trunk.in_order(images.rows, "initialising"):
        pooled = network.pool(objective.cut.features(hidden, objective.dtype))
        moments.add(pooled, labels[rows])
        sampled.append(pooled[-1].cpu()[torch.from_numpy(np.isin(rows, sample))])
    statistics = moments.statistics()
    if model is not None:
        _initialise_network(objective, statistics, model)
    for projection, loss, level in zip(
        network.projections, objective.losses, statistics, strict=True
    ):
        means = (level.means + level.centre).float().to(network.device)
        loss.proxies.copy_(normalize(projection(means)))
    top = torch.cat(objective.runtime.collect(sampled)).to(network.device)
    return network.projections[-1](top).cpu()


def _initialise_network(objective: Objective, statistics: list[Statistics], model: Model) -> None:
    """Centre each level's features, project them to a typical norm κ, and set the reliabilities."""
    network, patch_weights = objective.network, model.patch_weights[-model.levels :]
    for projection, patch_weight, (centre, _, total, within) in zip(
        network.projections, patch_weights, statistics, strict=True
    ):
        scales = torch.ones_like(centre)
        if model.pooling == "token_avg":
            scales = token_balance(total, patch_weight)
        scaled = total * scales.outer(scales), within * scales.outer(scales)
        weight = objective.runtime.from_first(
            partial(first_projection, *scaled, model.embedding_size, model.whitening, model.ridge)
        )
        weight *= scales
        projection.centre.copy_(centre.float())
        projection.weight.copy_(weight.float())
        projection.gain.copy_((model.kappa / typical_norm(weight, total)).float())
    for level, reliability in enumerate(model.reliabilities[: model.levels - 1]):
        network.graph.set_reliability(level, reliability)
