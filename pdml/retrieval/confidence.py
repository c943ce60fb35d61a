"""The probability that a query's top match is right.

A logistic model reads κ and the neighbours' distances; a second one also reads the gallery's
labels. A match is right more often in a small gallery than in a large one, so both are fitted over
resampled galleries of many sizes, some of which lack the query's class.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from tqdm import tqdm

from pdml.data.manifest import rows_of
from pdml.models.embeddings import Embeddings
from pdml.models.metric import Metric
from pdml.retrieval.scores import Task
from pdml.retrieval.search import Neighbours

log = logging.getLogger(__name__)

NEIGHBOURS = 20
"""How many neighbours a confidence reads."""

_QUERIES = 100  # of each resampled gallery
_LARGEST_GALLERY = 5000
_CROWD = 3000
_LEAST_CLASSES, _LEAST_QUERIES, _LEAST_OUTCOMES = 3, 30, 5


@dataclass(frozen=True)
class Calibration:
    """Each model's weight for each signal, and for `bias`."""

    unlabelled: dict[str, float]
    labelled: dict[str, float]

    @classmethod
    def stored_in(cls, description: dict[str, Any]) -> "Calibration | None":
        """The calibration in a model's description, if it has one."""
        return cls(**description["confidence"]) if description.get("confidence") else None

    def __call__(
        self, kappa: Tensor, found: Neighbours, gallery: Embeddings, labels: Tensor | None
    ) -> Tensor:
        """The probabilities (n,) for queries of concentration `kappa`, given `NEIGHBOURS` each."""
        weights = self.unlabelled if labels is None else self.labelled
        values = signals(kappa, found, gallery.kappa, labels)
        logits = torch.stack([weights[name] * value for name, value in values.items()]).sum(0)
        return (logits + weights["bias"]).sigmoid() * found.distances[:, 0].isfinite()


def signals(
    kappa: Tensor, found: Neighbours, gallery_kappa: Tensor, labels: Tensor | None
) -> dict[str, Tensor]:
    """What is known of each query's top match, (n,) each. `labels` are class numbers."""
    present = found.distances.isfinite()
    # In a gallery too small to fill the list, the farthest item stands in for the missing ones.
    farthest = found.distances.nan_to_num(posinf=0).amax(1, keepdim=True)
    distances = torch.where(present, found.distances, farthest)
    top, match = distances[:, 0], found.indices[:, 0]
    values = {
        "query_kappa": kappa.log1p(),
        "match_kappa": gallery_kappa[match].log1p(),
        "distance": top,
        "gap_to_second": distances[:, :2].amax(1) - top,
        "gap_to_tenth": distances[:, :10].amax(1) - top,
        "gallery_size": torch.full_like(top, len(gallery_kappa)).log(),
    }
    if labels is None:
        return values
    agrees = (labels[found.indices] == labels[match, None]) & present
    sizes = labels.bincount()
    class_size = sizes[labels[match]]
    return values | {
        "gap_to_other_class": (torch.where(agrees, farthest, distances).amin(1) - top).sqrt(),
        "agreement": (agrees[:, :10].sum(1) - 1) / (class_size - 1).clamp(1, 9),
        "class_size": class_size.log(),
        "classes": torch.full_like(top, int((sizes > 0).sum())).log(),
    }


def calibration_rows(manifest: pd.DataFrame) -> pd.DataFrame:
    """The validation images, as queries, and other classes' training images to crowd a gallery."""
    validation, training = rows_of(manifest, "validation"), rows_of(manifest, "train")
    others = training[~training["label"].isin(validation["label"])]
    crowd = others.sample(min(len(others), _CROWD if len(validation) else 0), random_state=0)
    return pd.concat([validation, crowd.assign(is_query=False)], ignore_index=True)


def calibrate(
    metric: Metric, items: Embeddings, task: Task, galleries: int, absent_share: float
) -> Calibration | None:
    """Fit both models on a task's queries. None, with the reason logged, if there are too few.

    Classes without queries only crowd the galleries.
    """
    queries = task.queries[task.matches() > 0] if len(task.queries) else task.queries
    classes = len(task.labels[queries].unique())
    if classes < _LEAST_CLASSES or len(queries) < _LEAST_QUERIES:
        log.warning(
            "no confidence is fitted: it needs %d validation images in %d classes, and there are "
            "%d in %d (see dataset.validation_share)",
            *(_LEAST_QUERIES, _LEAST_CLASSES, len(queries), classes),
        )
        return None
    trials = _resample(task.answerable(), galleries, absent_share, np.random.default_rng(0))
    rows, outcomes, askers = [], [], []
    for trial in tqdm(trials, "confidence", galleries, leave=False, delay=2):
        found = trial.search(metric, items, NEIGHBOURS)
        pool = items.kappa[trial.gallery], trial.labels[trial.gallery]
        rows.append(signals(items.kappa[trial.queries], found, *pool))
        outcomes.append(trial.hits(found)[:, 0])
        askers.append(trial.queries)
    right, asker = torch.cat(outcomes), torch.cat(askers)
    if min(len(asker[right].unique()), len(asker[~right].unique())) < _LEAST_OUTCOMES:
        log.warning("no confidence is fitted: validation has too few right or wrong matches")
        return None
    table = {name: torch.cat([row[name] for row in rows]) for name in rows[0]}
    unlabelled = {
        name: table[name] for name in signals(items.kappa[trial.queries], found, pool[0], None)
    }
    # An image asks in many galleries, but is one piece of evidence against the penalty.
    evidence = len(asker.unique()) / len(asker)
    return Calibration(_fit(unlabelled, right, evidence), _fit(table, right, evidence))


def _resample(
    task: Task, count: int, absent_share: float, rng: np.random.Generator
) -> Iterator[Task]:
    """Tasks over some of the classes and some of their images. Some queries' classes are absent."""

    def some(values: Tensor, size: float) -> Tensor:
        return values[rng.permutation(len(values))[: round(size)]]

    labels = task.labels
    asking = labels[task.queries].unique()
    crowd = labels[~torch.isin(labels, asking)].unique()
    absent = round(_QUERIES * absent_share)
    for _ in range(count):
        chosen = some(asking, int(rng.integers(2, len(asking))))
        classes = torch.cat([chosen, some(crowd, rng.random() ** 2 * len(crowd))])
        members = task.gallery[torch.isin(labels[task.gallery], classes)]
        size = len(classes) * (len(members) / len(classes)) ** rng.random() ** 0.5
        gallery = some(members, min(size, _LARGEST_GALLERY))
        has_match = Task(labels, task.groups, task.queries, gallery).matches() > 0
        present = some(task.queries[has_match], _QUERIES - absent)
        strangers = some(task.queries[~has_match], len(present) * absent_share / (1 - absent_share))
        yield Task(labels, task.groups, torch.cat([present, strangers]), gallery)


def _fit(table: dict[str, Tensor], right: Tensor, evidence: float) -> dict[str, float]:
    values = torch.stack(list(table.values()), dim=1).double().numpy()
    mean, deviation = values.mean(0), values.std(0) + 1e-6
    model = LogisticRegression(C=evidence, max_iter=1000).fit((values - mean) / deviation, right)
    weights = model.coef_[0] / deviation
    bias = float(model.intercept_[0] - weights @ mean)
    return {**dict(zip(table, weights.tolist(), strict=True)), "bias": bias}
