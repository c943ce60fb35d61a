"""What a gallery shows for each label that is near a query."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from pdml.core.runtime import full_precision
from pdml.network.embeddings import Embeddings
from pdml.network.metric import Metric
from pdml.retrieval.search import Neighbours, search

NEIGHBOURS = 50
"""The labels of this many neighbours are a query's candidates. All others are taken to be wrong."""
_CHUNK = 16  # queries whose candidates' means are held at once, to stay in the CPU's cache


@dataclass(frozen=True)
class Classes:
    """A gallery's labels. An item without one is a class of its own, which has no name."""

    numbers: Tensor
    """Each item's class, (m,). The named classes come first."""
    names: list[Any]
    count: int
    gallery: Embeddings

    @classmethod
    def of(cls, labels: Any, gallery: Embeddings) -> "Classes":
        """From a label of any kind for each item, in which None or "" is no label, or from None."""
        labels = labels.tolist() if isinstance(labels, Tensor) else labels
        column = pd.Series([None] * len(gallery) if labels is None else list(labels), dtype=object)
        numbers, names = pd.factorize(column.mask(column == "").to_numpy())
        unnamed = int((numbers < 0).sum())
        numbers[numbers < 0] = len(names) + np.arange(unnamed)
        return cls(torch.from_numpy(numbers), names.tolist(), len(names) + unnamed, gallery)

    def sums(self, items: Tensor) -> tuple[Tensor, Tensor]:
        """The sum and the count of the items in the class of each of some items."""
        totals, counts = self._shared[self.numbers[items]]
        is_alone = counts == 0
        totals[is_alone] = self.gallery.levels[items[is_alone]]
        return totals, counts + is_alone

    @cached_property
    def _shared(self) -> "_Sums":
        """Kept for the classes of several items, so that a query never reads all of a large one."""
        return _Sums(self.gallery, self.numbers, (self.numbers.bincount() > 1).nonzero())


@dataclass(frozen=True)
class Evidence:
    """For n queries, a column for each of K = `NEIGHBOURS` neighbours, which stands for its class.

    In a smaller gallery the last columns are infinitely far.
    """

    distances: Tensor
    indices: Tensor
    is_candidate: Tensor
    """Whether a neighbour is the nearest of its class, (n, K)."""
    is_named: Tensor
    """Whether it has a label, (n, K)."""
    to_mean: Tensor
    """The query's similarity to the mean of the class's images, (n, K)."""
    images: Tensor
    """How many images the class has, (n, K)."""
    class_count: Tensor
    """How many classes the gallery has, (n,)."""
    kappa: Tensor
    """The query's, (n,)."""
    neighbours_kappa: Tensor
    """Their median, (n,)."""

    @classmethod
    def concatenate(cls, parts: Sequence["Evidence"]) -> "Evidence":
        return cls(*map(torch.cat, zip(*(vars(part).values() for part in parts), strict=True)))

    def __getitem__(self, rows: Tensor) -> "Evidence":
        return Evidence(*(values[rows] for values in vars(self).values()))

    @property
    def found(self) -> Neighbours:
        return Neighbours(self.distances, self.indices)

    @property
    def to_nearest(self) -> Tensor:
        """The query's similarity to the neighbour, (n, K)."""
        return similarity(self.distances).clamp_min(-1)


def similarity(distances: Tensor) -> Tensor:
    """1 − d / 2, which for one level is the cosine."""
    return 1 - distances / 2


@torch.no_grad()
@full_precision()
def evidence_for(
    metric: Metric,
    queries: Embeddings,
    classes: Classes,
    groups: tuple[Tensor, Tensor] | None = None,
    found: Neighbours | None = None,
) -> Evidence:
    """Search the gallery, unless `found` is that search, and weigh each neighbour's class.

    Args:
        groups: as for `search`. A query's own group does not count toward its class's mean either.
    """
    gallery = classes.gallery
    found = (found or search(metric, queries, gallery, NEIGHBOURS, groups)).nearest(NEIGHBOURS)
    neighbours_kappa = gallery.kappa[found.indices].median(1).values
    padding = (0, NEIGHBOURS - found.indices.shape[1])
    distances, indices = pad(found.distances, padding, value=torch.inf), pad(found.indices, padding)
    numbers, parts = classes.numbers[indices], []
    is_repeat = (numbers[:, :, None] == numbers[:, None]).tril(-1).any(2)
    if groups is not None:
        keys = groups[0][:, None] * classes.count + numbers
        excluded = _Sums(gallery, groups[1] * classes.count + classes.numbers, keys)
    for rows in torch.arange(len(queries)).split(_CHUNK):
        totals, counts = classes.sums(indices[rows])
        if groups is not None:
            own_totals, own_counts = excluded[keys[rows]]
            totals, counts = totals - own_totals, counts - own_counts
        parts.append([_to_means(metric, queries[rows], normalize(totals, dim=-1)), counts])
    to_mean, images = map(torch.cat, zip(*parts, strict=True))
    return Evidence(
        distances,
        indices,
        is_candidate=~is_repeat & distances.isfinite(),
        is_named=numbers < len(classes.names),
        to_mean=to_mean,
        images=images.clamp_min(1),
        class_count=torch.full((len(queries),), classes.count),
        kappa=queries.kappa,
        neighbours_kappa=neighbours_kappa,
    )


class _Sums:
    """For each of the keys `wanted`, the sum and the count of the gallery items with it."""

    def __init__(self, gallery: Embeddings, keys: Tensor, wanted: Tensor) -> None:
        members = torch.isin(keys, wanted).nonzero()[:, 0]
        self.keys, places = keys[members].unique(return_inverse=True)
        # A last row of zeros answers for the keys that no item has.
        self.totals = torch.zeros(len(self.keys) + 1, *gallery.levels.shape[1:])
        for rows, place in zip(members.split(4096), places.split(4096), strict=True):
            self.totals.index_add_(0, place, gallery.levels[rows])
        self.counts = places.bincount(minlength=len(self.keys) + 1)
        self.keys = pad(self.keys, (0, 1), value=2**62)

    def __getitem__(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        places = torch.searchsorted(self.keys, keys)
        places = places.where(self.keys[places] == keys, len(self.keys) - 1)
        return self.totals[places], self.counts[places]


def _to_means(metric: Metric, items: Embeddings, means: Tensor) -> Tensor:
    """Each item's similarity to its means (n, K, L, M), which take the item's own spreads."""
    items = items.to(metric.mixing.device)
    weights = metric.weights(metric.reliability(items.spreads.square())).cpu()
    nodes = (means - items.levels.cpu()[:, None]).square_()
    return similarity(torch.einsum("nklm,nlm->nk", nodes, weights))
