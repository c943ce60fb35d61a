"""Start the projections, proxies and reliabilities, from one pass over the training data."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pdml.data.loading import Inputs
from pdml.models.inference import in_batches
from pdml.params import Model
from pdml.training.objective import Objective
from pdml.training.whitening import first_projection, typical_norm


@torch.no_grad()
def initialise(objective: Objective, inputs: Inputs, labels: Tensor, model: Model) -> None:
    """Centre each level's features, project them to a typical norm κ, and put proxies at means."""
    network, moments = objective.network.eval(), objective.new_moments()
    for rows, batch in in_batches(inputs, objective.runtime, "starting"):
        moments.add(objective.features(batch), labels[rows])
    for projection, loss, (centre, means, total, within) in zip(
        network.projections, objective.losses, moments.statistics(), strict=True
    ):
        weight = first_projection(total, within, model.embedding_size, model.whitening, model.ridge)
        projection.centre.copy_(centre.float())
        projection.weight.copy_(weight.float())
        projection.gain.copy_((model.kappa / typical_norm(weight, total)).float())
        loss.proxies.copy_(normalize(means @ weight.T).float())
    network.graph.start_at(model.reliabilities[: model.levels - 1])
