"""From a manifest to a trained network: the epochs, the choice among them, and resuming."""

import copy
import io
import logging
import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from pdml.data.loading import Inputs, Pixels, load_batches
from pdml.data.manifest import rows_of
from pdml.data.shrink import with_small_copies
from pdml.data.transforms import Augmentation
from pdml.files import atomic
from pdml.models.backbone import preprocessing_for
from pdml.models.inference import embed, pooled_features
from pdml.models.network import Architecture, Network
from pdml.params import Model, Params
from pdml.retrieval.scores import Task, class_numbers, mean_scores, query_scores
from pdml.runtime import Runtime
from pdml.training.initialise import initialise
from pdml.training.objective import Objective
from pdml.training.trainer import Trainer
from pdml.training.whitening import rewhitened

log = logging.getLogger(__name__)


def pretrained_network(model: Model) -> Network:
    stages = tuple(model.stages[-model.levels :])
    return Network(
        Architecture(model.backbone, stages, model.pooling, model.embedding_size, model.edges),
        preprocessing_for(model.backbone, model.image_size, model.test_crop),
        Path(model.weights) if model.weights else True,
    )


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
    training, validation = rows_of(manifest, "train"), rows_of(manifest, "validation")
    labels = class_numbers(training["label"])
    network = pretrained_network(params.model)
    trainer = Trainer(Objective(network, int(labels.max()) + 1, params, runtime), params)
    plain, augmented = _inputs(network, training, params, runtime, cache)
    held_out = _inputs(network, validation, params, runtime, cache)[0] if len(validation) else None

    history: list[dict[str, float]] = []
    best: dict[str, Any] = {}
    if progress.exists():
        saved = torch.load(progress, map_location="cpu", weights_only=True)
        trainer.load_state_dict(saved["trainer"])
        history, best = saved["history"], saved["best"]
        log.info("resuming after epoch %d", len(history) - 1)

    for epoch in range(len(history), params.train.epochs + 1):
        row: dict[str, float] = {"epoch": epoch, "loss": math.nan}
        if epoch == 0:
            initialise(trainer.objective, plain, labels, params.model)
        else:
            row["loss"] = trainer.run_epoch(epoch, augmented, labels)
        candidate = _candidate(trainer, plain)
        if held_out is not None:
            items = embed(candidate, held_out, runtime)
            scores = mean_scores(query_scores(candidate.graph.metric(), items, Task.of(validation)))
            row |= {name: scores[name] for name in ("recall@1", "map@r")}
        history.append(row)
        if _chosen(history) == epoch:
            best = copy.deepcopy(candidate.state_dict())
        if runtime.is_first:
            _save({"trainer": trainer.state_dict(), "history": history, "best": best}, progress)
        log.info(_describe(row))

    network.load_state_dict(best)
    table = pd.DataFrame(history)
    log.info("keeping epoch %d", _chosen(history))
    return network.eval(), table.assign(kept=(table["epoch"] == _chosen(history)).astype(int))


def _candidate(trainer: Trainer, plain: Inputs) -> Network:
    """The network as it would be delivered now. Training goes on from the one that it was."""
    network, model = trainer.objective.network, trainer.params.model
    if trainer.moments is None:
        return network
    rows = np.linspace(0, len(plain) - 1, trainer.params.train.batch_size, dtype=int)
    [sample] = load_batches(plain, [rows], network.device)
    statistics = trainer.moments.statistics()
    return rewhitened(network, statistics, sample, model.final_whitening, model.ridge)


def _chosen(history: list[dict[str, float]]) -> float:
    return max(history, key=lambda row: (row.get("map@r", 0), row["epoch"]))["epoch"]


def _inputs(
    network: Network, rows: pd.DataFrame, params: Params, runtime: Runtime, cache: Path
) -> tuple[Inputs, Inputs]:
    """The rows without and with augmentation. Features that can never change are computed once."""
    augment, preprocessing = params.augment, network.preprocessing
    varies = params.train.lr.backbone > 0 or augment.crop_scale < 1 or augment.flip
    if network.backbone.pooled and not varies:
        features = pooled_features(network.backbone, rows, runtime, cache / "features")
        return features, features
    rows = with_small_copies(rows, 2 * preprocessing.size, cache / "images")
    plain = Pixels.of(rows, preprocessing)
    return plain, replace(plain, augmentation=Augmentation(augment.crop_scale, augment.flip))


def _describe(row: dict[str, float]) -> str:
    parts = [f"loss {row['loss']:.3f}" if row["epoch"] else "untrained"]
    if "map@r" in row:
        parts.append(f"validation Recall@1 {row['recall@1']:.3f}, MAP@R {row['map@r']:.3f}")
    return f"epoch {row['epoch']}: {', '.join(parts)}"


def _save(state: dict[str, Any], path: Path) -> None:
    buffer = io.BytesIO()  # torch's own writer reports a full disk as a broken archive
    torch.save(state, buffer)
    with atomic(path) as partial:
        partial.write_bytes(buffer.getbuffer())
