"""A retrieval task: which items are queries, and which items each of them may retrieve."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pdml.core.errors import PdmlError
from pdml.images.matches import count_matches, groups_of
from pdml.network.embeddings import Embeddings
from pdml.network.metric import Metric
from pdml.retrieval.search import Neighbours, search


@dataclass(frozen=True)
class Task:
    """A retrieval task over n items. A query never retrieves itself or an item of its group."""

    labels: Tensor
    """Each item's class number, (n,)."""
    groups: Tensor
    """Each item's group number, (n,)."""
    queries: Tensor
    """The numbers of the items that are queries."""
    gallery: Tensor
    """The numbers of the items that can be retrieved."""

    @classmethod
    def leave_one_out(cls, labels: Any) -> "Task":
        everyone = torch.arange(len(labels))
        return cls(class_numbers(labels), everyone, everyone, everyone)

    @classmethod
    def of(cls, manifest: pd.DataFrame) -> "Task":
        rows, groups = torch.arange(len(manifest)), torch.from_numpy(groups_of(manifest))
        is_query, is_gallery = torch.tensor(manifest[["is_query", "is_gallery"]].to_numpy(bool)).T
        return cls(class_numbers(manifest["label"]), groups, rows[is_query], rows[is_gallery])

    def matches(self) -> Tensor:
        """R: how many items of its own class each query can retrieve."""
        return torch.from_numpy(count_matches(*(each.numpy() for each in vars(self).values())))

    def candidates(self, query: int | Tensor) -> tuple[Tensor, Tensor]:
        """The items that a query may retrieve: those of its own class, and all the others."""
        gallery = self.gallery[self.groups[self.gallery] != self.groups[query]]
        is_match = self.labels[gallery] == self.labels[query]
        return gallery[is_match], gallery[~is_match]

    def with_matches(self) -> "Task":
        """The task without the queries that have no match to find. It may have none left."""
        return replace(self, queries=self.queries[self.matches() > 0])

    def answerable(self) -> "Task":
        """`with_matches`, or an error if no query is left."""
        if not len((task := self.with_matches()).queries):
            raise PdmlError(
                "no query has a match to find: a class needs two images that are not identical "
                "or of one sequence, one a query and the other in the gallery"
            )
        return task

    def thinned(self, classes: Tensor, images: int, rng: np.random.Generator) -> "Task":
        """The task with a gallery of up to `images` random images of each of `classes`.

        The gallery's images stop being queries. A class keeps one image out of the gallery, unless
        it has no other.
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
        """Each query's neighbours, as indices into the gallery."""
        return search(metric, items[self.queries], items[self.gallery], k, self.exclusions())

    def recall(self, metric: Metric, items: Embeddings) -> float:
        """The share of queries whose top match is right."""
        return self.hits(self.search(metric, items, 1)).double().mean().item()

    def exclusions(self) -> tuple[Tensor, Tensor]:
        return self.groups[self.queries], self.groups[self.gallery]

    def hits(self, found: Neighbours, queries: slice = slice(None)) -> Tensor:
        """Whether each neighbour is of its query's class, (n, K)."""
        alike = self.labels[self.gallery[found.indices]] == self.labels[self.queries[queries], None]
        return alike & found.distances.isfinite()


def class_numbers(labels: Any) -> Tensor:
    """Number labels of any kind from 0, in sorted order."""
    labels = labels.cpu() if isinstance(labels, Tensor) else labels
    return torch.from_numpy(np.unique(np.asarray(labels), return_inverse=True)[1])
