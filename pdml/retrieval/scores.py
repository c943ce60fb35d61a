"""How well each query's neighbours are ranked: Recall@K, R-precision and MAP@R."""

from collections.abc import Sequence

import pandas as pd
import torch
from torch import Tensor

from pdml.core.errors import PdmlError
from pdml.core.progress import progress
from pdml.network.embeddings import Embeddings
from pdml.network.metric import Metric
from pdml.retrieval.search import Neighbours, search_blocks
from pdml.retrieval.task import Task


def query_scores(
    metric: Metric, items: Embeddings, task: Task, depth: int = 1, map_at_1000: bool = False
) -> pd.DataFrame:
    """A row for each query that has a match, indexed by its item number.

    `rank` is that of the first match, or infinite if the search, of at least `depth` neighbours,
    found none. With R matches to find, and AP@n = (1/R) Σ_{j≤n} precision@j · hit_j:
    `r_precision` is precision@R, `map@r` is AP@R, and `map@1000` is AP@1000.
    """
    return scored_search(metric, items, task, depth, map_at_1000, keep=0)[0]


def scored_search(
    metric: Metric, items: Embeddings, task: Task, depth: int, map_at_1000: bool, keep: int
) -> tuple[pd.DataFrame, Neighbours]:
    """`query_scores`, and from the same search the first `keep` neighbours of each row."""
    if not items.levels.isfinite().all():
        raise PdmlError("the embeddings hold NaN or infinite values")
    task = task.answerable()
    matches = task.matches()
    k = max(depth, keep, int(matches.max()), 1000 if map_at_1000 else 0)
    blocks = search_blocks(metric, items[task.queries], items[task.gallery], k, task.exclusions())
    tables, kept = [], []
    with progress(desc="searching", total=len(matches)) as bar:
        for rows, found in blocks:
            hits = task.hits(found, rows)
            tables.append(ranking_scores(hits, matches[rows], map_at_1000))
            kept.append(found.nearest(keep))
            bar.update(len(hits))
    return pd.concat(tables).set_axis(task.queries.tolist()), Neighbours.concatenate(kept)


def ranking_scores(hits: Tensor, matches: Tensor, map_at_1000: bool = False) -> pd.DataFrame:
    """`query_scores`, from which neighbours are right (n, K) and each query's R (n,)."""
    ranks = torch.arange(1, hits.shape[1] + 1)
    precisions = hits * hits.cumsum(1) / ranks
    within_r = ranks <= matches[:, None]
    scores = {
        "rank": torch.where(hits, ranks, torch.inf).amin(1),
        "r_precision": (hits & within_r).sum(1) / matches,
        "map@r": (precisions * within_r).sum(1) / matches,
    }
    if map_at_1000:
        scores["map@1000"] = precisions[:, :1000].sum(1) / matches
    return pd.DataFrame({name: values.double().numpy() for name, values in scores.items()})


def mean_scores(scores: pd.DataFrame, ks: Sequence[int] = (1,)) -> dict[str, float]:
    """Recall@K, the share of queries with a match among the K nearest, and the other means."""
    recalls = {f"recall@{k}": float((scores["rank"] <= k).mean()) for k in ks}
    return recalls | {
        name: float(mean) for name, mean in scores.drop(columns="rank").mean().items()
    }
