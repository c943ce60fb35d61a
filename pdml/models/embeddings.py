"""What the network makes of images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save
from torch import Tensor
from torch.nn.functional import normalize

from pdml.core.files import atomic


@dataclass(frozen=True, eq=False)
class Embeddings:
    """n embedded images. Index it as you would a tensor's first dimension."""

    levels: Tensor
    """Each level's embedding at unit length, lowest first, (n, L, M)."""
    spreads: Tensor
    """The spread s of each node's CAM, for all levels but the lowest, (n, L − 1, M)."""
    kappa: Tensor
    """The concentration κ, which is low for an ambiguous image, (n,)."""

    @classmethod
    def from_raw(cls, raw: Tensor, spreads: Tensor) -> "Embeddings":
        """From unnormalised embeddings (n, L, M)."""
        return cls(normalize(raw, dim=-1), spreads, raw[:, -1].norm(dim=-1))

    @classmethod
    def from_vectors(cls, vectors: Tensor) -> "Embeddings":
        """One level that holds the vectors (n, M) as they are."""
        return cls(vectors[:, None], vectors[:, None][:, :0], vectors.norm(dim=1))

    @classmethod
    def concatenate(cls, parts: Sequence["Embeddings"]) -> "Embeddings":
        return cls(*map(torch.cat, zip(*(part.tensors().values() for part in parts), strict=True)))

    @classmethod
    def load(cls, path: Path) -> "Embeddings":
        return cls(**load_file(path))

    def save(self, path: Path) -> None:
        with atomic(path) as partial:
            partial.write_bytes(save({name: t.clone() for name, t in self.tensors().items()}))

    @property
    def vectors(self) -> Tensor:
        """The top level at unit length, (n, M)."""
        return self.levels[..., -1, :]

    @cached_property
    def squares(self) -> Tensor:
        """ê², kept so that each search of a gallery does not square it again."""
        return self.levels.square()

    @cached_property
    def spread_range(self) -> tuple[Tensor, Tensor]:
        """Each node's least and greatest spread, (L − 1, M) each."""
        return self.spreads.amin(0), self.spreads.amax(0)

    def tensors(self) -> dict[str, Tensor]:
        return {"levels": self.levels, "spreads": self.spreads, "kappa": self.kappa}

    def map(self, function: Callable[[Tensor], Tensor]) -> "Embeddings":
        return Embeddings(*map(function, self.tensors().values()))

    def to(self, device: torch.device | str) -> "Embeddings":
        """These embeddings on a device. The copy is kept, so that a gallery is moved only once."""
        device = torch.device(device)
        if device != self.kappa.device and device not in self._copies:
            self._copies[device] = self.map(lambda tensor: tensor.to(device))
        return self._copies.get(device, self)

    @cached_property
    def _copies(self) -> dict[torch.device, "Embeddings"]:
        return {}

    def take(self, rows: Tensor) -> "Embeddings":
        """`self[rows]`, several times faster for many rows."""
        return self.map(lambda tensor: tensor.index_select(0, rows))

    def __getitem__(self, index: Any) -> "Embeddings":
        """Select images. A single number gives a set of one."""
        chosen = self.map(lambda tensor: tensor[index])
        return chosen if chosen.kappa.ndim else chosen[None]

    def __len__(self) -> int:
        return len(self.kappa)
