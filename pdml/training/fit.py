"""From a manifest to a trained network: the epochs, the choice among them, and resuming."""

import io
import logging
import math
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from pdml.core.files import atomic
from pdml.core.runtime import Runtime
from pdml.images.manifest import cut_sizes, rows_of
from pdml.images.shrink import with_small_copies
from pdml.network.network import Network
from pdml.network.trunk import Trunk
from pdml.retrieval.task import Task, class_numbers
from pdml.training.blending import trainable_weights
from pdml.training.building import pretrained_network
from pdml.training.candidates import Candidate, best_of, candidate_after
from pdml.training.initialise import initialise
from pdml.training.inputs import TrainingImages
from pdml.training.kappa import fit_kappa, kappa_sample, margin_scores
from pdml.training.objective import Objective
from pdml.training.patches import add_patch_head, patch_layout, train_head
from pdml.training.recipe import Recipe
from pdml.training.trainer import Trainer

log = logging.getLogger(__name__)


def fit(
    manifest: pd.DataFrame,
    params: Recipe,
    runtime: Runtime,
    cache: Path,
    progress: Path,
    trained: Network | None = None,
) -> tuple[Network, pd.DataFrame]:
    """Train, and return the network and a row of history for each epoch. Epoch 0 is untrained.

    The network is that of the last epoch, unless validation shows an earlier one to be better.

    Args:
        cache: a folder for resized images and cached features, which other runs can reuse.
        progress: the file to resume from and to write after each epoch. Its name should be a
            hash of the params, the data and the code.
        trained: a network to train further, in place of the pretrained backbone.
    """
    if params.loss.distance == "none":
        log.info("loss.distance is none: the base loss trains alone, and loss.omega has no effect")
    torch.manual_seed(params.seed)
    model = params.model
    network = trained or pretrained_network(params)
    # The patch head trains last, on the final tokens, but a wrong setting is refused now.
    head, network.patch_head = network.patch_head, None
    layout = None if trained else patch_layout(network, params.patches)
    for path, (width, height) in zip(manifest["path"], cut_sizes(manifest), strict=True):
        network.preprocessing.require_fit(width, height, f"{path}: ")
    side = network.preprocessing.decode_side(params.patches.image_size if head or layout else 0)
    training, validation = (
        with_small_copies(rows_of(manifest, split), side, cache / "images", runtime)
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
        if epoch == 0:
            loss = math.nan
            first = initialise(objective, images, labels, sample, None if trained else model)
            state["margins"] = margin_scores(first, Task.of(training.iloc[sample]))
            state["start"] = trainable_weights(network) if params.train.is_blended else {}
        else:
            loss = trainer.run_epoch(epoch, images, labels)
        latest = candidate_after(epoch, trainer, images, validation, state["start"])
        row = {"epoch": epoch, "loss": loss, "anisotropy": objective.losses[-1].anisotropy()}
        history.append(row | latest.scores | latest.choices)
        earlier = Candidate(**state["kept"]) if epoch else latest
        state["kept"] = vars(_kept(earlier, latest, is_last=epoch == params.train.epochs))
        if runtime.is_first:
            _save(state | {"trainer": trainer.state_dict()}, progress)
        log.info(_describe(history[-1]))

    kept = Candidate(**state["kept"])
    network.load_state_dict(kept.weights)
    if kept.epoch < params.train.epochs:
        log.info("keeping epoch %d, which validation shows to be better than the last", kept.epoch)
    if model.learned_kappa:
        fit_kappa(network, trunk, training.iloc[sample], state["margins"], model.kappa)
    torch.manual_seed(params.seed)  # so that a resumed run trains the same patch head
    if head is not None:
        network.patch_head = head
        train_head(network, head, trunk, training.iloc[sample], params.patches, is_new=False)
    elif layout is not None:
        add_patch_head(network, layout, trunk, training.iloc[sample], validation, params.patches)
    table = pd.DataFrame(history)
    return network.eval(), table.assign(kept=(table["epoch"] == kept.epoch).astype(int))


def _kept(earlier: Candidate, latest: Candidate, is_last: bool) -> Candidate:
    """The best epoch so far. The last epoch wins unless that one is clearly better."""
    if is_last:
        return best_of([latest, earlier])
    return max(latest, earlier, key=lambda candidate: candidate.scores.get("map@r", 0))


def _describe(row: dict[str, float]) -> str:
    text = f"epoch {row['epoch']}: " + (
        f"loss {row['loss']:.3f}" if row["epoch"] else "before training"
    )
    if "map@r" in row:
        text += f", validation Recall@1 {row['recall@1']:.3f}, MAP@R {row['map@r']:.3f}"
    return text


def _save(state: dict[str, Any], path: Path) -> None:
    buffer = io.BytesIO()  # torch's own writer reports a full disk as a broken archive
    torch.save(state, buffer)
    with atomic(path) as partial:
        partial.write_bytes(buffer.getbuffer())
