"""Approximate search: faiss makes a shortlist, which the model's own distance ranks."""

import logging
import math
import pickle
import subprocess
import sys
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np
import torch

from pdml.core.errors import PdmlError
from pdml.core.files import atomic
from pdml.core.progress import progress
from pdml.network.embeddings import Embeddings
from pdml.network.metric import Metric
from pdml.retrieval.search import Neighbours, all_distances, search

log = logging.getLogger(__name__)

FILE = "approximate.faiss"
_SPARE = 30  # items on a shortlist beyond those asked for
_AIM, _QUERIES = 0.98, 100  # the recall of the top ten that the probes must reach, and on how many
_LEAST_SCANNED = 2000  # items that a search should look at


class Shortlists:
    """An index over a gallery's items, whose vectors have the store's numbers `ids`."""

    def __init__(self, metric: Metric, items: Embeddings, ids: np.ndarray) -> None:
        self.metric, self.items, self.worker = metric, items, _Worker()
        self.order = ids.argsort(kind="stable")
        self.ids = ids[self.order]

    @classmethod
    def read(cls, folder: Path, metric: Metric, items: Embeddings, ids: np.ndarray) -> "Shortlists":
        """The stored index, with all that has been added or removed since it was written."""
        shortlists = cls(metric, items, ids)
        try:
            shortlists.worker.call("read", str(folder / FILE))
        except PdmlError as error:
            raise PdmlError(
                f"{error}\nDelete {folder / FILE}, and run `pdml index` again."
            ) from None
        shortlists._catch_up()
        return shortlists

    @classmethod
    def build(
        cls, metric: Metric, items: Embeddings, ids: np.ndarray
    ) -> tuple["Shortlists", float]:
        """A new index, and its recall on images of the gallery that did not set its probes."""
        shortlists, count = cls(metric, items, ids), math.isqrt(len(items))
        log.info("Building the approximate index.")
        drawn = torch.from_numpy(np.random.default_rng(0).permutation(len(items)))
        shortlists.worker.call("train", shortlists._vectors(items.take(drawn[: 40 * count])), count)
        shortlists._catch_up()
        tuning, measuring = drawn[-_QUERIES:], drawn[-2 * _QUERIES : -_QUERIES]
        exact, probes = shortlists._top_ten(tuning, True), math.ceil(_LEAST_SCANNED / count)
        while True:
            shortlists.worker.call("set_probes", min(probes, count))
            if probes >= count or _recall(shortlists._top_ten(tuning, False), exact) >= _AIM:
                break
            probes = math.ceil(1.4 * probes)
        rows = measuring if len(measuring) else tuning
        return shortlists, _recall(*(shortlists._top_ten(rows, each) for each in (False, True)))

    def write(self, folder: Path) -> None:
        with atomic(folder / FILE) as partial:
            self.worker.call("write", str(partial))

    def neighbours(self, queries: Embeddings, k: int) -> Neighbours:
        k, parts = min(k, len(self.items)), []
        for number, ids in enumerate(
            self.worker.call("search", self._vectors(queries), k + _SPARE)
        ):
            ends = [np.searchsorted(self.ids, ids, side) for side in ("left", "right")]
            rows = np.sort(np.concatenate([self.order[a:b] for a, b in zip(*ends, strict=True)]))
            if len(rows) < k:
                parts.append(search(self.metric, queries[number], self.items, k))
                continue
            shortlist = torch.from_numpy(rows)
            distances = all_distances(self.metric, queries[number], self.items.take(shortlist))
            nearest = distances.cpu().topk(k, largest=False)
            parts.append(Neighbours(nearest.values, shortlist[nearest.indices]))
        return Neighbours.concatenate(parts)

    def _catch_up(self) -> None:
        missing = self.worker.call("keep_only", np.unique(self.ids))
        for start in progress(range(0, len(missing), 8192), "indexing"):
            ids = missing[start : start + 8192]
            rows = torch.from_numpy(self.order[np.searchsorted(self.ids, ids)])
            self.worker.call("add", self._vectors(self.items.take(rows)), ids)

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


class _Worker:
    def __init__(self) -> None:
        command = [sys.executable, "-P", str(Path(__file__).with_name("faiss_worker.py"))]
        self.process: Any = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        self.lock = threading.Lock()
        weakref.finalize(self, _stop, self.process)

    def call(self, name: str, *arguments: Any) -> Any:
        with self.lock:
            try:
                pickle.dump((name, arguments), self.process.stdin)
                self.process.stdin.flush()
                result = pickle.load(self.process.stdout)
            except (BrokenPipeError, EOFError):
                raise PdmlError(
                    "the approximate index has stopped: load the gallery again"
                ) from None
            except BaseException:  # or the next call would get this one's result
                self.process.kill()
                raise
        if isinstance(result, Exception):
            raise PdmlError(f"faiss could not {name} the approximate index ({result})")
        return result


def _stop(process: subprocess.Popen) -> None:
    process.kill()
    process.communicate()
