"""Training the patch head on a finished backbone, and keeping it only where it helps."""

import logging
import math

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from pdml.core.runtime import Runtime, autocast
from pdml.network.inference import embed_globally, embed_rows, patch_tokens
from pdml.network.network import Network
from pdml.network.patches import PatchHead, PatchLayout
from pdml.network.pretrained import stage_numbers
from pdml.network.trunk import Trunk
from pdml.retrieval.task import Task
from pdml.training.patch_loss import patch_loss
from pdml.training.recipe import Patches
from pdml.training.validation import Weights, choose_patch_weights, patches_look_useless

log = logging.getLogger(__name__)

WEIGHTS = [(0.15, 0.15), (0.5, 0.0), (0.0, 0.5), (0.0, 0.8), (0.0, 0.95)]
"""The weights of appearance and geometry: the default, then the others that validation tries."""
_CLASSES_PER_BATCH, _IMAGES_PER_CLASS = 6, 6
_WARMUP_STEPS = 30
_TRIAL_IMAGES = 128  # on which an untrained head's whitening is fitted


def patch_layout(network: Network, settings: Patches) -> PatchLayout | None:
    """The layout of the head that the settings describe, or None if the network gets no head."""
    if not settings.enabled:
        return None
    if network.architecture.pooling != "token_avg" or not (patch := network.backbone.patch_size):
        log.info("patches.enabled has no effect: it needs a ViT with token_avg pooling")
        return None
    stage_numbers(settings.stages, len(network.backbone.stage_names), "patches.stages")
    side = settings.image_size // patch
    count = min(settings.count, side**2)
    return PatchLayout(side * patch, tuple(settings.stages), count, settings.descriptor_size)


def add_patch_head(
    network: Network,
    layout: PatchLayout,
    trunk: Trunk,
    training: pd.DataFrame,
    validation: pd.DataFrame,
    settings: Patches,
) -> None:
    """Give the network a trained head, unless validation shows that it does not help."""
    network.patch_head = head = PatchHead(layout, network.backbone)
    weights: Weights | None = None
    if _is_worth_training(network, head, trunk, training, validation, settings):
        train_head(network, head, trunk, training, settings, is_new=True)
        weights = WEIGHTS[0]
    if weights and len(validation):
        items, task = embed_rows(network, trunk, validation), Task.of(validation)
        weights = trunk.runtime.from_first(
            lambda: choose_patch_weights(network.metric(), items, task, WEIGHTS)
        )
    if weights is None:
        network.patch_head = None
        log.info("matching patches does not help on the validation images, so it is left out")
    else:
        head.weights.copy_(torch.tensor(weights))
        log.info("matched patches make up %.0f%% of the distance", 100 * sum(weights))


def _is_worth_training(
    network: Network,
    head: PatchHead,
    trunk: Trunk,
    training: pd.DataFrame,
    validation: pd.DataFrame,
    settings: Patches,
) -> bool:
    """Try the head untrained on the validation images, which takes a tenth of the time."""
    if validation.empty:
        return True
    few, untrained = training.iloc[:: 1 + len(training) // _TRIAL_IMAGES], {"steps": 0}
    with torch.random.fork_rng(devices=[]):  # The trial does not change the head that is trained.
        train_head(network, head, trunk, few, settings.model_copy(update=untrained), is_new=True)
    items, task = embed_rows(network, trunk, validation), Task.of(validation)
    return trunk.runtime.from_first(
        lambda: not patches_look_useless(network.metric(), items, task, WEIGHTS[0])
    )


def train_head(
    network: Network,
    head: PatchHead,
    trunk: Trunk,
    rows: pd.DataFrame,
    settings: Patches,
    is_new: bool,
) -> None:
    """Train the head on the rows' tokens, which are computed once. The backbone does not change."""
    runtime, foreground = trunk.runtime, embed_globally(network, trunk, rows)[1]
    batches = patch_tokens(network, head, trunk, rows, foreground)
    tokens = runtime.collect([each.half().cpu() for each, _ in batches])

    def trained() -> dict[str, Tensor]:
        if is_new:
            _initialise(
                head.cpu(), torch.cat([each[:, ::8] for each in tokens]).flatten(0, 1).float()
            )
        head.to(runtime.device).requires_grad_()
        whitened = torch.cat(
            [head.whiten(each.to(runtime.device).float()).half() for each in tokens]
        )
        _optimise(head, whitened, Task.of(rows), settings, runtime, trunk.dtype)
        return {name: value.cpu() for name, value in head.state_dict().items()}

    head.load_state_dict(runtime.from_first(trained))
    head.to(runtime.device).requires_grad_(False)


@torch.no_grad()
def _initialise(head: PatchHead, tokens: Tensor) -> None:
    """Fit the whitening on tokens (n, C). The head starts as their PCA, with the MLP at zero."""
    variances, axes = torch.linalg.eigh(tokens.T.cov().double())
    whitening = axes / (variances.clamp_min(0) + 1e-3 * variances.mean() + 1e-12).sqrt()
    head.centre.copy_(tokens.mean(0))
    head.whitening.copy_(whitening.flip(1)[:, : head.whitening.shape[1]])
    nn.init.eye_(head.linear.weight)
    for parameter in head.mlp[-1].parameters():
        parameter.zero_()


def _optimise(
    head: PatchHead,
    tokens: Tensor,
    task: Task,
    settings: Patches,
    runtime: Runtime,
    dtype: torch.dtype,
) -> None:
    rng = np.random.default_rng(int(torch.randint(2**31, ())))
    learnable = task.labels[task.with_matches().queries].unique()
    members = [np.flatnonzero(task.labels == label) for label in learnable]
    steps = settings.steps if len(members) > 1 else 0
    optimiser = torch.optim.AdamW(head.parameters(), fused=True)
    dtype = torch.float32 if dtype == torch.float16 else dtype  # fp16 needs loss scaling
    for step in runtime.progress(range(steps), "training the patch head", steps):
        factor = min(1, (step + 1) / _WARMUP_STEPS) * (1 + math.cos(math.pi * step / steps)) / 2
        optimiser.param_groups[0]["lr"] = settings.lr * factor
        classes = rng.permutation(len(members))[:_CLASSES_PER_BATCH]
        rows = np.concatenate([rng.permutation(members[n])[:_IMAGES_PER_CLASS] for n in classes])
        labels, groups = (each[rows].to(runtime.device) for each in (task.labels, task.groups))
        with autocast(runtime.device, dtype):
            loss = patch_loss(head(tokens[rows].to(dtype)), labels, groups)
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
