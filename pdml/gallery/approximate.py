"""Approximate search: faiss makes a shortlist, which the model's own distance ranks."""

import logging
import math
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from loky import BrokenProcessPool

from pdml.core.errors import PdmlError
from pdml.core.progress import progress
from pdml.gallery.faiss_worker import Lists, Worker
from pdml.gallery.folder import APPROXIMATE_FILE
from pdml.gallery.store import Store
from pdml.network.embeddings import Embeddings
from pdml.network.metric import Metric
from pdml.retrieval.reranking import SHORTLIST
from pdml.retrieval.search import Neighbours, search

log = logging.getLogger(__name__)

_SPARE = 30  # items on a shortlist beyond those that are asked for or re-ranked
_AIM, _QUERIES = 0.98, 100  # the recall of the top ten that the probes must reach, and on how many
_LEAST_SCANNED = 2000  # items that a search should look at
_BATCH = 8192  # vectors sent to the worker at once


class Shortlists:
    """An index over a gallery's items, whose vectors have the store's numbers `ids`."""

    worker: Worker
    file: Path | None = None
    facts: object = None
    """What the store says of the file, which changes when the index is built again."""

    def __init__(self, metric: Metric, items: Embeddings, ids: np.ndarray) -> None:
        self.metric, self.items = metric, items
        self.order = ids.argsort(kind="stable")
        self.ids = ids[self.order]

    @classmethod
    def read(
        cls,
        store: Store,
        metric: Metric,
        items: Embeddings,
        ids: np.ndarray,
        earlier: "Shortlists | None" = None,
    ) -> "Shortlists":
        """The stored index, with all that has been added or removed since it was written.

        Args:
            earlier: that of the gallery's previous snapshot, whose worker is then shared.
        """
        new = cls(metric, items, ids)
        new.file, new.facts = (store.folder / APPROXIMATE_FILE).absolute(), store.approximate()
        if earlier and earlier.facts == new.facts:
            with suppress(BrokenProcessPool):
                new.worker = earlier.worker
                new.worker.call(Lists.remove, earlier.ids[~np.isin(earlier.ids, new.ids)])
                new._add(new.worker, np.unique(new.ids[~np.isin(new.ids, earlier.ids)]))
                return new
        new._start()
        return new

    @classmethod
    def build(
        cls, metric: Metric, items: Embeddings, ids: np.ndarray
    ) -> tuple["Shortlists", float]:
        """A new index, and its recall on images of the gallery that did not set its probes."""
        new, count = cls(metric, replace(items, patches=None), ids), math.isqrt(len(items))
        log.info("Building the approximate index.")
        drawn = torch.from_numpy(np.random.default_rng(0).permutation(len(items)))
        new.worker = Worker()
        new.worker.call(Lists.train, new._vectors(items.take(drawn[: 40 * count])), count)
        new._add(new.worker, np.unique(ids))
        tuning, measuring = drawn[-_QUERIES:], drawn[-2 * _QUERIES : -_QUERIES]
        exact, probes = new._top_ten(tuning, True), math.ceil(_LEAST_SCANNED / count)
        while True:
            new.worker.call(Lists.set_probes, min(probes, count))
            if probes >= count or _recall(new._top_ten(tuning, False), exact) >= _AIM:
                break
            probes = math.ceil(1.4 * probes)
        rows = measuring if len(measuring) else tuning
        return new, _recall(*(new._top_ten(rows, each) for each in (False, True)))

    def neighbours(self, queries: Embeddings, k: int) -> Neighbours:
        k, parts = min(k, len(self.items)), []
        request = Lists.search, self._vectors(queries), max(k, SHORTLIST) + _SPARE
        try:
            shortlists = self.worker.call(*request)
        except BrokenProcessPool:
            log.warning("The approximate index's process has died, and is started again.")
            self._start()
            shortlists = self.worker.call(*request)
        for number, ids in enumerate(shortlists):
            ends = [np.searchsorted(self.ids, ids, side) for side in ("left", "right")]
            rows = np.sort(np.concatenate([self.order[a:b] for a, b in zip(*ends, strict=True)]))
            if len(rows) < k:
                parts.append(search(self.metric, queries[number], self.items, k))
                continue
            shortlist = torch.from_numpy(rows)
            found = search(self.metric, queries[number], self.items.take(shortlist), k)
            parts.append(Neighbours(found.distances, shortlist[found.indices]))
        return Neighbours.concatenate(parts)

    def _start(self) -> None:
        """Read the file in a new worker, and bring it in line with the items."""
        worker = Worker()
        try:
            worker.call(Lists.read, self.file)
            self._add(worker, worker.call(Lists.keep_only, np.unique(self.ids))[0])
        except (BrokenProcessPool, PdmlError) as error:
            raise PdmlError(f"{error}\nDelete {self.file}, and run `pdml index` again.") from None
        self.worker = worker

    def _add(self, worker: Worker, ids: np.ndarray) -> None:
        for start in progress(range(0, len(ids), _BATCH), "indexing"):
            some = ids[start : start + _BATCH]
            rows = torch.from_numpy(self.order[np.searchsorted(self.ids, some)])
            worker.call(Lists.add, self._vectors(self.items.take(rows)), some)

    def _vectors(self, items: Embeddings) -> np.ndarray:
        return self.metric.search_vectors(items).numpy()

    def _top_ten(self, rows: torch.Tensor, exact: bool) -> torch.Tensor:
        """The distances of the items' ten nearest others."""
        queries = self.items.take(rows)
        found = (
            search(self.metric, queries, self.items, 11) if exact else self.neighbours(queries, 11)
        )
        return found.distances[:, min(1, len(self.items) - 1) :]


def _recall(found: torch.Tensor, exact: torch.Tensor) -> float:
    """The share of found items that are as near as the exact tenth, so that ties count alike."""
    return (found <= exact[:, -1:] + 1e-6).float().mean().item()
