"""A faiss index in a process of its own.

faiss and torch each bring an OpenMP runtime, and on macOS two in one process can crash it. So this
module imports no torch, and only the worker imports faiss.
"""

import os
import signal
import threading
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from loky import ProcessPoolExecutor

from pdml.core.errors import PdmlError
from pdml.core.files import atomic


class Lists:
    """Vectors at 8 bits a number, in lists around k-means centres. A search probes the nearest."""

    def __init__(self) -> None:
        import faiss

        self.faiss: Any = faiss
        self.index: Any = None

    def train(self, sample: np.ndarray, count: int) -> None:
        self.index = self.faiss.index_factory(sample.shape[1], f"IVF{count},SQ8")
        self.index.cp.niter, self.index.cp.min_points_per_centroid = 8, 1
        self.index.train(sample)

    def read(self, path: Path) -> None:
        with path.open("rb") as file:
            self.index = self.faiss.read_index(self.faiss.PyCallbackIOReader(file.read))

    def write(self, path: Path) -> None:
        """Python writes the file, because faiss does not report a full disk when it closes one."""
        with atomic(path) as partial:
            partial.write_bytes(self.faiss.serialize_index(self.index).data)

    def keep_only(self, ids: np.ndarray) -> tuple[np.ndarray, int]:
        """Remove all other vectors. Returns the ids that the index lacks, and how many went."""
        lists, view = self.index.invlists, self.faiss.rev_swig_ptr
        sizes = {number: lists.list_size(number) for number in range(lists.nlist)}
        held = np.concatenate(
            [ids[:0], *(view(lists.get_ids(n), k) for n, k in sizes.items() if k)]
        )
        return ids[~np.isin(ids, held)], self.remove(held[~np.isin(held, ids)])

    def remove(self, ids: np.ndarray) -> int:
        return self.index.remove_ids(ids) if len(ids) else 0

    def add(self, vectors: np.ndarray, ids: np.ndarray) -> None:
        self.index.add_with_ids(vectors, ids)

    def set_probes(self, count: int) -> None:
        self.index.nprobe = count

    def search(self, vectors: np.ndarray, count: int) -> np.ndarray:
        return self.index.search(vectors, count)[1]


class Worker:
    """Calls the methods of one `Lists`. The process ends when this object is dropped."""

    def __init__(self) -> None:
        # loky would take a growing index for a memory leak, and replace the process.
        settings = {"LOKY_MAX_MEMORY_LEAK_SIZE": str(10**18)}
        self.pool = ProcessPoolExecutor(1, initializer=_follow_parent, env=settings)

    def call(self, method: Callable, *arguments: Any) -> Any:
        """Raises loky's `BrokenProcessPool` if the process has died."""
        return self.pool.submit(_call, method.__name__, arguments).result()


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and end when it does, even if it is killed."""

    def watch(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(1)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, args=[os.getppid()], daemon=True).start()


@cache
def _lists() -> Lists:
    return Lists()


def _call(name: str, arguments: tuple) -> Any:
    try:
        return getattr(_lists(), name)(*arguments)
    except (OSError, RuntimeError) as error:
        raise PdmlError(f"faiss could not {name} the approximate index ({error})") from None
