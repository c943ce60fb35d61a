"""What a gallery shows for each label that is near a query."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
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
"""The fewest neighbours that a search returns, and the most classes that are candidates."""
LABELS = 5
"""The most labels that an answer lists."""
MAX_NEIGHBOURS = 500
_CHUNK = 16  # queries whose candidates' means are held at once, to stay in the CPU's cache

Groups = tuple[Tensor, Tensor]
"""A number for each query and each gallery item. A query never finds an item with its number."""


@dataclass(frozen=True)
class Classes:
    """A gallery's labels. An item without a label is a class of its own, which has no name."""

    numbers: Tensor
    """Each item's class, (m,). The named classes come first."""
    names: list[Any]
    count: int
    gallery: Embeddings

    @classmethod
    def of(cls, labels: Any, gallery: Embeddings) -> "Classes":
        """From a label of any type for each item. None and "" mean that an item has no label."""
        labels = labels.tolist() if isinstance(labels, Tensor) else labels
        column = pd.Series([None] * len(gallery) if labels is None else labels, dtype=object)
        numbers, names = pd.factorize(column.mask(column == "").to_numpy())
        unnamed = int((numbers < 0).sum())
        numbers[numbers < 0] = len(names) + np.arange(unnamed)
        return cls(torch.from_numpy(numbers), names.tolist(), len(names) + unnamed, gallery)

    @cached_property
    def sizes(self) -> Tensor:
        return self.numbers.bincount()

    @cached_property
    def search_depth(self) -> int:
        """How many neighbours are sure to hold `LABELS` classes, within limits."""
        largest = self.sizes.topk(min(LABELS, len(self.sizes)) - 1).values
        return min(max(int(largest.sum()) + 1, NEIGHBOURS), MAX_NEIGHBOURS)

    def sums(self, items: Tensor) -> Tensor:
        """For each of some items, the sum of the embeddings of its class, (..., L, M).

        A class is summed when a query first meets it, so a changed gallery can answer at once.
        """
        totals, is_summed = self._cache
        numbers = self.numbers[items]
        is_shared = self.sizes[numbers] > 1
        if len(new := numbers[is_shared & ~is_summed[numbers]].unique()):
            totals[new] = _Sums(self.gallery, self.numbers, new)[new][0]
            is_summed[new] = True
        sums = self.gallery.levels[items]
        sums[is_shared] = totals[numbers[is_shared]]
        return sums

    @cached_property
    def _cache(self) -> tuple[Tensor, Tensor]:
        totals = torch.empty(len(self.names), *self.gallery.levels.shape[1:])
        return totals, torch.zeros(len(self.sizes), dtype=torch.bool)


@dataclass(frozen=True)
class Evidence:
    """For n queries, a column for each of their K = `NEIGHBOURS` nearest classes, nearest first.

    A query may be several photographs of one thing. Its evidence is then their mean, weighted by κ.
    """

    distances: Tensor
    """The global distance to the class's nearest image, (n, K). Infinite where no class is left."""
    indices: Tensor
    """That image's row in the gallery, (n, K)."""
    ranks: Tensor
    """Its position among the query's neighbours, from 0, (n, K)."""
    is_named: Tensor
    """Whether the class has a label, (n, K)."""
    to_mean: Tensor
    """The query's similarity to the mean of the class's images, (n, K)."""
    patches: Tensor
    """The similarity of its patches to the nearest image's, or 0 if none are matched, (n, K)."""
    cohesion: Tensor
    """The similarity to that mean which a new image like the class's own would have, (n, K)."""
    images: Tensor
    """How many images the class has, (n, K)."""
    class_count: Tensor
    """How many classes the gallery has, (n,)."""
    kappa: Tensor
    """The query's κ, (n,)."""
    neighbours_kappa: Tensor
    """The median κ of its `NEIGHBOURS` nearest images, (n,)."""

    @classmethod
    def concatenate(cls, parts: Sequence["Evidence"]) -> "Evidence":
        return cls(*map(torch.cat, zip(*(part.tensors().values() for part in parts), strict=True)))

    def tensors(self) -> dict[str, Tensor]:
        return {each.name: getattr(self, each.name) for each in fields(self)}

    def __getitem__(self, rows: Tensor | slice) -> "Evidence":
        return Evidence(*(values[rows] for values in self.tensors().values()))

    def without(self, is_removed: Tensor) -> "Evidence":
        """As if the gallery lacked the classes that a mask (n, K) marks."""
        distances = self.distances.masked_fill(is_removed, torch.inf)
        order = is_removed.byte().argsort(stable=True)
        tensors = replace(self, distances=distances).tensors().values()
        return Evidence(*(each.gather(1, order) if each.ndim == 2 else each for each in tensors))

    @cached_property
    def is_candidate(self) -> Tensor:
        return self.distances.isfinite()

    @cached_property
    def to_nearest(self) -> Tensor:
        """The query's similarity to the class's nearest image, (n, K)."""
        return similarity(self.distances).clamp_min(-1)

    @cached_property
    def patch_lead(self) -> Tensor:
        """The log of `patches` over the candidates' median, which has no scale of its own."""
        logs = (self.patches + 1e-3).log()
        median = logs.masked_fill(~self.is_candidate | (self.patches == 0), torch.nan).nanmedian(1)
        return (logs - median.values[:, None]).nan_to_num().clamp_min(-1)


def similarity(distances: Tensor) -> Tensor:
    """1 − d / 2, which for one level is the cosine."""
    return 1 - distances / 2


@torch.no_grad()
@full_precision()
def evidence_for(
    metric: Metric,
    queries: Embeddings,
    classes: Classes,
    groups: Groups | None = None,
    found: Neighbours | None = None,
    sequences: Tensor | None = None,
) -> Evidence:
    """Search the gallery, unless `found` is that search, and collect the evidence for each class.

    Args:
        groups: a query's own group is also left out of its class's mean.
        sequences: a number from 0 for each query. Those that share one give one row of evidence.
    """
    gallery = classes.gallery
    found = found or search(metric, queries, gallery, classes.search_depth, groups)
    sequences = torch.arange(len(queries)) if sequences is None else sequences
    merged = merge_neighbours(found, sequences)
    nearest, ranks = _first_of_each(classes.numbers[merged.indices], merged, NEIGHBOURS)
    numbers, parts = classes.numbers[nearest.indices], []
    if groups is not None:
        keys = groups[0][:, None] * classes.count + numbers[sequences]
        excluded = _Sums(gallery, groups[1] * classes.count + classes.numbers, keys)
    for rows in torch.arange(len(queries)).split(_CHUNK):
        candidates = nearest.indices[sequences[rows]]
        totals, counts = classes.sums(candidates), classes.sizes[classes.numbers[candidates]]
        if groups is not None:
            own_totals, own_counts = excluded[keys[rows]]
            totals, counts = totals - own_totals, counts - own_counts
        own = Neighbours(found.distances[rows], found.indices[rows])
        own, block = _nearest_of_classes(own, candidates, classes), queries[rows]
        to_means = _to_means(metric, block, normalize(totals, dim=-1))
        cohesion = _cohesion(totals[:, :, -1].norm(dim=-1), counts)
        parts.append([*_unmixed(metric, block, gallery, own), to_means, cohesion, counts.float()])
    distances, patches, to_mean, cohesion, images = map(torch.cat, zip(*parts, strict=True))
    weights = queries.kappa.clamp_min(1e-6)
    weights = weights / sequences.bincount(weights)[sequences]

    def mean(values: Tensor) -> Tensor:
        weighted = torch.einsum("n,n...->n...", weights, values)
        return weighted.new_zeros(len(ranks), *values.shape[1:]).index_add_(0, sequences, weighted)

    return Evidence(
        mean(distances).where(nearest.distances.isfinite(), torch.inf),
        nearest.indices,
        ranks,
        is_named=numbers < len(classes.names),
        to_mean=mean(to_mean),
        patches=mean(patches),
        cohesion=mean(cohesion),
        images=mean(images).clamp_min(1),
        class_count=torch.full((len(ranks),), classes.count),
        kappa=mean(queries.kappa),
        neighbours_kappa=gallery.kappa[merged.indices[:, :NEIGHBOURS]].median(1).values,
    )


def merge_neighbours(found: Neighbours, sequences: Tensor) -> Neighbours:
    """For each sequence, the gallery images that are nearest to any of its photographs."""
    if torch.equal(sequences, torch.arange(len(sequences))):
        return found
    parts = []
    for rows in sequences.argsort().split(sequences.bincount().tolist()):
        distances, order = found.distances[rows].flatten().sort()
        joined = Neighbours(distances[None], found.indices[rows].flatten()[order][None])
        parts.append(_first_of_each(joined.indices, joined, found.indices.shape[1])[0])
    return Neighbours.concatenate(parts)


def _first_of_each(keys: Tensor, found: Neighbours, width: int) -> tuple[Neighbours, Tensor]:
    """The nearest neighbour with each key, padded to a width, and its position among `found`."""
    ordered, order = keys.sort(stable=True)
    is_repeat = pad(ordered[:, 1:] == ordered[:, :-1], (1, 0))
    distances = found.distances.masked_fill(is_repeat.scatter(1, order, is_repeat), torch.inf)
    distances, ranks = (each[:, :width] for each in distances.sort(stable=True))
    padding = (0, width - ranks.shape[1])
    ranks = pad(ranks, padding)
    nearest = Neighbours(pad(distances, padding, value=torch.inf), found.indices.gather(1, ranks))
    return nearest, ranks


def _nearest_of_classes(found: Neighbours, candidates: Tensor, classes: Classes) -> Neighbours:
    """The nearest neighbour in each candidate's class, or the last one if that class has none."""
    is_member = classes.numbers[candidates][:, :, None] == classes.numbers[found.indices][:, None]
    last = (found.distances.isfinite().sum(1, keepdim=True) - 1).clamp_min(0)
    ranks = torch.where(is_member.any(2), is_member.byte().argmax(2).minimum(last), last)
    return Neighbours(*(each.gather(1, ranks) for each in found))


def _cohesion(lengths: Tensor, counts: Tensor) -> Tensor:
    """From the length of a sum of unit vectors: their mean cosine over their mean's length."""
    cosine = (lengths.square() - counts) / (counts * (counts - 1)).clamp_min(1)
    return (cosine * counts / lengths.clamp_min(1e-6)).clamp(0, 1)


def _unmixed(
    metric: Metric, queries: Embeddings, gallery: Embeddings, found: Neighbours
) -> tuple[Tensor, Tensor]:
    """The global distance g and the patch similarity s, from d = (1 − m) g + 2 m (1 − s)."""
    if not (metric.matcher and queries.patches and (weight := metric.matcher.weight)):
        return found.distances, torch.zeros_like(found.distances)
    pairs = queries.map(lambda each: each[:, None]), gallery[found.indices]
    distances = metric.distance(*(each.to(metric.mixing.device) for each in pairs)).cpu()
    patches = similarity((found.distances - (1 - weight) * distances) / weight)
    return distances, patches.where(patches > 1e-4, 0)


class _Sums:
    """For each of the keys `wanted`, the sum and the count of the gallery items with that key."""

    def __init__(self, gallery: Embeddings, keys: Tensor, wanted: Tensor) -> None:
        members = torch.isin(keys, wanted).nonzero()[:, 0]
        self.keys, slots = keys[members].unique(return_inverse=True)
        # A last row of zeros stands for the keys that no item has.
        self.totals = torch.zeros(len(self.keys) + 1, *gallery.levels.shape[1:])
        for rows, slot in zip(members.split(4096), slots.split(4096), strict=True):
            self.totals.index_add_(0, slot, gallery.levels[rows])
        self.counts = slots.bincount(minlength=len(self.keys) + 1)
        self.keys = pad(self.keys, (0, 1), value=2**62)

    def __getitem__(self, keys: Tensor) -> tuple[Tensor, Tensor]:
        slots = torch.searchsorted(self.keys, keys)
        slots = slots.where(self.keys[slots] == keys, len(self.keys) - 1)
        return self.totals[slots], self.counts[slots]


def _to_means(metric: Metric, items: Embeddings, means: Tensor) -> Tensor:
    """Each item's similarity to its means (n, K, L, M), which take the item's own spreads."""
    items = items.to(metric.mixing.device)
    weights = metric.weights(metric.reliability(items.spreads.square())).cpu()
    nodes = (means - items.levels.cpu()[:, None]).square_()
    return similarity(torch.einsum("nklm,nlm->nk", nodes, weights))
