"""The second step of a search, which matches the patches of the nearest images."""

import torch
from torch import Tensor

from pdml.core.errors import PdmlError
from pdml.network.embeddings import Embeddings
from pdml.network.metric import Metric

SHORTLIST = 100
"""How many of the nearest images by the global distance have their patches matched."""


def patch_scores(
    metric: Metric, queries: Embeddings, gallery: Embeddings, indices: Tensor
) -> Tensor:
    """Each query's appearance and geometry (n, K, 2) in the gallery items `indices` (n, K).

    Only those items' patches are read. An index of −1 scores 0.
    """
    if metric.matcher is None or queries.patches is None or gallery.patches is None:
        raise PdmlError("this model matches patches, and some of these embeddings have none")
    device, keys = metric.mixing.device, gallery.patches.keys.cpu()
    scores = torch.zeros(*indices.shape, 2)
    for query, rows, out in zip(queries.patches.read(), indices.cpu(), scores, strict=True):
        if (wanted := rows >= 0).any():
            others = gallery.patches.fetch(keys[rows[wanted]])
            out[wanted] = metric.matcher.scores(query.to(device), others.to(device)).cpu()
    return scores


def rerank(
    metric: Metric, queries: Embeddings, gallery: Embeddings, distances: Tensor, indices: Tensor
) -> tuple[Tensor, Tensor]:
    """Give neighbours (n, K) by the global distance their final distances, and sort them again.

    Those beyond the shortlist count as having no matched patch, and so stay behind it.
    """
    assert metric.matcher is not None
    is_matched = distances.isfinite() & (torch.arange(indices.shape[1]) < SHORTLIST)
    scores = patch_scores(metric, queries, gallery, indices.where(is_matched, -1))
    distances, order = metric.matcher.mix(distances, scores).sort(stable=True)
    return distances, indices.gather(1, order)
