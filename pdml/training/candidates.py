"""The model that would be saved after an epoch, with the choices that validation makes."""

import copy
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pdml.network.inference import embed_rows
from pdml.network.network import Network
from pdml.retrieval.task import Task
from pdml.training.blending import blends
from pdml.training.inputs import TrainingImages
from pdml.training.trainer import Trainer
from pdml.training.validation import SCORES, choose, choose_reliability, score_queries
from pdml.training.whitening import rewhiten


@dataclass(frozen=True)
class Candidate:
    """A model with its validation scores. The fields are plain types, for the progress file."""

    epoch: int
    weights: dict[str, Tensor]
    choices: dict[str, float]
    """The `reliability` and the `blend`, where the recipe offers a choice."""
    queries: dict[str, list[float]] = field(default_factory=dict)
    """The columns of `score_queries`. It is empty without validation images."""

    @property
    def scores(self) -> dict[str, float]:
        return {name: float(np.mean(self.queries[name])) for name in SCORES if self.queries}


def candidate_after(
    epoch: int,
    trainer: Trainer,
    images: TrainingImages,
    validation: pd.DataFrame,
    start: dict[str, Tensor],
) -> Candidate:
    """The epoch's best model. After the last, the trainer's network is blended with `start`."""
    train, shares = trainer.params.train, [1.0]
    if epoch == train.epochs > 0:
        others = [1.0, *train.blend_choices] if train.blend_choices and len(validation) else []
        shares = list(dict.fromkeys([train.blend, *others]))
    candidates = []
    for share in blends(trainer.objective.network, start, shares):
        network = _whitened_copy(trainer, images)
        choices, queries = _validate(network, trainer, images, validation)
        choices |= {"blend": share} if shares != [1] else {}
        candidates.append(Candidate(epoch, copy.deepcopy(network.state_dict()), choices, queries))
    return best_of(candidates)


def best_of(candidates: list[Candidate]) -> Candidate:
    """The first candidate, unless validation shows that another is clearly better."""
    if not candidates[0].queries:
        return candidates[0]
    return candidates[choose({n: pd.DataFrame(each.queries) for n, each in enumerate(candidates)})]


def _validate(
    network: Network, trainer: Trainer, images: TrainingImages, rows: pd.DataFrame
) -> tuple[dict[str, float], dict[str, list[float]]]:
    """Set the network's reliability. Return that choice, and each query's scores."""
    reliabilities = trainer.params.model.reliability_choices if len(network.projections) > 1 else []
    if rows.empty:
        for default in reliabilities[:1]:
            network.graph.set_reliability(-1, default)
        return {}, {}
    items, task = embed_rows(network, images.trunk, rows), Task.of(rows)
    if not reliabilities:
        return {}, score_queries(network.graph.metric(), items, task).to_dict("list")
    reliability, scores = choose_reliability(network, items, task, reliabilities)
    return {"reliability": reliability}, scores.to_dict("list")


def _whitened_copy(trainer: Trainer, images: TrainingImages) -> Network:
    """A copy of the network, on the same backbone, with any final whitening applied."""
    network, params = trainer.objective.network.eval(), trainer.params
    whitened = copy.deepcopy(network, {id(network.backbone): network.backbone})
    if trainer.moments is not None:
        spaced = np.linspace(0, len(images.rows) - 1, params.train.batch_size, dtype=int)
        [hidden] = images.trunk.outputs(images.rows, [spaced], ["plain"] * len(images.rows))
        with torch.no_grad():
            sample = images.trunk.cut.features(hidden, images.trunk.dtype)
        statistics = trainer.moments.statistics()
        rewhiten(whitened, statistics, sample, params.model.final_whitening, params.model.ridge)
    return whitened
