"""Batches of pixels, for rows of a manifest."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import repeat, starmap
from os import PathLike

import numpy as np
import pandas as pd
import torch
from loky import BrokenProcessPool, get_reusable_executor
from PIL.Image import Image
from torch import Tensor

from pdml.core.errors import PdmlError
from pdml.images.manifest import boxes
from pdml.images.reading import READERS, Box, Source, name_of, read_image
from pdml.images.transforms import Augmentation, Preprocessing

_IDLE_SECONDS = 120  # after which a loader process ends


@dataclass(frozen=True)
class Pixels:
    """Images to read. Each is augmented from its own seed, whichever process reads it."""

    sources: Sequence[Source]
    boxes: Sequence[Box | None]
    preprocessing: Preprocessing
    augmentation: Augmentation | None = None

    @classmethod
    def of(cls, table: pd.DataFrame, preprocessing: Preprocessing) -> "Pixels":
        return cls(table["path"].tolist(), boxes(table), preprocessing)

    def __len__(self) -> int:
        return len(self.sources)

    def take(self, rows: Sequence[int] | np.ndarray) -> "Pixels":
        sources, boxes = [self.sources[row] for row in rows], [self.boxes[row] for row in rows]
        return replace(self, sources=sources, boxes=boxes)

    def image(self, row: int, min_side: int = 0) -> Image:
        """One image, decoded at the size that the network needs, and at least at `min_side`."""
        side = self.preprocessing.decode_side(min_side)
        image = read_image(self.sources[row], self.boxes[row], side)
        self.preprocessing.require_fit(*image.size, f"{name_of(self.sources[row])}: ")
        return image

    def read(self, seeds: Iterable[int] | None = None) -> np.ndarray:
        """All the images as bytes (n, S, S, 3)."""
        seeds = repeat(0) if seeds is None else seeds
        with self._threads() as pool:
            return np.stack(list(pool.map(self._square, range(len(self)), seeds)))

    def read_each(self, views: Sequence[Preprocessing]) -> list[list[np.ndarray] | PdmlError]:
        """Decode each image once, and return its pixels in each view, or else its error."""

        def attempt(row: int) -> list[np.ndarray] | PdmlError:
            try:
                image = self.image(row, max(view.size for view in views))
            except PdmlError as error:
                return error
            return [view(image) for view in views]

        with self._threads() as pool:
            return list(pool.map(attempt, range(len(self))))

    def _threads(self) -> ThreadPoolExecutor:
        """A pool for decoding. Open files get one thread, because a file may be listed twice."""
        has_open_files = not all(
            isinstance(source, str | PathLike | bytes) for source in self.sources
        )
        return ThreadPoolExecutor(1 if has_open_files else min(torch.get_num_threads(), READERS))

    def _square(self, row: int, seed: int) -> np.ndarray:
        if self.augmentation is None:
            return self.preprocessing(self.image(row))
        image, rng = read_image(self.sources[row], self.boxes[row]), np.random.default_rng(seed)
        return self.augmentation(image, self.preprocessing, rng)


def as_floats(images: np.ndarray, device: torch.device | str = "cpu") -> Tensor:
    """Convert bytes (n, S, S, 3) to the network's input: (n, 3, S, S) in [0, 1] on the device."""
    sent, is_cuda = torch.from_numpy(images), torch.device(device).type == "cuda"
    sent = (sent.pin_memory() if is_cuda else sent).to(device, non_blocking=is_cuda)
    return sent.permute(0, 3, 1, 2).contiguous() / 255


def load_batches(
    pixels: Pixels,
    batches: Sequence[np.ndarray],
    device: torch.device,
    workers: int = 0,
    seeds: Sequence[np.ndarray] | None = None,
) -> Iterator[Tensor]:
    """The pixels of each batch of row numbers, on the device. `seeds` is shaped like `batches`."""
    jobs = zip(map(pixels.take, batches), batches if seeds is None else seeds, strict=True)
    for images in _read_ahead(jobs, workers) if workers else starmap(Pixels.read, jobs):
        yield as_floats(images, device)


def _read_ahead(jobs: Iterable[tuple[Pixels, np.ndarray]], workers: int) -> Iterator[np.ndarray]:
    """Read the batches ahead of time, in loader processes that are reused across epochs.

    They send arrays through a pipe, and not through shared memory, of which a container has 64 MB.
    """
    pool = get_reusable_executor(workers, timeout=_IDLE_SECONDS, env={"OMP_NUM_THREADS": "1"})
    pending: deque[Future] = deque()
    try:
        for job in jobs:
            pending.append(pool.submit(Pixels.read, *job))
            if len(pending) > 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except BrokenProcessPool:
        raise PdmlError(
            "an image loader died, probably for lack of memory: lower hardware.workers"
        ) from None
