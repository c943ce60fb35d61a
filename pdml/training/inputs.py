"""The augmented training images, passed through the backbone's frozen trunk."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from torch import Tensor

from pdml.images.loading import Pixels, load_batches
from pdml.images.transforms import Augmentation
from pdml.images.views import View
from pdml.network.trunk import Trunk
from pdml.training.recipe import Augment


@dataclass(frozen=True)
class TrainingImages:
    rows: pd.DataFrame
    trunk: Trunk
    augment: Augment

    def batches(
        self,
        batches: Sequence[np.ndarray],
        seeds: Sequence[np.ndarray],
        epoch: int,
    ) -> Iterator[Tensor]:
        """The trunk's output for each batch of row numbers. `seeds` is shaped like `batches`.

        Without crops an image has two views, which alternate by epoch and can be cached. A random
        crop never repeats, so the trunk is run on each one.
        """
        augment, cut, runtime = self.augment, self.trunk.cut, self.trunk.runtime
        if augment.crop_scale == 1:
            views: list[View] = ["plain", "mirrored" if augment.flip else "plain"]
            turns = [views[(row + epoch) % 2] for row in range(len(self.rows))]
            yield from self.trunk.outputs(self.rows, batches, turns)
            return
        plain = Pixels.of(self.rows, cut.backbone.preprocessing)
        cropped = replace(plain, augmentation=Augmentation(augment.crop_scale, augment.flip))
        for images in load_batches(cropped, batches, runtime.device, runtime.workers, seeds):
            yield self.trunk.run(images).float()
