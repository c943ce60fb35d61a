"""Who queries whom, and how well each query is answered."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from tqdm import tqdm

from pdml.core.errors import PdmlError
from pdml.models.embeddings import Embeddings
from pdml.models.metric import Metric
from pdml.retrieval.search import Neighbours, search, search_blocks


@dataclass(frozen=True)
class Task:
    """A retrieval task over n items. A query never finds an item of its group, such as itself."""

    labels: Tensor
    """Each item's class number, (n,)."""
    groups: Tensor
    """Each item's group number, (n,)."""
    queries: Tensor
    """The numbers of the items that query."""
    gallery: Tensor
    """The numbers of the items that can be found."""

    @classmethod
    def leave_one_out(cls, labels: Any) -> "Task":
        everyone = torch.arange(len(labels))
        return cls(class_numbers(labels), everyone, everyone, everyone)

    @classmethod
    def of(cls, manifest: pd.DataFrame) -> "Task":
        rows = torch.arange(len(manifest))
        sequences = len(rows) + class_numbers(manifest["sequence"])
        alone, is_query, is_gallery = (
            torch.tensor(column.to_numpy(dtype=bool))
            for column in (manifest["sequence"] == "", manifest["is_query"], manifest["is_gallery"])
        )
        groups = torch.where(alone, rows, sequences)
        return cls(class_numbers(manifest["label"]), groups, rows[is_query], rows[is_gallery])

    def matches(self) -> Tensor:
        """R: how many items of its own class each query can find."""

        def alike(keys: Tensor) -> Tensor:
            numbers = keys.unique(return_inverse=True)[1]
            return numbers[self.gallery].bincount(minlength=len(keys))[numbers[self.queries]]

        return alike(self.labels) - alike(self.groups * len(self.labels) + self.labels)

    def answerable(self) -> "Task":
        """The task without the queries that have no match to find."""
        queries = self.queries[self.matches() > 0]
        if not len(queries):
            raise PdmlError(
                "no query has a match to find: a class needs two images that are not identical "
                "or of one sequence, one a query and the other in the gallery"
            )
        return Task(self.labels, self.groups, queries, self.gallery)

    def thinned(self, classes: Tensor, images: int, rng: np.random.Generator) -> "Task":
        """With a gallery of up to `images` random images of each of `classes`, which do not ask.

        A class keeps one image out of the gallery, unless it has no other.
        """
        members = self.gallery[torch.isin(self.labels[self.gallery], classes)]
        members = members[rng.permutation(len(members))]
        by_class = pd.Series(self.labels[members].numpy()).groupby(self.labels[members].numpy())
        room = (by_class.transform("size") - 1).clip(1, images)
        gallery = members[torch.tensor((by_class.cumcount() < room).to_numpy())]
        return Task(
            self.labels, self.groups, self.queries[~torch.isin(self.queries, gallery)], gallery
        )

    def search(self, metric: Metric, items: Embeddings, k: int) -> Neighbours:
        """Each query's neighbours, by their places in the gallery."""
        return search(metric, items[self.queries], items[self.gallery], k, self.exclusions())

    def recall(self, metric: Metric, items: Embeddings) -> float:
        """The share of queries whose top match is right."""
        return self.hits(self.search(metric, items, 1)).double().mean().item()

    def exclusions(self) -> tuple[Tensor, Tensor]:
        return self.groups[self.queries], self.groups[self.gallery]

    def hits(self, found: Neighbours, queries: slice = slice(None)) -> Tensor:
        """Which neighbours are of their query's class."""
        alike = self.labels[self.gallery[found.indices]] == self.labels[self.queries[queries], None]
        return alike & found.distances.isfinite()


def class_numbers(labels: Any) -> Tensor:
    """Number labels of any kind from 0, in sorted order."""
    labels = labels.cpu() if isinstance(labels, Tensor) else labels
    return torch.from_numpy(np.unique(np.asarray(labels), return_inverse=True)[1])


def query_scores(
    metric: Metric, items: Embeddings, task: Task, depth: int = 1, map_at_1000: bool = False
) -> pd.DataFrame:
    """A row for each query that has a match, indexed by its item number.

    `rank` is that of the first match, or infinite if it lies deeper than was searched, which is at
    least `depth`. With R matches to find, and AP@n = (1/R) Σ_{j≤n} precision@j · hit_j:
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
    with tqdm(desc="searching", total=len(matches), leave=False, delay=2) as progress:
        for rows, found in blocks:
            hits = task.hits(found, rows)
            tables.append(_scores(hits, matches[rows], map_at_1000))
            kept.append(found.nearest(keep))
            progress.update(len(hits))
    return pd.concat(tables).set_axis(task.queries.tolist()), Neighbours.concatenate(kept)


def _scores(hits: Tensor, matches: Tensor, map_at_1000: bool) -> pd.DataFrame:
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
