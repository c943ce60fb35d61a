"""From a manifest to a trained network: the epochs, the choice among them, and resuming."""

import copy
import io
import logging
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pdml.core.files import atomic
from pdml.core.runtime import Runtime
from pdml.images.manifest import cut_sizes, rows_of
from pdml.images.shrink import with_small_copies
from pdml.network.network import Network
from pdml.network.trunk import Trunk
from pdml.retrieval.task import Task, class_numbers
from pdml.training.blending import blends, trainable_weights
from pdml.training.building import pretrained_network
from pdml.training.initialise import initialise
from pdml.training.inputs import TrainingImages
from pdml.training.kappa import fit_kappa, kappa_sample, margin_scores
from pdml.training.objective import Objective
from pdml.training.recipe import Recipe
from pdml.training.trainer import Trainer
from pdml.training.validation import validate
from pdml.training.whitening import rewhiten

log = logging.getLogger(__name__)


def fit(
    manifest: pd.DataFrame, params: Recipe, runtime: Runtime, cache: Path, progress: Path
) -> tuple[Network, pd.DataFrame]:
    """Train, and give the network with a row of history for each epoch; 0 is the untrained state.

    The network is the one with the best validation MAP@R or, with no validation images, the last.

    Args:
        cache: a folder for what other runs can reuse.
        progress: the file to resume from and to write after each epoch. The caller names it by
            all that decides the run.
    """
    if params.loss.distance == "none":
        log.info("loss.distance is none: the base loss trains alone, and loss.omega has no effect")
    torch.manual_seed(params.seed)
    model, network = params.model, pretrained_network(params)
    for path, (width, height) in zip(manifest["path"], cut_sizes(manifest), strict=True):
        network.preprocessing.require_fit(width, height, f"{path}: ")
    training, validation = (
        with_small_copies(rows_of(manifest, split), 2 * model.image_size, cache / "images", runtime)
        for split in ("train", "validation")
    )
    labels, sample = class_numbers(training["label"]), kappa_sample(training)
    objective = Objective(network, int(labels.max()) + 1, params, runtime)
    trainer = Trainer(objective, params)
    trunk = Trunk(objective.cut, runtime, cache, params.hardware.cache_gb, objective.dtype)
    images = TrainingImages(training, trunk, params.augment)

    state: dict[str, Any] = {"history": []}
    if progress.exists():
        state = torch.load(progress, map_location="cpu", weights_only=True)
        trainer.load_state_dict(state.pop("trainer"))
        log.info("resuming after epoch %d", len(state["history"]) - 1)
    history = state["history"]

    for epoch in range(len(history), params.train.epochs + 1):
        row: dict[str, float] = {"epoch": epoch, "loss": math.nan}
        if epoch == 0:
            untrained = initialise(objective, images, labels, model, sample)
            state["margins"] = margin_scores(untrained, Task.of(training.iloc[sample]))
            state["start"] = trainable_weights(network) if params.train.blend_choices else {}
        else:
            row["loss"] = trainer.run_epoch(epoch, images, labels)
        row["anisotropy"] = objective.losses[-1].anisotropy()
        is_last = epoch == params.train.epochs > 0
        trials = _trials(trainer, images, validation, state["start"] if is_last else {})
        scores, weights = max(trials, key=lambda trial: trial[0].get("map@r", 0))
        history.append(row | scores)
        if _chosen(history) == epoch:
            state["best"] = weights
        if runtime.is_first:
            _save(state | {"trainer": trainer.state_dict()}, progress)
        log.info(_describe(history[-1]))

    network.load_state_dict(state["best"])
    log.info("keeping epoch %d", _chosen(history))
    if model.learned_kappa:
        fit_kappa(network, trunk, training.iloc[sample], state["margins"], model.kappa)
    table = pd.DataFrame(history)
    return network.eval(), table.assign(kept=(table["epoch"] == _chosen(history)).astype(int))


def _trials(
    trainer: Trainer, images: TrainingImages, validation: pd.DataFrame, start: dict[str, Tensor]
) -> Iterator[tuple[dict[str, float], dict[str, Tensor]]]:
    """The validation scores and weights of the network as it is, and of its blends with `start`.

    Blending changes the trainer's own network, so give `start` only when training is over.
    """
    params = trainer.params
    shares = params.train.blend_choices if start and len(validation) else []
    for share in blends(trainer.objective.network, start, shares):
        candidate, scores = _candidate(trainer, images), {}
        if len(validation):
            scores = validate(candidate, images.trunk, validation, params.model.reliability_choices)
        yield scores | ({"blend": share} if shares else {}), copy.deepcopy(candidate.state_dict())


def _candidate(trainer: Trainer, images: TrainingImages) -> Network:
    """A copy of the network, on the same backbone, as it would be delivered now."""
    network, params = trainer.objective.network.eval(), trainer.params
    candidate = copy.deepcopy(network, {id(network.backbone): network.backbone})
    if trainer.moments is not None:
        spaced = np.linspace(0, len(images.rows) - 1, params.train.batch_size, dtype=int)
        [hidden] = images.trunk.outputs(images.rows, [spaced], ["plain"] * len(images.rows))
        with torch.no_grad():
            sample = images.trunk.cut.features(hidden, images.trunk.dtype)
        statistics = trainer.moments.statistics()
        rewhiten(candidate, statistics, sample, params.model.final_whitening, params.model.ridge)
    return candidate


def _chosen(history: list[dict[str, float]]) -> float:
    return max(history, key=lambda row: (row.get("map@r", 0), row["epoch"]))["epoch"]


def _describe(row: dict[str, float]) -> str:
    parts = [f"loss {row['loss']:.3f}" if row["epoch"] else "untrained"]
    if "map@r" in row:
        parts.append(f"validation Recall@1 {row['recall@1']:.3f}, MAP@R {row['map@r']:.3f}")
    if "reliability" in row:
        parts.append(f"top level's reliability {row['reliability']:g}")
    if "blend" in row:
        parts.append(f"blend {row['blend']:g}")
    return f"epoch {row['epoch']}: {', '.join(parts)}"


def _save(state: dict[str, Any], path: Path) -> None:
    buffer = io.BytesIO()  # torch's own writer reports a full disk as a broken archive
    torch.save(state, buffer)
    with atomic(path) as partial:
        partial.write_bytes(buffer.getbuffer())
