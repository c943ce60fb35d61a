"""From a manifest to a trained network: the epochs, the choice among them, and resuming."""

import copy
import io
import logging
import math
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from pdml.data.manifest import rows_of
from pdml.data.shrink import with_small_copies
from pdml.files import atomic
from pdml.models.architecture import Architecture
from pdml.models.network import Network
from pdml.models.pretrained import hub_config, preprocessing_for
from pdml.models.trunk import Trunk
from pdml.params import Params
from pdml.retrieval.scores import Task, class_numbers
from pdml.runtime import Runtime
from pdml.training.initialise import initialise
from pdml.training.inputs import TrainingImages
from pdml.training.kappa import fit_kappa, kappa_sample, margin_scores
from pdml.training.objective import Objective
from pdml.training.trainer import Trainer
from pdml.training.validation import validate
from pdml.training.whitening import rewhiten

log = logging.getLogger(__name__)


def pretrained_network(params: Params) -> Network:
    model, train, hub = params.model, params.train, hub_config(params.model.backbone)
    architecture = Architecture(
        model.backbone,
        tuple(model.stages[-model.levels :]),
        model.pooling,
        model.embedding_size,
        model.edges,
        train.frozen_stages if train.lr.backbone else None,
        model.learned_kappa,
        hub,
    )
    preprocessing = preprocessing_for(model.backbone, model.image_size, model.test_crop, hub)
    network = Network(architecture, preprocessing, Path(model.weights) if model.weights else True)
    network.backbone.require_whole_patches()
    return network


def fit(
    manifest: pd.DataFrame, params: Params, runtime: Runtime, cache: Path, progress: Path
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
    training, validation = (
        with_small_copies(rows_of(manifest, split), 2 * model.image_size, cache / "images")
        for split in ("train", "validation")
    )
    labels, sample = class_numbers(training["label"]), kappa_sample(training)
    objective = Objective(network, int(labels.max()) + 1, params, runtime)
    trainer = Trainer(objective, params)
    trunk = Trunk(objective.cut, runtime, cache, params.hardware.cache_gb, objective.dtype)
    images = TrainingImages(training, trunk, params.augment)

    history: list[dict[str, float]] = []
    if progress.exists():
        saved = torch.load(progress, map_location="cpu", weights_only=True)
        trainer.load_state_dict(saved["trainer"])
        history, best, margins = saved["history"], saved["best"], saved["margins"]
        log.info("resuming after epoch %d", len(history) - 1)

    for epoch in range(len(history), params.train.epochs + 1):
        row: dict[str, float] = {"epoch": epoch, "loss": math.nan}
        if epoch == 0:
            untrained = initialise(objective, images, labels, model, sample)
            margins = margin_scores(untrained, Task.of(training.iloc[sample]))
        else:
            row["loss"] = trainer.run_epoch(epoch, images, labels)
        candidate = _candidate(trainer, images)
        if len(validation):
            row |= validate(candidate, trunk, validation, model.reliability_choices)
        history.append(row)
        if _chosen(history) == epoch:
            best = copy.deepcopy(candidate.state_dict())
        if runtime.is_first:
            state = {"history": history, "best": best, "margins": margins}
            _save(state | {"trainer": trainer.state_dict()}, progress)
        log.info(_describe(row))

    network.load_state_dict(best)
    log.info("keeping epoch %d", _chosen(history))
    if model.learned_kappa:
        fit_kappa(network, trunk, training.iloc[sample], margins, model.kappa)
    table = pd.DataFrame(history)
    return network.eval(), table.assign(kept=(table["epoch"] == _chosen(history)).astype(int))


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
    return f"epoch {row['epoch']}: {', '.join(parts)}"


def _save(state: dict[str, Any], path: Path) -> None:
    buffer = io.BytesIO()  # torch's own writer reports a full disk as a broken archive
    torch.save(state, buffer)
    with atomic(path) as partial:
        partial.write_bytes(buffer.getbuffer())
