"""The network's output for a set of images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor
from torch.nn.functional import normalize

from pdml.core.errors import PdmlError
from pdml.core.files import atomic


@dataclass(frozen=True, eq=False)
class Patches:
    """Each image's packed patch descriptors, which may stay on disk until they are needed."""

    keys: Tensor
    """The number under which each image's are stored, (n,)."""
    fetch: Callable[[Tensor], Tensor]
    """From keys (k,) on the CPU to bytes (k, B)."""

    @classmethod
    def of(cls, packed: Tensor) -> "Patches":
        """From bytes (n, B) in memory."""
        return cls(torch.arange(len(packed)), packed.__getitem__)

    def read(self) -> Tensor:
        return self.fetch(self.keys.cpu())


@dataclass(frozen=True, eq=False)
class Embeddings:
    """n embedded images. Index it as you would a tensor's first dimension."""

    levels: Tensor
    """Each level's embedding at unit length, lowest first, (n, L, M)."""
    spreads: Tensor
    """The spread s of each node's CAM, for all levels but the lowest, (n, L − 1, M)."""
    kappa: Tensor
    """The concentration κ, which is low for an ambiguous image, (n,)."""
    patches: Patches | None = field(default=None, kw_only=True)
    """The descriptors for re-ranking, if the model has a patch head."""
    maker: str | None = field(default=None, kw_only=True)
    """The identity of the loaded model that made them."""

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
        fields = zip(*(part.tensors().values() for part in parts), strict=True)
        packed = [part.patches.read() for part in parts if part.patches]
        patches = Patches.of(torch.cat(packed)) if len(packed) == len(parts) else None
        return Embeddings(*map(torch.cat, fields), patches=patches, maker=common_maker(parts))

    @classmethod
    def from_floats(cls, floats: np.ndarray, shape: tuple[int, int]) -> "Embeddings":
        """The inverse of `floats`, for L levels of size M. It shares the array's memory."""
        (levels, size), whole = shape, torch.from_numpy(floats).float()
        nodes = whole[:, :-1].unflatten(1, (2 * levels - 1, size))
        return cls(nodes[:, :levels], nodes[:, levels:], whole[:, -1].contiguous())

    def floats(self) -> np.ndarray:
        """A row for each image: its levels, its spreads and its κ."""
        return np.hstack([self.levels.flatten(1), self.spreads.flatten(1), self.kappa[:, None]])

    @classmethod
    def load(cls, path: Path) -> "Embeddings":
        tensors = load_file(path)
        patches = Patches.of(tensors["patches"]) if "patches" in tensors else None
        return cls(tensors["levels"], tensors["spreads"], tensors["kappa"], patches=patches)

    def save(self, path: Path) -> None:
        tensors = {name: tensor.clone() for name, tensor in self.tensors().items()}
        tensors |= {"patches": self.patches.read()} if self.patches else {}
        with atomic(path) as partial:
            partial.write_bytes(save(tensors))

    @property
    def vectors(self) -> Tensor:
        """The top level at unit length, (n, M)."""
        return self.levels[..., -1, :]

    @cached_property
    def spread_range(self) -> tuple[Tensor, Tensor]:
        """Each node's minimum and maximum spread, (L − 1, M) each."""
        return self.spreads.amin(0), self.spreads.amax(0)

    def tensors(self) -> dict[str, Tensor]:
        return {"levels": self.levels, "spreads": self.spreads, "kappa": self.kappa}

    def map(self, function: Callable[[Tensor], Tensor]) -> "Embeddings":
        patches = self.patches and Patches(function(self.patches.keys), self.patches.fetch)
        fields = map(function, self.tensors().values())
        return Embeddings(*fields, patches=patches, maker=self.maker)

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
        return chosen if chosen.kappa.ndim else chosen.map(lambda tensor: tensor[None])

    def __len__(self) -> int:
        return len(self.kappa)


class HoldsEmbeddings:
    """An object, such as a gallery, that is accepted in place of its embeddings."""

    embeddings: Embeddings

    @property
    def vectors(self) -> Tensor:
        return self.embeddings.vectors

    @property
    def kappa(self) -> Tensor:
        return self.embeddings.kappa

    def __len__(self) -> int:
        return len(self.embeddings)


def unwrapped(value: Any) -> Any:
    """The embeddings that a value holds, or else the value itself."""
    return value.embeddings if isinstance(value, HoldsEmbeddings) else value


def common_maker(sets: Sequence[object]) -> str | None:
    """The model that made all of the embeddings among `sets`. Two models are an error."""
    makers = {each.maker for each in sets if isinstance(each, Embeddings)} - {None}
    if len(makers) > 1:
        raise PdmlError("these embeddings were made by different models, and cannot be compared")
    return next(iter(makers), None)
