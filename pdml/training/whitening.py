"""Within-class whitening of the projections, before training and after it."""

import torch
from torch import Tensor

from pdml.network.metric import cam_correlations
from pdml.network.network import Network
from pdml.training.moments import Statistics


def whitener(total: Tensor, within: Tensor, power: float, ridge: float) -> Tensor:
    """Z ∝ (within + ridge · mean variance · I)^(−power / 2), symmetric; I at `power` 0.

    Args:
        total, within: covariances over all images and within classes, (C, C).
    """
    variances, axes = torch.linalg.eigh(within)
    scales = (variances.clamp_min(0) + ridge * total.diag().mean() + 1e-12) ** (-power / 2)
    return axes * (scales / scales.square().mean().sqrt()) @ axes.T


def first_projection(
    total: Tensor, within: Tensor, size: int, power: float, ridge: float
) -> Tensor:
    """A (M, C): whiten, keep the first M principal components, and rotate.

    The rotation spreads the variance over all nodes. At `power` 0, A is orthogonal.
    """
    whiten = whitener(total, within, power, ridge)
    main = torch.linalg.eigh(whiten @ total @ whiten).eigenvectors[:, -size:]
    rotation = torch.nn.init.orthogonal_(total.new_empty(size, main.shape[1]))
    return rotation @ main.T @ whiten


def token_balance(total: Tensor, patch_weight: float) -> Tensor:
    """Scales (2C,) that give the mean patch token `patch_weight` times the class token's spread."""
    token, patches = total.diag().view(2, -1).mean(1).clamp_min(1e-12).sqrt()
    scales = torch.ones_like(total[0])
    scales[len(scales) // 2 :] = patch_weight * token / patches
    return scales


def typical_norm(weight: Tensor, total: Tensor) -> Tensor:
    """The root mean square of ‖A x‖, for centred features x of covariance `total`."""
    return ((weight @ total) * weight).sum().clamp_min(1e-12).sqrt()


@torch.no_grad()
def rewhiten(
    network: Network, statistics: list[Statistics], sample: list[Tensor], power: float, ridge: float
) -> None:
    """Centre and whiten the network's embeddings again, with the same typical norm.

    Training amplifies the few directions that separate its classes, and new classes need the rest.
    Whitening mixes the nodes, so the graph's per-node parameters are reset.

    Args:
        sample: a batch's feature maps, on which the edges between the new nodes are measured.
    """
    for projection, level in zip(network.projections, statistics, strict=True):
        old = projection.weight.cpu().double()
        new = whitener(old @ level.total @ old.T, old @ level.within @ old.T, power, ridge) @ old
        new *= typical_norm(old, level.total) / typical_norm(new, level.total)
        projection.weight.copy_(new.float())
        projection.centre.copy_(level.centre.float())
    if len(statistics) > 1:
        network.graph.edges.copy_(cam_correlations(network.cams(sample)))
        network.graph.forget_nodes()
