"""A faiss index in a process of its own, which answers pickled calls on its standard streams.

faiss and torch each bring an OpenMP runtime, and on macOS two in one process can crash it. So this
file is run by its path, and imports neither torch nor pdml.
"""

import pickle
import sys
from contextlib import suppress
from typing import Any

import faiss
import numpy as np


class Lists:
    """Vectors at 8 bits a number, in lists around k-means centres. A search probes the nearest."""

    index: Any

    def train(self, sample: np.ndarray, count: int) -> None:
        self.index = faiss.index_factory(sample.shape[1], f"IVF{count},SQ8")
        self.index.cp.niter, self.index.cp.min_points_per_centroid = 8, 1
        self.index.train(sample)

    def read(self, path: str) -> None:
        self.index = faiss.read_index(path)

    def write(self, path: str) -> None:
        faiss.write_index(self.index, path)

    def keep_only(self, ids: np.ndarray) -> np.ndarray:
        """Remove all other vectors, and give the ids that the index lacks."""
        lists = self.index.invlists
        sizes = {number: lists.list_size(number) for number in range(lists.nlist)}
        parts = [faiss.rev_swig_ptr(lists.get_ids(n), size) for n, size in sizes.items() if size]
        held = np.concatenate([ids[:0], *parts])
        self.index.remove_ids(held[~np.isin(held, ids)])
        return ids[~np.isin(ids, held)]

    def add(self, vectors: np.ndarray, ids: np.ndarray) -> None:
        self.index.add_with_ids(vectors, ids)

    def set_probes(self, count: int) -> None:
        self.index.nprobe = count

    def search(self, vectors: np.ndarray, count: int) -> np.ndarray:
        return self.index.search(vectors, count)[1]


if __name__ == "__main__":
    lists = Lists()
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError):  # the caller has ended
        while True:
            name, arguments = pickle.load(sys.stdin.buffer)
            try:
                result = getattr(lists, name)(*arguments)
            except RuntimeError as error:
                result = error
            pickle.dump(result, sys.stdout.buffer)
            sys.stdout.flush()
