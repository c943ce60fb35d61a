"""Optimisation steps, an epoch at a time."""

import math
from typing import Any

import numpy as np
import torch
from timm.layers import convert_sync_batchnorm
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from pdml.core.errors import PdmlError
from pdml.core.runtime import fast_layout
from pdml.network.cut import freeze
from pdml.training.inputs import TrainingImages
from pdml.training.moments import Moments
from pdml.training.objective import Objective
from pdml.training.optimiser import build_optimiser, learning_rate_factor
from pdml.training.recipe import Recipe
from pdml.training.sampler import epoch_batches, epoch_length

_CHECK_EVERY = 50  # steps between checks of the loss, each of which waits for the device
_INITIAL_SCALE = 2.0**8  # of the loss in fp16; at torch's 2¹⁶ the first steps overflow


class Trainer:
    """An epoch depends only on the seed, its number and `state_dict`, so a resumed run is exact."""

    def __init__(self, objective: Objective, params: Recipe) -> None:
        self.params, self.runtime = params, objective.runtime
        train, device, backbone = params.train, self.runtime.device, objective.network.backbone
        is_multi_gpu = self.runtime.processes > 1 and device.type != "cpu"
        if not train.freeze_batchnorm and not is_multi_gpu and _batch_norms(backbone):
            if train.batch_size < 2 * self.runtime.processes:
                raise PdmlError(
                    "BatchNorm cannot train on one image: raise train.batch_size, or set "
                    "train.freeze_batchnorm to true"
                )
        elif not train.freeze_batchnorm and is_multi_gpu:
            # torch's own converter would strip the activation from timm's BatchNormAct2d
            backbone.net = convert_sync_batchnorm(backbone.net)
        self.per_class = train.images_per_class if params.balanced else None
        self.frozen = freeze(backbone)
        self.objective = objective.to(device)
        backbone.to(memory_format=fast_layout(device))
        self.optimiser = build_optimiser(objective, train)
        self.scaler = torch.GradScaler(
            device.type, _INITIAL_SCALE, enabled=objective.dtype == torch.float16
        )
        self.trainable = [p for p in backbone.parameters() if p.requires_grad]
        self.moments: Moments | None = None
        """The moments of the latest epoch's features, if `model.final_whitening` needs them."""
        self.loss: nn.Module = objective
        if self.runtime.processes > 1:  # a warm-up leaves the backbone unused
            self.loss = DistributedDataParallel(objective, find_unused_parameters=True)

    def state_dict(self) -> dict[str, Any]:
        return {name: part.state_dict() for name, part in self._parts().items()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, part in self._parts().items():
            if state[name]:  # a run that began in another precision has no loss scale
                part.load_state_dict(state[name])

    def run_epoch(self, epoch: int, images: TrainingImages, labels: Tensor) -> float:
        """Train epoch 1, 2, … and return its mean loss."""
        train, runtime = self.params.train, self.runtime
        rng = np.random.default_rng([self.params.seed, epoch])
        torch.manual_seed(int(rng.integers(2**62)))
        steps = self.steps(labels.numpy())
        batches = epoch_batches(labels.numpy(), steps, train.batch_size, self.per_class, rng)
        seeds = rng.integers(2**62, size=batches.shape)
        local = [
            list(np.hsplit(each, runtime.processes)[runtime.rank]) for each in (batches, seeds)
        ]
        loaded = images.batches(local[0], local[1], epoch)
        targets = labels[batches].to(runtime.device)
        self.set_mode(warming_up=epoch <= train.warmup_epochs)
        self.moments = self.objective.new_moments() if self.params.model.final_whitening else None
        losses = torch.zeros(len(batches), device=runtime.device)
        name = f"epoch {epoch}/{train.epochs}"
        for step, batch in enumerate(runtime.progress(loaded, name, len(batches))):
            factor = learning_rate_factor(train, epoch - 1 + step / len(batches), 1 / len(batches))
            try:
                losses[step] = self.step(batch, targets[step], factor)
            except torch.OutOfMemoryError:
                raise PdmlError("the GPU ran out of memory: lower train.batch_size") from None
            if step % _CHECK_EVERY == 0:
                self._require_finite(losses, epoch)
        if not all(p.isfinite().all() for p in self.objective.parameters()):
            losses[-1] = torch.nan  # the last step broke the weights, after its loss was taken
        self._require_finite(losses, epoch)
        return losses.mean().item()

    def step(self, hidden: Tensor, labels: Tensor, factor: float = 1) -> Tensor:
        for group in self.optimiser.param_groups:
            group["lr"] = factor * group["base_lr"]
        loss = self.loss(hidden, labels, self.moments)
        self.scaler.scale(loss).backward()
        if self.params.train.clip_norm:
            self.scaler.unscale_(self.optimiser)
            nn.utils.clip_grad_norm_(self.objective.parameters(), self.params.train.clip_norm)
        self.scaler.step(self.optimiser)
        self.scaler.update()
        self.optimiser.zero_grad()
        return loss.detach()

    def set_mode(self, warming_up: bool) -> None:
        backbone = self.objective.train().network.backbone
        for parameter in self.trainable:
            parameter.requires_grad_(not warming_up)
        for module in [backbone] if warming_up else self.frozen:
            module.eval()
        if self.params.train.freeze_batchnorm:
            for module in _batch_norms(backbone):
                module.eval()

    def steps(self, labels: np.ndarray) -> int:
        """How many steps an epoch has."""
        train = self.params.train
        steps = epoch_length(labels, train.batch_size, self.per_class)
        return max(steps, math.ceil(train.min_steps / train.epochs))

    def _parts(self) -> dict[str, Any]:
        return {"objective": self.objective, "optimiser": self.optimiser, "scaler": self.scaler}

    def _require_finite(self, losses: Tensor, epoch: int) -> None:
        bad = (~losses.isfinite()).nonzero()
        if len(bad):
            cause = "A learning rate in train.lr is probably too high"
            if epoch == 1 and bad[0] == 0 and len(losses) > 1:
                cause = "Nothing has been trained yet, so check model.weights and the loss's params"
            if self.objective.dtype == torch.float16:
                cause += ", or the backbone overflows in fp16 (see train.precision)"
            where = f"step {int(bad[0]) + 1} of epoch {epoch}"
            raise PdmlError(
                f"the loss stopped being finite at {where}; no model was saved.\n{cause}."
            )


def _batch_norms(network: nn.Module) -> list[nn.Module]:
    return [each for each in network.modules() if isinstance(each, nn.modules.batchnorm._BatchNorm)]
