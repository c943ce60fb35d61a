"""How far a model's confidence holds on the test set, and how it does on harder galleries."""

from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from pdml.confidence.evidence import Classes, evidence_for
from pdml.confidence.fitting import Outcomes
from pdml.confidence.posterior import Posterior
from pdml.evaluation.metrics import auroc
from pdml.evaluation.statistics import bootstrap_interval, calibration_error, with_strangers
from pdml.network.embeddings import Embeddings
from pdml.network.metric import Metric
from pdml.retrieval.search import Neighbours
from pdml.retrieval.task import Task

ABSENT = 0.25
"""The share of classes that `accuracy_with_absent` takes out of the gallery."""
_DRAWS, _QUERIES = 3, 1000  # thinned galleries of each kind, and the most queries of each


def confidences(
    metric: Metric, items: Embeddings, task: Task, found: Neighbours, posterior: Posterior | None
) -> pd.DataFrame:
    """Each query's confidence with and without labels, and with and without its own class."""
    queries, gallery, columns = items[task.queries], items[task.gallery], {}
    labels = task.labels[task.gallery]
    for suffix, each in {"": task, "_if_absent": replace(task, groups=task.labels)}.items():
        near = each.search(metric, items, Classes.of(labels, gallery).search_depth)
        for prefix, known in {"": labels, "unlabelled_": None}.items():
            values = torch.full((len(queries),), torch.nan)
            if posterior is not None:
                classes = Classes.of(known, gallery)
                evidence = evidence_for(metric, queries, classes, each.exclusions(), near)
                values = posterior(evidence).confidence
            columns[f"{prefix}confidence{suffix}"] = values.numpy()
    return pd.DataFrame(columns, index=task.queries.tolist())


def trust_metrics(
    queries: pd.DataFrame, labels: pd.Series, absent_share: float | None
) -> dict[str, float | None]:
    """How well each signal tells a right top match from a wrong one, and the calibration error."""
    right = queries["right"]
    metrics = {
        "r_auroc": auroc(right, queries["kappa"]),
        "similarity_auroc": auroc(right, -queries["distance_1"]),
        **dict.fromkeys(["confidence_auroc_low", "confidence_auroc_high"]),
    }
    for name in ("unlabelled_confidence", "confidence"):
        metrics |= dict.fromkeys([f"{name}_auroc", f"{name}_ece", f"{name}_if_absent"])
        if absent_share is not None:
            own = queries.assign(
                confidence=queries[name], confidence_if_absent=queries[f"{name}_if_absent"]
            )
            metrics[f"{name}_auroc"] = auroc(right, own["confidence"])
            metrics[f"{name}_ece"] = calibration_error(*with_strangers(own, absent_share))
            metrics[f"{name}_if_absent"] = float(own["confidence_if_absent"].mean())
    if metrics["confidence_auroc"] is not None:
        metrics["confidence_auroc_low"], metrics["confidence_auroc_high"] = bootstrap_interval(
            lambda rows: auroc(rows["right"], rows["confidence"]), queries, labels
        )
    return metrics


def thin_galleries(
    metric: Metric, items: Embeddings, task: Task, posterior: Posterior | None
) -> dict[str, float | None]:
    """The likeliest label's accuracy with 1 and 5 images a class, and with classes missing.

    With classes missing, an answer is right if it is the query's label, or "no match" for an absent
    one. Without a posterior the nearest image names the label, and there is no such answer.
    """
    rng, classes = np.random.default_rng(0), task.labels[task.gallery].unique()

    def answers(images: int, share: float) -> pd.DataFrame:
        tables = []
        for _ in range(_DRAWS):
            kept = classes[rng.permutation(len(classes))[: max(1, int(share * len(classes)))]]
            trial = task.thinned(kept, images, rng)
            asking = trial.queries[rng.permutation(len(trial.queries))[:_QUERIES]]
            if len(asking):
                outcomes = Outcomes.of(metric, items, replace(trial, queries=asking))
                table = outcomes.table(posterior or Posterior())
                tables.append(
                    table if posterior else table.assign(right=outcomes.is_right[:, 0].numpy())
                )
        return (
            pd.concat(tables) if tables else pd.DataFrame({"right": [], "absent": []}, dtype=bool)
        )

    metrics: dict[str, float | None] = dict.fromkeys(["accuracy_with_absent", "unknown_auroc"])
    for name, images in {"accuracy_1_image": 1, "accuracy_5_images": 5}.items():
        right = answers(images, 1).query("~absent")["right"]
        metrics[name] = float(right.mean()) if len(right) else None
    if posterior is not None and len(mixed := answers(5, 1 - ABSENT)):
        is_good = np.where(mixed["answered"], mixed["right"], mixed["absent"])
        metrics["accuracy_with_absent"] = float(is_good.mean())
        metrics["unknown_auroc"] = auroc(mixed["absent"], mixed["unknown"])
    return metrics
