"""Batches of pixels, for rows of a manifest."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from itertools import repeat
from os import PathLike

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from pdml.core.errors import PdmlError
from pdml.images.manifest import boxes
from pdml.images.reading import READERS, Box, Source, name_of, read_image
from pdml.images.transforms import Augmentation, Preprocessing


@dataclass(frozen=True)
class Pixels:
    """Images, each with a seed of its own, so that no worker or rank changes an augmentation."""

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

    def read(self, seeds: Iterable[int] | None = None) -> np.ndarray:
        """All the images as bytes (n, S, S, 3), read on the cores that would wait for them."""
        # Threads cannot share an open file, and the same one may be given twice.
        is_open = not all(isinstance(source, str | PathLike | bytes) for source in self.sources)
        seeds = repeat(0) if seeds is None else seeds
        with ThreadPoolExecutor(1 if is_open else min(torch.get_num_threads(), READERS)) as pool:
            return np.stack(list(pool.map(self._square, self.sources, self.boxes, seeds)))

    def _square(self, source: Source, box: Box | None, seed: int) -> np.ndarray:
        if self.augmentation is not None:
            rng = np.random.default_rng(seed)
            return self.augmentation(read_image(source, box), self.preprocessing, rng)
        image = read_image(source, box, self.preprocessing.enough)
        try:
            return self.preprocessing(image)
        except PdmlError as error:
            raise PdmlError(f"{name_of(source)}: {error}") from None


def as_floats(images: np.ndarray, device: torch.device | str = "cpu") -> Tensor:
    """What `Pixels.read` gives, as a network takes it: (n, 3, S, S) in [0, 1] on the device."""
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
    loader = _IDLE.pop(workers, None) or _Loader(workers)
    loader.jobs[:] = zip(
        map(pixels.take, batches), batches if seeds is None else seeds, strict=True
    )
    for images in loader.batches:
        yield as_floats(images, device)
    loader.jobs.clear()
    _IDLE[workers] = loader


class _Loader:
    """Processes that read any images, and so can serve one epoch after another.

    They send arrays, which go through a pipe. Tensors would go through shared memory, of which a
    container has 64 MB.
    """

    def __init__(self, workers: int) -> None:
        self.jobs: list[tuple[Pixels, np.ndarray]] = []
        self.batches = DataLoader(
            _Reader(),
            batch_size=None,
            sampler=self.jobs,
            num_workers=workers,
            persistent_workers=workers > 0,
            collate_fn=np.asarray,
            generator=torch.Generator(),  # or the loader would draw from the caller's
        )


class _Reader(Dataset[np.ndarray]):
    def __getitem__(self, job: tuple[Pixels, np.ndarray]) -> np.ndarray:
        return job[0].read(job[1])


_IDLE: dict[int, _Loader] = {}
"""Loaders that are not in use, by their number of processes."""
