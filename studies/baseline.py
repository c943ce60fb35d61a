"""The baseline that a user would write: timm with pytorch-metric-learning's ProxyAnchor.

It trains the backbone of `photos` whole, at the same size, precision and batch, with the same flips
and schedule.
"""

import math
from collections.abc import Callable

import numpy as np
import pandas as pd
import timm
import torch
from pytorch_metric_learning.losses import ProxyAnchorLoss
from torch import Tensor, nn

from pdml.core.runtime import Runtime, autocast
from pdml.evaluation.metrics import for_cosine
from pdml.images.loading import Pixels, as_floats
from pdml.network.metric import Metric
from pdml.network.pretrained import preprocessing_for
from pdml.project.params import Params
from pdml.retrieval.scores import mean_scores, query_scores
from pdml.retrieval.task import Task, class_numbers
from pdml.training.sampler import epoch_batches

PROXY_RATE = 1e-2


class Baseline:
    """The training images are decoded beforehand, so that timing `train` leaves that out."""

    def __init__(self, params: Params, training: pd.DataFrame, runtime: Runtime) -> None:
        self.params, self.device = params, runtime.device
        self.dtype, self.epochs = runtime.dtype(params.train.precision), 0.0
        self.preprocessing = preprocessing_for(params.model.backbone, params.model.image_size, None)
        self.images = Pixels.of(training, self.preprocessing).read()
        self.labels = class_numbers(training["label"])

    def train(self, rate: float, done: Callable[[], float]) -> "Baseline":
        """Start from the pretrained weights, and train until the share `done` reaches 1."""
        torch.manual_seed(self.params.seed)
        train, model, self.epochs = self.params.train, self.params.model, 0.0
        self.net = timm.create_model(
            model.backbone, pretrained=True, img_size=model.image_size, num_classes=0
        ).to(self.device)
        loss = ProxyAnchorLoss(int(self.labels.max()) + 1, self.net.num_features).to(self.device)
        groups = [{"params": self.net.parameters()}, {"params": loss.parameters()}]
        optimiser = torch.optim.AdamW(groups, weight_decay=train.weight_decay, fused=True)
        rng = np.random.default_rng(self.params.seed)
        for rows in epoch_batches(self.labels.numpy(), 10**4, train.batch_size, None, rng):
            if (share := done()) >= 1:
                break
            factor = min(1, share / train.ramp) * (1 + math.cos(math.pi * share)) / 2
            for group, first in zip(optimiser.param_groups, (rate, PROXY_RATE), strict=True):
                group["lr"] = first * factor
            images, is_mirrored = self.images[rows], rng.random(len(rows)) < 0.5
            images[is_mirrored] = images[is_mirrored, :, ::-1]
            loss(self._features(images), self.labels[rows].to(self.device)).backward()
            nn.utils.clip_grad_norm_(self.net.parameters(), train.clip_norm or math.inf)
            optimiser.step()
            optimiser.zero_grad()
            self.epochs += len(rows) / len(self.labels)
        return self

    @torch.no_grad()
    def scores(self, rows: pd.DataFrame) -> dict[str, float]:
        self.net.eval()
        pixels, batches = Pixels.of(rows, self.preprocessing), Runtime().own_batches(len(rows))
        vectors = torch.cat([self._features(pixels.take(each).read()).cpu() for each in batches])
        return mean_scores(query_scores(Metric.euclidean(), for_cosine(vectors), Task.of(rows)))

    def _features(self, images: np.ndarray) -> Tensor:
        statistics = [self.preprocessing.mean, self.preprocessing.std]
        mean, std = torch.tensor(statistics, device=self.device)[..., None, None]
        with autocast(self.device, self.dtype):
            return self.net((as_floats(images, self.device) - mean) / std).float()
