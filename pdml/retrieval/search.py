"""Exact top-k search under the rectified distance, without scoring every pair.

A pair's true distance costs L − 1 products with an M×M matrix, but a lower bound on it is only an
inner product. The nearest items by the bound are scored first. Their k-th best distance then rules
out every item whose bound exceeds it, and the few that are left are scored too.

If the model matches patches, the nearest items are then re-ranked by them.
"""

from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import NamedTuple

import torch
from torch import Tensor

from pdml.core.errors import PdmlError
from pdml.core.runtime import full_precision
from pdml.network.embeddings import Embeddings
from pdml.network.metric import Metric
from pdml.retrieval.reranking import SHORTLIST, patch_scores, rerank

_BLOCK = 2**24  # bounds held at once: queries × gallery items
_CHUNK = 2**19  # nodes of one level scored at once: pairs × M, to stay in the CPU's cache
_SLACK = 2e-5  # float32's error in a bound, relative to its terms


class Neighbours(NamedTuple):
    """Each query's nearest gallery items, nearest first. An excluded one is infinitely far."""

    distances: Tensor
    indices: Tensor

    @classmethod
    def concatenate(cls, blocks: Iterable["Neighbours"]) -> "Neighbours":
        return cls(*map(torch.cat, zip(*blocks, strict=True)))

    def nearest(self, k: int) -> "Neighbours":
        """A copy of the first k, which lets the rest be freed."""
        return Neighbours(self.distances[:, :k].clone(), self.indices[:, :k].clone())


def search(
    metric: Metric,
    queries: Embeddings,
    gallery: Embeddings,
    k: int,
    groups: tuple[Tensor, Tensor] | None = None,
) -> Neighbours:
    """The min(k, m) nearest of m gallery items for each query.

    Args:
        groups: a number for each query and each gallery item. A query skips its own group.
    """
    blocks = search_blocks(metric, queries, gallery, k, groups)
    return Neighbours.concatenate(found for _, found in blocks)


def search_blocks(
    metric: Metric,
    queries: Embeddings,
    gallery: Embeddings,
    k: int,
    groups: tuple[Tensor, Tensor] | None = None,
) -> Iterator[tuple[slice, Neighbours]]:
    """`search`, a block of queries at a time, so that a large k needs no n × k table."""
    if k < 1 or not len(gallery):
        raise PdmlError("a search needs k of at least 1 and a gallery of at least one image")
    device = metric.mixing.device
    gallery, k = gallery.to(device), min(k, len(gallery))
    is_reranked = _matches_patches(metric, queries, gallery)
    depth = min(max(k, SHORTLIST), len(gallery)) if is_reranked else k
    step = max(1, _BLOCK // max(len(gallery), gallery.levels[0].numel()))
    for start in range(0, max(1, len(queries)), step):
        rows = slice(start, start + step)
        block = queries[rows].to(device)
        bounds = lower_bounds(metric, block, gallery)
        if groups is not None:
            bounds.masked_fill_(groups[0][rows, None].to(device) == groups[1].to(device), torch.inf)
        if not metric.is_top_alone:
            bounds = _refine(metric, block, gallery, bounds, depth)
        distances, indices = bounds.topk(depth, largest=False)
        found = Neighbours(distances.clamp_min(0).cpu(), indices.cpu())
        if is_reranked:
            found = Neighbours(*rerank(metric, block, gallery, *found)).nearest(k)
        yield rows, found


@torch.no_grad()
@full_precision()
def lower_bounds(metric: Metric, queries: Embeddings, gallery: Embeddings) -> Tensor:
    """Σ λ_lo δ ≤ d̂ for every pair, (n, m). With the top level alone it is the distance itself.

    p is monotone in s s′, so a query's own spreads and the range of the gallery's bound it.
    """
    if metric.is_top_alone:
        weights, own, others = torch.ones_like(queries.vectors), queries.vectors, gallery.vectors
    else:
        ends = [metric.reliability(queries.spreads * spreads) for spreads in gallery.spread_range]
        weights = metric.weights(torch.minimum(*ends), 1 - torch.maximum(*ends)).flatten(1)
        own, others = queries.levels.flatten(1), gallery.levels.flatten(1)
    weighted, bounds = weights * own, own.new_empty(len(queries), len(gallery))
    lengths = (weighted * own).sum(1, keepdim=True)
    step = max(1, _chunk(gallery) * gallery.levels.shape[2] // others.shape[1])
    for part, out in zip(others.split(step), bounds.split(step, dim=1), strict=True):
        block = torch.addmm(lengths, weighted, part.T, alpha=-2)
        if metric.is_top_alone:
            torch.add(block, torch.linalg.vector_norm(part, dim=1).square(), out=out)
        else:
            out.copy_(block.addmm_(weights, (part * part).T))
    return bounds


@torch.no_grad()
@full_precision()
def _refine(
    metric: Metric, queries: Embeddings, gallery: Embeddings, bounds: Tensor, k: int
) -> Tensor:
    """True distances wherever the bounds cannot rule a pair out, and infinity elsewhere."""
    distances = torch.full_like(bounds, torch.inf)
    shortlist = bounds.topk(min(k + 10, len(gallery)), largest=False, sorted=False).indices
    first = torch.zeros_like(bounds, dtype=torch.bool).scatter_(1, shortlist, True)
    _score(metric, queries, gallery, first & bounds.isfinite(), distances)
    kth = distances.gather(1, shortlist).sort().values[:, k - 1 : k]
    limit = (kth + _SLACK * (4 + kth)).clamp_max(torch.finfo(kth.dtype).max)
    _score(metric, queries, gallery, (bounds <= limit) & ~first, distances)
    return distances


def _score(
    metric: Metric, queries: Embeddings, gallery: Embeddings, wanted: Tensor, out: Tensor
) -> None:
    """Write the wanted pairs' distances into `out`."""
    # Picking pairs out costs more than it saves if a query needs most of the gallery scored.
    dense = wanted.sum(1) > 0.7 * len(gallery)
    if dense.any():
        scored = _global_distances(metric, queries[dense], gallery)
        out[dense] = torch.where(wanted[dense], scored, out[dense])
    for pairs in (wanted & ~dense[:, None]).nonzero().split(_chunk(gallery)):
        rows, columns = pairs.unbind(1)
        out[rows, columns] = metric.distance(queries.take(rows), gallery.take(columns))


def all_distances(metric: Metric, queries: Embeddings, gallery: Embeddings) -> Tensor:
    """The distance of every pair, with any patches matched. (n, m), on the metric's device."""
    distances = _global_distances(metric, queries, gallery)
    if metric.matcher is None or not _matches_patches(metric, queries, gallery):
        return distances
    columns = torch.arange(len(gallery)).expand(len(queries), -1).split(SHORTLIST, dim=1)
    scores = torch.cat([patch_scores(metric, queries, gallery, each) for each in columns], dim=1)
    return metric.matcher.mix(distances, scores.to(distances.device))


@torch.no_grad()
@full_precision()
def _global_distances(metric: Metric, queries: Embeddings, gallery: Embeddings) -> Tensor:
    queries, gallery = queries.to(metric.mixing.device), gallery.to(metric.mixing.device)
    distances = queries.kappa.new_empty(len(queries), len(gallery))
    height = max(1, min(len(queries), 16))
    width = max(1, _chunk(gallery) // height)
    for top in range(0, len(queries), height):
        block = queries.map(itemgetter((slice(top, top + height), None)))
        for left in range(0, len(gallery), width):
            scored = metric.distance(block, gallery.map(itemgetter(slice(left, left + width))))
            distances[top : top + height, left : left + width] = scored
    return distances


def _matches_patches(metric: Metric, queries: Embeddings, gallery: Embeddings) -> bool:
    """Whether to re-rank. If neither side has patches, the global distance is used alone."""
    return bool(metric.matcher and (queries.patches or gallery.patches))


def _chunk(gallery: Embeddings) -> int:
    return _CHUNK * (1 if gallery.levels.is_cpu else 64) // gallery.levels.shape[-1]
