"""Running a backbone's frozen trunk once for each view of an image, and then reading its output."""

import copy
import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import timm
import torch
from torch import Tensor

from pdml.core.errors import PdmlError
from pdml.core.files import digest, package_digest
from pdml.core.runtime import Runtime, autocast, full_precision
from pdml.images.loading import Pixels, as_floats, load_batches
from pdml.images.manifest import boxes
from pdml.images.views import View, view_of
from pdml.network.cache import TensorCache
from pdml.network.cut import AtTheEnd, Cut
from pdml.network.precision import fast_backbone

T = TypeVar("T")


class Trunk:
    """Computes the trunk's output for rows of a manifest, as the input of `cut.top`.

    The output is always rounded to float16, so training gives the same model without the cache.

    Args:
        cache: the folder that outlives a run. All trunks share its `trunk/`.
        cache_gb: the size limit of that folder. With 0 the trunk runs every time. None is
            20, but 0 on CUDA unless the trunk is the whole backbone.
        dtype: the precision in which the backbone computes.
    """

    def __init__(
        self,
        cut: Cut,
        runtime: Runtime,
        cache: Path,
        cache_gb: float | None,
        dtype: torch.dtype = torch.float32,
    ) -> None:
        self.cut, self.runtime, self.dtype = cut, runtime, dtype
        self.is_empty = not cut.trunk_state()
        if cache_gb is None:
            cache_gb = 0 if runtime.device.type == "cuda" and not isinstance(cut, AtTheEnd) else 20
        self.cache = None
        if cache_gb and not self.is_empty:
            name = _fingerprint(cut, dtype)
            self.cache = TensorCache(cache / "trunk", name, cache_gb * 1e9, runtime.processes)

    def outputs(
        self, rows: pd.DataFrame, batches: Sequence[np.ndarray], views: Sequence[View]
    ) -> Iterator[Tensor]:
        """The output for each batch of row numbers, in float32. `views` has one for each row."""
        pixels, device = Pixels.of(rows, self.cut.backbone.preprocessing), self.runtime.device
        keys = list(map(digest, rows["sha256"], boxes(rows), views))

        def run(numbers: Iterable[int], images: Iterable[Tensor]) -> Tensor:
            pairs = zip(numbers, images, strict=True)
            seen = [view_of(image, views[row], seed=int(keys[row], 16)) for row, image in pairs]
            return self.run(torch.stack(seen))

        if self.cache is None:
            loaded = load_batches(pixels, batches, device, self.runtime.workers)
            yield from (run(*batch).float() for batch in zip(batches, loaded, strict=True))
            return
        for batch in batches:
            found: dict[int, Any] = {row: self.cache.read(keys[row]) for row in batch}
            if missing := [row for row in found if found[row] is None]:
                images = as_floats(pixels.take(missing).read(), device)
                for row, output in zip(missing, run(missing, images).cpu(), strict=True):
                    self.cache.write(keys[row], output)
                    found[row] = output
            yield torch.stack([found[row] for row in batch]).to(device).float()

    def in_order(
        self, rows: pd.DataFrame, name: str, view: View = "plain"
    ) -> Iterator[tuple[np.ndarray, Tensor]]:
        """This process's share of the rows: each batch's row numbers, and the trunk's output."""
        batches = self.runtime.own_batches(len(rows))
        outputs = zip(batches, self.outputs(rows, batches, [view] * len(rows)), strict=True)
        self.cut.backbone.eval()
        for batch, hidden in self.runtime.progress(outputs, name, len(batches)):
            if not hidden.isfinite().all():
                raise PdmlError(
                    "the backbone's frozen stages give values that 16 bits cannot hold: check "
                    "model.weights, or change train.frozen_stages"
                )
            yield batch, hidden

    @torch.no_grad()
    def map(
        self, read: Callable[[list[Tensor]], T], rows: pd.DataFrame, name: str, view: View = "plain"
    ) -> list[T]:
        """Apply `read` to each batch's feature maps, and gather the results of all processes."""
        with full_precision():
            outputs, cut = self.in_order(rows, name, view), self._fast_cut()
            results = [read(cut.features(hidden, self.dtype)) for _, hidden in outputs]
        return self.runtime.collect(results)

    @torch.no_grad()
    def run(self, images: Tensor) -> Tensor:
        """The output for pixels on the device, in float16. An empty trunk returns them."""
        with full_precision(), autocast(images.device, self.dtype):
            return images if self.is_empty else self._frozen.trunk(images).half()

    def _fast_cut(self) -> Cut:
        """The cut of a faster copy of the backbone, with the weights as they are now."""
        cut = copy.copy(self.cut)
        cut.backbone = fast_backbone(self.cut.backbone, self.dtype)
        return cut

    @cached_property
    def _frozen(self) -> Cut:
        """One copy serves all of the trunk's passes, since its weights never change."""
        return self._fast_cut()


def _fingerprint(cut: Cut, dtype: torch.dtype) -> str:
    """A hash of all that decides a trunk's output: its weights, the preprocessing and the code."""
    hasher = hashlib.sha256()
    for tensor in cut.trunk_state():
        hasher.update(tensor.detach().cpu().numpy().tobytes())
    for module in ("backbone.py", "cut.py", "precision.py"):
        hasher.update(Path(__file__).with_name(module).read_bytes())
    architecture, preprocessing = cut.backbone.architecture, cut.backbone.preprocessing
    hub = architecture.hub and asdict(architecture.hub)
    described = architecture.backbone, hub, cut.describe(), asdict(preprocessing), timm.__version__
    return digest(hasher.hexdigest(), package_digest("images"), str(dtype), *described)
