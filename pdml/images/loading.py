"""Batches of pixels, for rows of a manifest."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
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
class Pixels(Dataset[Tensor]):
    """Images, indexed by (row, seed), so that no worker count or rank changes an augmentation."""

    sources: Sequence[Source]
    boxes: Sequence[Box | None]
    preprocessing: Preprocessing
    augmentation: Augmentation | None = None

    @classmethod
    def of(cls, table: pd.DataFrame, preprocessing: Preprocessing) -> "Pixels":
        return cls(table["path"].tolist(), boxes(table), preprocessing)

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, key: tuple[int, int]) -> Tensor:
        row, seed = key
        image = read_image(self.sources[row], self.boxes[row])
        if self.augmentation is not None:
            return self.augmentation(image, self.preprocessing, np.random.default_rng(seed))
        try:
            return self.preprocessing(image)
        except PdmlError as error:
            raise PdmlError(f"{name_of(self.sources[row])}: {error}") from None

    def __getitems__(self, keys: list[tuple[int, int]]) -> list[Tensor]:
        """A batch, read on the cores that would otherwise wait for it."""
        # Threads cannot share an open file, and the same one may be given twice.
        is_open = not all(isinstance(self.sources[row], str | PathLike | bytes) for row, _ in keys)
        with ThreadPoolExecutor(1 if is_open else min(torch.get_num_threads(), READERS)) as pool:
            return list(pool.map(self.__getitem__, keys))


def load_batches(
    pixels: Pixels,
    batches: Sequence[np.ndarray],
    device: torch.device,
    workers: int = 0,
    seeds: Sequence[np.ndarray] | None = None,
) -> Iterator[Tensor]:
    """The pixels of each batch of row numbers, on the device. `seeds` is shaped like `batches`."""
    keys = [
        list(zip(rows.tolist(), numbers.tolist(), strict=True))
        for rows, numbers in zip(batches, batches if seeds is None else seeds, strict=True)
    ]
    loader = DataLoader(
        pixels,
        batch_sampler=keys,
        num_workers=workers,
        pin_memory=device.type == "cuda",
        generator=torch.Generator(),  # or the loader would draw from the caller's
    )
    for batch in loader:
        yield batch.to(device, non_blocking=device.type == "cuda")
