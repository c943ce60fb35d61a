"""Other ways to rank the same embeddings, which show what each part of the distance adds."""

from dataclasses import replace

import torch

from pdml.network.embeddings import Embeddings
from pdml.network.metric import Metric


def ablations(metric: Metric, items: Embeddings) -> dict[str, tuple[Metric, Embeddings]]:
    """Other distances between the same embeddings."""
    euclidean = Metric.euclidean(metric.mixing.device)
    levels, size = items.levels.shape[1:]
    metric = replace(metric, matcher=None)
    if levels == 1:
        raw = items.vectors * items.kappa[:, None]
        return {"euclidean": (euclidean, Embeddings.from_vectors(raw))}
    vectors = {f"level{level + 1}": items.levels[:, level] for level in range(levels)}
    vectors["joined"] = items.levels.flatten(1)
    no_edges = torch.eye(size, device=metric.mixing.device).expand_as(metric.mixing)
    return {name: (euclidean, Embeddings.from_vectors(v)) for name, v in vectors.items()} | {
        "weighted": (replace(metric, mixing=no_edges), items)
    }
