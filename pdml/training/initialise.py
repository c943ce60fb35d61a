"""Start the projections and proxies from the training data, in one pass that keeps only sums."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from pdml.data.loading import Inputs, load_batches
from pdml.models.inference import BATCH_SIZE
from pdml.params import Model
from pdml.training.objective import Objective


@torch.no_grad()
def initialise(objective: Objective, inputs: Inputs, labels: Tensor, model: Model) -> None:
    """Centre each level's features, project them to a typical norm κ, and put proxies at means."""
    network = objective.network
    counts = labels.bincount().double()[:, None]
    moments = _moments(objective, inputs, labels)
    for projection, loss, (sums, products) in zip(
        network.projections, objective.losses, moments, strict=True
    ):
        centre = sums.sum(0) / len(labels)
        means = sums / counts - centre
        total = products / len(labels) - centre.outer(centre)
        within = total - (counts * means).T @ means / len(labels)
        weight = first_projection(total, within, model.embedding_size, model.whitening, model.ridge)
        mean_square = ((weight @ total) * weight).sum()
        projection.centre.copy_(centre.float())
        projection.weight.copy_(weight.float())
        projection.gain.copy_((model.kappa / mean_square.clamp_min(1e-12).sqrt()).float())
        loss.proxies.copy_(normalize(means @ weight.T).float())


def first_projection(
    total: Tensor, within: Tensor, size: int, whitening: float, ridge: float
) -> Tensor:
    """A (M, C): even out variation within classes, keep the M main directions left, and rotate.

    The rotation spreads the variance over all nodes. At `whitening` 0, A is orthogonal.

    Args:
        total, within: the features' covariance, over all images and within classes, (C, C).
        ridge: added to each variance before whitening, as a share of the mean variance.
    """
    variances, axes = torch.linalg.eigh(within)
    scales = (variances.clamp_min(0) + ridge * total.diag().mean() + 1e-12) ** (-whitening / 2)
    whiten = axes * (scales / scales.square().mean().sqrt())
    main = torch.linalg.eigh(whiten.T @ total @ whiten).eigenvectors[:, -size:]
    rotation = torch.nn.init.orthogonal_(total.new_empty(size, main.shape[1]))
    return rotation @ (whiten @ main).T


def _moments(objective: Objective, inputs: Inputs, labels: Tensor) -> list[tuple[Tensor, Tensor]]:
    """For each level, the pooled features' sum in each class (classes, C) and Σ x xᵀ (C, C)."""
    network, runtime = objective.network.eval(), objective.runtime
    moments = [
        (torch.zeros(int(labels.max()) + 1, size).double(), torch.zeros(size, size).double())
        for size in network.backbone.channels
    ]
    batches = runtime.own_batches(len(inputs), BATCH_SIZE)
    loaded = load_batches(inputs, batches, runtime.device, runtime.workers)
    for rows, batch in zip(
        batches, runtime.progress(loaded, "starting", len(batches)), strict=True
    ):
        levels = zip(network.projections, network.features(batch), moments, strict=True)
        for projection, features, (sums, products) in levels:
            pooled = projection.pool(features).cpu().double()
            sums.index_add_(0, labels[rows], pooled)
            products.addmm_(pooled.T, pooled)
    if runtime.processes > 1:
        for moment in (tensor for level in moments for tensor in level):
            moment.copy_(runtime.sum(moment.to(runtime.device)))
    return moments
