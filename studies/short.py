"""pdml's losses and training steps, on small images that stay on the device.

Each image is decoded once in a process and cropped on the device, so many short runs can share a
GPU. There is no validation and no resuming: the last epoch is the result.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from pdml.core.runtime import Runtime
from pdml.images.manifest import boxes
from pdml.images.reading import Box, read_image
from pdml.images.transforms import Preprocessing
from pdml.images.views import View
from pdml.network.trunk import Trunk
from pdml.project.params import Params
from pdml.retrieval.task import class_numbers
from pdml.training.building import pretrained_network
from pdml.training.initialise import initialise
from pdml.training.inputs import TrainingImages
from pdml.training.objective import Objective
from pdml.training.trainer import Trainer


def train_briefly(
    rows: pd.DataFrame, params: Params, runtime: Runtime, direct_k: bool
) -> tuple[Objective, Trunk]:
    """The trained network with its losses, and the trunk with which to embed other images."""
    torch.manual_seed(params.seed)
    labels = class_numbers(rows["label"])
    objective = Objective(pretrained_network(params), int(labels.max()) + 1, params, runtime)
    trainer = Trainer(objective, params)
    if direct_k:
        store_k_directly(objective.losses[0])
    trunk = _DecodedOnce(objective.cut, runtime, Path(), 0, objective.dtype)
    images = _CroppedOnDevice(rows, trunk, params.augment)
    initialise(objective, images, labels, sample=np.arange(1), model=params.model)
    for epoch in range(1, params.train.epochs + 1):
        trainer.run_epoch(epoch, images, labels)
    return objective.eval(), trunk


def store_k_directly(loss: Any) -> None:
    """Use the authors' parametrisation: the optimiser steps K itself, which stays at least 0.1."""
    k = loss.log_kappa
    k.data.exp_()

    def log_concentrations() -> Tensor:
        k.data.clamp_(min=0.1)
        return k.log()

    loss.log_concentrations = log_concentrations


class _DecodedOnce(Trunk):
    def in_order(
        self, rows: pd.DataFrame, name: str, view: View = "plain"
    ) -> Iterator[tuple[np.ndarray, Tensor]]:
        images = _on_device(rows, self)
        for batch in torch.arange(len(rows)).split(256):
            yield batch.numpy(), self.run(images[batch] / 255).float()


class _CroppedOnDevice(TrainingImages):
    def batches(
        self, batches: Sequence[np.ndarray], seeds: Sequence[np.ndarray], epoch: int
    ) -> Iterator[Tensor]:
        """Random crops and flips, distributed as `Augmentation`'s are for a whole image."""
        images, numbers = _on_device(self.rows, self.trunk), np.stack(batches)
        rng = np.random.default_rng(seeds[0])
        area = rng.uniform(self.augment.crop_scale, 1, numbers.shape)
        stretch = (4 / 3) ** rng.uniform(-1, 1, numbers.shape)
        sides = np.sqrt(np.stack([area * stretch, area / stretch], axis=-1)).clip(max=1)
        centres = rng.uniform(-1, 1, sides.shape) * (1 - sides)
        sides[..., 0] *= rng.choice([1, -1 if self.augment.flip else 1], numbers.shape)
        maps = np.concatenate([sides[..., None] * np.eye(2), centres[..., None]], axis=-1)
        on_device = (torch.tensor(x, device=images.device) for x in (numbers, np.float32(maps)))
        for batch, affine in zip(*on_device, strict=True):
            whole = images[batch] / 255
            grid = affine_grid(affine, list(whole.shape), align_corners=False)
            crops = grid_sample(whole, grid, padding_mode="border", align_corners=False)
            yield self.trunk.run(crops).float()


def _on_device(rows: pd.DataFrame, trunk: Trunk) -> Tensor:
    """The images as bytes, (n, 3, S, S)."""
    sources = tuple(zip(rows["path"], boxes(rows), strict=True))
    return _stacked(sources, trunk.cut.backbone.preprocessing, trunk.runtime.device)


@cache
def _stacked(
    sources: tuple[tuple[str, Box | None], ...], seen: Preprocessing, device: torch.device
) -> Tensor:
    images = np.stack([_decoded(path, box, seen) for path, box in sources])
    return torch.from_numpy(images).to(device).permute(0, 3, 1, 2)


@cache
def _decoded(path: str, box: Box | None, seen: Preprocessing) -> np.ndarray:
    return seen(read_image(path, box, seen.decode_side()))
