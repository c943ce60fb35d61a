"""How far apart true and false matches lie in validation, for an explanation to compare with."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pdml.network.embeddings import Embeddings
from pdml.network.metric import Metric
from pdml.retrieval.search import all_distances
from pdml.retrieval.task import Task

_QUERIES, _MATCHES = 500, 20  # the most queries drawn, and the most matches drawn for each


@dataclass(frozen=True)
class Reference:
    """The percentiles 0.5, 1.5, … 99.5 of two kinds of distance."""

    true: list[float]
    """From a validation image to others of its class."""
    false: list[float]
    """From a validation image to the nearest of any other class."""

    @classmethod
    def stored_in(cls, description: dict[str, Any]) -> "Reference | None":
        return cls(**description["reference"]) if description.get("reference") else None

    @classmethod
    def of(cls, metric: Metric, items: Embeddings, task: Task) -> "Reference | None":
        """Measure a task's distances. None if no query has both a true and a false match."""
        rng = np.random.default_rng(0)
        queries = task.with_matches().queries
        if not len(queries) or len(task.labels[task.gallery].unique()) < 2:
            return None
        queries, true = queries[rng.permutation(len(queries))[:_QUERIES]], []
        for query in queries:
            rows = task.candidates(query)[0]
            rows = rows[rng.permutation(len(rows))[:_MATCHES]]
            true.append(all_distances(metric, items[query], items[rows])[0].cpu())
        false = replace(task, queries=queries, groups=task.labels).search(metric, items, 1)
        return cls(_percentiles(torch.cat(true)), _percentiles(false.distances))


def _percentiles(distances: Tensor) -> list[float]:
    return np.percentile(distances.double(), np.arange(100) + 0.5).round(4).tolist()
