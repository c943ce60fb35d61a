"""Tensors on disk, one per file, so that runs can share a folder and survive a crash."""

import os
import shutil
import time
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from pdml.core.files import atomic

_HEADER = 128  # bytes of an .npy file
_IN_USE = 24 * 3600  # seconds after its last use in which a folder is never deleted


class TensorCache:
    """The folder `name` under `root`. All the folders there together stay within `limit` bytes.

    Args:
        writers: how many processes fill the folder at once.
    """

    def __init__(self, root: Path, name: str, limit: float, writers: int = 1) -> None:
        self.folder, self.writers = root / name, writers
        self.folder.mkdir(parents=True, exist_ok=True)
        os.utime(self.folder)
        folders = sorted(filter(Path.is_dir, root.iterdir()), key=lambda path: path.stat().st_mtime)
        sizes = {folder: _size(folder) for folder in folders}
        self.room = min(limit - sum(sizes.values()), shutil.disk_usage(root).free / 2)
        """The bytes that may still be written. The cache takes at most half of the free disk."""
        idle = [folder for folder in folders if time.time() - folder.stat().st_mtime > _IN_USE]
        self.idle = [(folder, sizes[folder]) for folder in idle]
        """The folders that may be deleted, with their sizes, least recently used first."""

    def read(self, key: str) -> Tensor | None:
        """The tensor, or None if its file is missing or was cut short."""
        try:
            return torch.tensor(np.load(self.folder / f"{key}.npy", mmap_mode="r"))
        except (EOFError, FileNotFoundError, ValueError):
            return None

    def write(self, key: str, tensor: Tensor) -> None:
        """Store the tensor if there is room, or if deleting idle folders makes room."""
        size = (tensor.nbytes + _HEADER) * self.writers
        while self.room < size and self.idle:
            folder, freed = self.idle.pop(0)
            shutil.rmtree(folder, ignore_errors=True)
            self.room += freed
        if self.room >= size:
            with atomic(self.folder / f"{key}.npy") as partial:
                np.save(partial, tensor.contiguous().cpu().numpy())
            self.room -= size


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.glob("*.npy"))
