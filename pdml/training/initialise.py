"""Start the projections, proxies and reliabilities, from one pass over the training data."""

from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import normalize

from pdml.training.inputs import TrainingImages
from pdml.training.objective import Objective
from pdml.training.recipe import Model
from pdml.training.whitening import first_projection, token_balance, typical_norm


@torch.no_grad()
def initialise(
    objective: Objective, images: TrainingImages, labels: Tensor, model: Model, sample: np.ndarray
) -> Tensor:
    """Centre each level's features, project them to a typical norm κ, and put proxies at means.

    Returns the top level's first embeddings (n, M) of the rows with the rising numbers `sample`.
    """
    network, moments, sampled = objective.network.eval(), objective.new_moments(), []
    for rows, hidden in images.trunk.in_order(images.rows, "starting"):
        pooled = network.pool(objective.cut.features(hidden, objective.dtype))
        moments.add(pooled, labels[rows])
        sampled.append(pooled[-1].cpu()[torch.from_numpy(np.isin(rows, sample))])
    for projection, loss, patch_weight, (centre, means, total, within) in zip(
        network.projections,
        objective.losses,
        model.patch_weights[-model.levels :],
        moments.statistics(),
        strict=True,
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
        loss.proxies.copy_(normalize(means @ weight.T).float())
    for level, reliability in enumerate(model.reliabilities[: model.levels - 1]):
        network.graph.set_reliability(level, reliability)
    top = torch.cat(objective.runtime.collect(sampled)).to(network.device)
    return network.projections[-1](top).cpu()
