"""AVSL's loss on the rectified distance, which trains the reliabilities and nothing else."""

from collections.abc import Sequence

from torch import Tensor

from pdml.core.linalg import inner, unit
from pdml.losses.pairs import Margin
from pdml.losses.proxy_anchor import ProxyAnchor
from pdml.network.embeddings import Embeddings
from pdml.network.metric import Metric


def proxy_distances(metric: Metric, batch: Embeddings, proxies: Sequence[Tensor]) -> Tensor:
    """d̂(x, p) = Σ_l [λ·ê² − 2 (λ∘ê)·p̂ + λ·p̂²] for all proxies, (B, C), with no B×C×M tensor.

    A proxy has no CAM, so it takes the batch's mean spread, and λ depends on the image alone.

    Args:
        proxies: each level's unit proxies, (C, M).
    """
    weights = metric.weights(metric.reliability(batch.spreads * batch.spreads.mean(0)))
    distances = (weights * batch.levels.square()).sum((1, 2))[:, None]
    for weight, level, proxy in zip(
        weights.unbind(1), batch.levels.unbind(1), proxies, strict=True
    ):
        distances = distances + inner(-2 * weight * level, proxy) + inner(weight, proxy.square())
    return distances


def rectified_loss(
    loss: ProxyAnchor | Margin,
    metric: Metric,
    batch: Embeddings,
    labels: Tensor,
    proxies: Sequence[Tensor],
) -> Tensor:
    """Loss(d̂), against the proxies or over the batch's pairs, with the nodes δ detached."""
    batch = batch.map(Tensor.detach)
    if isinstance(loss, Margin):
        return loss.from_distances(metric.distance(batch[:, None], batch), labels)
    directions = [unit(proxy.detach()) for proxy in proxies]
    return loss.from_distances(proxy_distances(metric, batch, directions), labels)
