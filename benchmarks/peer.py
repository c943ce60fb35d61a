"""`photos` against timm with pytorch-metric-learning's ProxyAnchor, on the same images.

The peer trains the same backbone whole, at the same size, precision and batch, with the same flips
and schedule. Its images are decoded beforehand, off its clock. Both score in training's precision.
"""

import math
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd
import timm
import torch
from pytorch_metric_learning.losses import ProxyAnchorLoss
from torch import Tensor, nn

from benchmarks.measure import preset_params
from pdml.core.runtime import Runtime, autocast
from pdml.evaluation.metrics import for_cosine
from pdml.images.loading import Pixels, as_floats
from pdml.images.manifest import rows_of
from pdml.models.cut import cut_backbone
from pdml.models.inference import embed_rows
from pdml.models.metric import Metric
from pdml.models.pretrained import preprocessing_for
from pdml.models.trunk import Trunk
from pdml.params import Params
from pdml.retrieval.scores import Task, class_numbers, mean_scores, query_scores
from pdml.sources.custom import list_custom
from pdml.splitting.split import make_manifest
from pdml.training.fit import fit
from pdml.training.sampler import epoch_batches
from pdml.training.trainer import Trainer

RATES = (3e-6, 1e-5, 3e-5)
PROXY_RATE = 1e-2


def peer(data: Path) -> str:
    """Our whole training from an empty cache, then the peer's for twice that CPU time.

    The peer's rate is the best of `RATES` by validation MAP@R after a quarter of that time, which
    is not charged to it.
    """
    params = preset_params("photos", {})
    with tempfile.TemporaryDirectory() as name, _epoch_clock() as epochs:
        folder, listing = Path(name), list_custom(data, Path(name))
        manifest = make_manifest(listing, seed=0, test_share=0.2, validation_share=0.125)[0]
        start = time.process_time()
        network, _ = fit(manifest, params, Runtime(), folder, folder / "progress")
        own_time = time.process_time() - start
        test, dtype = rows_of(manifest, "test"), Runtime().dtype(params.train.precision)
        trunk = Trunk(cut_backbone(network.backbone), Runtime(), folder, 0, dtype)
        items = embed_rows(network, trunk, test)
    own = mean_scores(query_scores(network.graph.metric(), items, Task.of(test)))
    print(f"ours: {own} in {own_time:.0f} CPU-s; now the peer", file=sys.stderr, flush=True)

    rival, validation = _Peer(params, rows_of(manifest, "train")), rows_of(manifest, "validation")
    tuning = {rate: rival.train(rate, own_time / 2).scores(validation)["map@r"] for rate in RATES}
    rate = max(tuning, key=tuning.__getitem__)
    other = rival.train(rate, 2 * own_time).scores(test)
    own_epoch, other_epoch = epochs[-1] * len(rival.labels), 2 * own_time / rival.epochs
    return (
        f"Recall@1 {own['recall@1']:.1%} and MAP@R {own['map@r']:.1%} in {own_time:.0f} CPU-s, "
        f"against {other['recall@1']:.1%} and {other['map@r']:.1%} in twice that "
        f"({rival.epochs:.1f} epochs at {rate:g}; validation MAP@R by rate {tuning}); "
        f"an epoch takes {own_epoch:.0f} against "
        f"{other_epoch:.0f} CPU-s, {own_epoch / other_epoch:.2f} times"
    )


@contextmanager
def _epoch_clock() -> Iterator[list[float]]:
    """Collects the CPU-seconds that each of our epochs takes for an image that it draws."""
    costs, run_epoch = [], Trainer.run_epoch

    def timed(trainer: Trainer, epoch: int, images: object, labels: Tensor) -> float:
        start = time.process_time()
        loss = run_epoch(trainer, epoch, images, labels)
        drawn = trainer.steps(labels.numpy()) * trainer.params.train.batch_size
        costs.append((time.process_time() - start) / drawn)
        return loss

    with patch.object(Trainer, "run_epoch", timed):
        yield costs


class _Peer:
    def __init__(self, params: Params, training: pd.DataFrame) -> None:
        self.params, self.dtype = params, Runtime().dtype(params.train.precision)
        self.seen = preprocessing_for(params.model.backbone, params.model.image_size, None)
        self.images, self.labels = self._standardised(training), class_numbers(training["label"])

    def train(self, rate: float, seconds: float) -> "_Peer":
        """Start from the pretrained weights, and run the schedule by the CPU's clock."""
        torch.manual_seed(0)
        train, model = self.params.train, self.params.model
        self.net = timm.create_model(
            model.backbone, pretrained=True, img_size=model.image_size, num_classes=0
        )
        loss = ProxyAnchorLoss(int(self.labels.max()) + 1, self.net.num_features)
        groups = [{"params": self.net.parameters()}, {"params": loss.parameters()}]
        optimiser = torch.optim.AdamW(groups, weight_decay=train.weight_decay, fused=True)
        rng, start, self.epochs = np.random.default_rng(0), time.process_time(), 0.0
        for rows in epoch_batches(self.labels.numpy(), 10**5, train.batch_size, None, rng):
            if (done := (time.process_time() - start) / seconds) >= 1:
                break
            factor = min(1, done / train.ramp) * (1 + math.cos(math.pi * done)) / 2
            for group, first in zip(optimiser.param_groups, (rate, PROXY_RATE), strict=True):
                group["lr"] = first * factor
            images = self.images[rows].float()
            images = torch.where(torch.rand(len(rows), 1, 1, 1) < 0.5, images.flip(3), images)
            with autocast(images.device, self.dtype):
                features = self.net(images)
            loss(features.float(), self.labels[rows]).backward()
            nn.utils.clip_grad_norm_(self.net.parameters(), train.clip_norm)
            optimiser.step()
            optimiser.zero_grad()
            self.epochs += len(rows) / len(self.labels)
        return self

    @torch.no_grad()
    def scores(self, rows: pd.DataFrame) -> dict[str, float]:
        batches = self._standardised(rows).split(32)
        with autocast(torch.device("cpu"), self.dtype):
            vectors = torch.cat([self.net.eval()(batch.float()) for batch in batches])
        items = for_cosine(vectors.float())
        return mean_scores(query_scores(Metric.euclidean(), items, Task.of(rows)))

    def _standardised(self, rows: pd.DataFrame) -> Tensor:
        images = as_floats(Pixels.of(rows, self.seen).read())
        mean, std = (torch.tensor(each)[:, None, None] for each in (self.seen.mean, self.seen.std))
        return torch.stack([((each - mean) / std).half() for each in images])
