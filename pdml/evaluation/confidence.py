"""How well a model's confidence holds on the test set, and its accuracy on harder galleries."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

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
    metric: Metric, items: Embeddings, task: Task, found: Neighbours, posterior: Posterior
) -> pd.DataFrame:
    """Each query's confidence with and without labels, and with and without its own class."""
    queries, gallery, columns = items[task.queries], items[task.gallery], {}
    labelled, unlabelled = (Classes.of(each, gallery) for each in (task.labels[task.gallery], None))
    for suffix, each in {"": task, "_if_absent": replace(task, groups=task.labels)}.items():
        is_enough = each is task and found.indices.shape[1] >= labelled.search_depth
        near = found if is_enough else each.search(metric, items, labelled.search_depth)
        for prefix, classes in {"": labelled, "unlabelled_": unlabelled}.items():
            evidence = evidence_for(metric, queries, classes, each.exclusions(), near)
            if each is not task and classes is labelled:
                evidence = replace(evidence, class_count=(evidence.class_count - 1).clamp_min(1))
            columns[f"{prefix}confidence{suffix}"] = posterior(evidence).confidence.numpy()
    return pd.DataFrame(columns, index=task.queries.tolist())


def trust_metrics(
    queries: pd.DataFrame, labels: pd.Series, absent_share: float
) -> dict[str, float | None]:
    """How well each signal tells a right top match from a wrong one, and the calibration error."""
    right = queries["right"]
    metrics = {
        "r_auroc": auroc(right, queries["kappa"]),
        "similarity_auroc": auroc(right, -queries["distance_1"]),
    }
    for name in ("unlabelled_confidence", "confidence"):
        present, absent = queries[name], queries[f"{name}_if_absent"]
        own = queries.assign(confidence=present, confidence_if_absent=absent)
        metrics[f"{name}_auroc"] = auroc(right, present)
        metrics[f"{name}_ece"] = calibration_error(*with_strangers(own, absent_share))
        metrics[f"{name}_if_absent"] = float(absent.mean())
    metrics["confidence_auroc_low"], metrics["confidence_auroc_high"] = bootstrap_interval(
        lambda rows: auroc(rows["right"], rows["confidence"]), queries, labels
    )
    return metrics


def thin_galleries(
    metric: Metric, items: Embeddings, task: Task, posterior: Posterior
) -> dict[str, float | None]:
    """The likeliest label's accuracy with 1 and 5 images a class, and with classes missing.

    With classes missing, an answer is right if it is the query's label, or "no match" for a query
    whose class is absent. `accuracy_always_no_match` is what never giving a label would score.
    """

    def answers(images: int, share: float) -> pd.DataFrame:
        trials = thinned_tasks(task, images, share)
        tables = [Outcomes.of(metric, items, trial).table(posterior) for trial in trials]
        return pd.concat(tables or [pd.DataFrame({"right": [], "absent": []}, dtype=bool)])

    metrics: dict[str, float | None] = dict.fromkeys(
        ["accuracy_with_absent", "accuracy_always_no_match", "unknown_auroc"]
    )
    for name, images in {"accuracy_1_image": 1, "accuracy_5_images": 5}.items():
        right = answers(images, 1).query("~absent")["right"]
        metrics[name] = float(right.mean()) if len(right) else None
    if len(mixed := answers(5, 1 - ABSENT)):
        is_good = np.where(mixed["answered"], mixed["right"], mixed["absent"])
        metrics["accuracy_with_absent"] = float(is_good.mean())
        metrics["accuracy_always_no_match"] = float(mixed["absent"].mean())
        metrics["unknown_auroc"] = auroc(mixed["absent"], mixed["unknown"])
    return metrics


def thinned_tasks(task: Task, images: int, share: float) -> Iterator[Task]:
    """A few seeded draws of a gallery with a share of the classes, and so many images of each."""
    rng, classes = np.random.default_rng(0), task.labels[task.gallery].unique()
    for _ in range(_DRAWS):
        kept = classes[rng.permutation(len(classes))[: max(1, int(share * len(classes)))]]
        trial = task.thinned(kept, images, rng)
        if len(queries := trial.queries[rng.permutation(len(trial.queries))[:_QUERIES]]):
            yield replace(trial, queries=queries)
