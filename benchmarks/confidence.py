"""How a trained project's probabilities hold on galleries drawn from its test classes."""

from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import pdml
from pdml.confidence.fitting import Outcomes
from pdml.confidence.posterior import Posterior
from pdml.confidence.threshold import calibrated
from pdml.evaluation.metrics import auroc
from pdml.evaluation.statistics import calibration_error
from pdml.images.manifest import read_table, rows_of
from pdml.network.embeddings import Embeddings
from pdml.network.metric import Metric
from pdml.retrieval.task import Task

CALIBRATION = 300


def confidence(folder: Path) -> str:
    """For the model in a project's `data/model`, and the test images of that project."""
    model = pdml.load(folder)
    task = Task.of(rows_of(read_table(folder.parent / "manifest.csv"), "test"))
    items = Embeddings.load(folder.parent / "embeddings/test.safetensors")
    table = galleries(model.metric, items, task, model.posterior)
    return f"\n{table.round(3).to_string()}\n{promises(model.metric, items, task, model.posterior)}"


def galleries(metric: Metric, items: Embeddings, task: Task, posterior: Posterior) -> pd.DataFrame:
    """With half of the queries absent and the prior saying so, by classes and images a class."""
    rng, classes, rows = np.random.default_rng(0), len(task.labels.unique()), {}
    for count, images in product([1, 5, classes // 2], [1, 5, 15]):
        draws = max(3, 40 // count)
        parts = [_half_absent(_draw(task, count, images, rng)) for _ in range(draws)]
        outcomes = Outcomes.concatenate([Outcomes.of(metric, items, part) for part in parts])
        table = outcomes.table(replace(posterior, absent_share=0.5))
        present, distance = ~table["absent"], outcomes.evidence.distances[:, 0].numpy()
        nearest_is_right = outcomes.is_right[:, 0].numpy()
        rows[count, images] = {
            "accuracy": table["right"][present].mean(),
            "nearest's": nearest_is_right[present].mean(),
            "ece": calibration_error(table["right"], table["probability"]),
            "unknown_auroc": auroc(table["absent"], table["unknown"]),
            "distance's": auroc(table["absent"], distance),
            "right_auroc": auroc(table["right"], table["probability"]),
            "distance's too": auroc(nearest_is_right, -distance),
        }
    table = pd.DataFrame(rows).T
    return pd.concat([table, table.mean().to_frame("mean").T])


def promises(
    metric: Metric, items: Embeddings, task: Task, posterior: Posterior, precision: float = 0.8
) -> str:
    """Calibrate on 100 draws of queries, against half of the classes with 5 images each."""
    rng, results = np.random.default_rng(0), []
    for _ in range(5):
        trial = _draw(task, len(task.labels.unique()) // 2, 5, rng)
        outcomes = Outcomes.of(metric, items, replace(trial, queries=trial.queries[:1500]))
        for _ in range(20):
            order = torch.from_numpy(rng.permutation(len(outcomes.is_absent)))
            refit = calibrated(posterior, outcomes[order[:CALIBRATION]], precision)
            fresh = outcomes[order[CALIBRATION:]].table(refit)
            error = calibration_error(fresh["right"], fresh["probability"])
            reached = not fresh["right"][fresh["answered"]].mean() < precision
            results.append([error, reached, fresh["answered"].any(), fresh["answered"].mean()])
    error, reached, found, answered = np.mean(results, axis=0)
    return (
        f"after calibrating: ECE {error:.3f} on {len(fresh)} fresh queries; a precision of "
        f"{precision} held in {reached:.0%} of draws, {found:.0%} had a threshold, and "
        f"{answered:.0%} of queries were answered"
    )


def _draw(task: Task, count: int, images: int, rng: np.random.Generator) -> Task:
    classes = task.labels.unique()
    trial = task.thinned(classes[rng.permutation(len(classes))[:count]], images, rng)
    return replace(trial, queries=trial.queries[rng.permutation(len(trial.queries))])


def _half_absent(task: Task) -> Task:
    present, absent = task.queries[task.matches() > 0], task.queries[task.matches() == 0]
    size = min(len(present), len(absent), 400)
    return replace(task, queries=torch.cat([present[:size], absent[:size]]))
