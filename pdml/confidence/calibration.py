"""The probability that a query's top match is right.

A logistic model reads κ and the neighbours' distances; a second one also reads the gallery's
labels. A match is right more often in a small gallery than in a large one, so both are fitted over
resampled galleries of many sizes, some of which lack the query's class.
"""

import logging
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.linear_model import LogisticRegression
from torch import Tensor
from tqdm import tqdm

from pdml.images.manifest import rows_of
from pdml.models.embeddings import Embeddings
from pdml.models.metric import Metric
from pdml.retrieval.scores import Task, class_numbers
from pdml.retrieval.search import Neighbours

log = logging.getLogger(__name__)

NEIGHBOURS = 50
"""How many neighbours a confidence reads."""

_REACH = 0.15  # a neighbour this share farther than the top match weighs 1/e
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

    def __call__(self, kappa: Tensor, found: Neighbours, labels: Any) -> Tensor:
        """The probabilities (n,), from κ, `NEIGHBOURS` or more, and the gallery's labels if any."""
        weights = self.unlabelled if labels is None else self.labelled
        classes = None if labels is None else class_numbers(labels)
        values = signals(kappa, found.nearest(NEIGHBOURS), classes)
        logits = torch.stack([weights[name] * values[name] for name in values]).sum(0)
        logits += weights["bias"]
        return logits.sigmoid().where(found.distances[:, 0].isfinite(), 0)


def signals(kappa: Tensor, found: Neighbours, labels: Tensor | None) -> dict[str, Tensor]:
    """What is known of each query's top match, (n,) each. `labels` are the gallery's classes."""
    distances, top = found.distances, found.distances[:, :1]
    weights = ((top - distances) / (_REACH * top + 1e-3)).exp()
    values = {
        "kappa": kappa.log1p(),
        "distance": top[:, 0],
        "gap_to_tenth": distances[:, :10].nan_to_num(posinf=0).amax(1) - top[:, 0],
    }
    if labels is None:
        return values | {"contenders": weights.sum(1).log()}
    classes = labels[found.indices]
    votes = ((classes[:, :, None] == classes[:, None]) * weights[:, None]).sum(2)
    others = classes != classes[:, :1]
    return values | {
        "class_size": labels.bincount()[classes[:, 0]].log(),
        "lead_over_all": (votes[:, 0] / ((weights * others).sum(1) + 0.05)).log(),
        "lead_over_rival": (votes[:, 0] / ((votes * others).amax(1) + 0.05)).log(),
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

    Classes without queries crowd the unlabelled model's galleries, which teaches it the distances
    of a large one. The labelled model does better without them: trained classes vote too well.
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
    task, rng = replace(task, queries=queries), np.random.default_rng(0)
    asked = torch.isin(task.labels[task.gallery], task.labels[task.queries])
    fitted = []
    for labelled, pool in [(False, task), (True, replace(task, gallery=task.gallery[asked]))]:
        rows, outcomes, askers = [], [], []
        trials = _resample(pool, galleries, absent_share, rng)
        for trial in tqdm(trials, "confidence", galleries, leave=False, delay=2):
            found = trial.search(metric, items, NEIGHBOURS)
            labels = trial.labels[trial.gallery] if labelled else None
            rows.append(signals(items.kappa[trial.queries], found, labels))
            outcomes.append(trial.hits(found)[:, 0])
            askers.append(trial.queries)
        right, asker = torch.cat(outcomes), torch.cat(askers)
        if min(len(asker[right].unique()), len(asker[~right].unique())) < _LEAST_OUTCOMES:
            log.warning("no confidence is fitted: validation has too few right or wrong matches")
            return None
        table = {name: torch.cat([row[name] for row in rows]) for name in rows[0]}
        # An image asks in many galleries, but is one piece of evidence against the penalty.
        fitted.append(_fit(table, right, evidence=len(asker.unique()) / len(asker)))
    return Calibration(*fitted)


def _resample(
    task: Task, count: int, absent_share: float, rng: np.random.Generator
) -> Iterator[Task]:
    """Tasks over some of the classes and some of their images. Some queries' classes are absent."""

    def some(values: Tensor, size: float) -> Tensor:
        return values[rng.permutation(len(values))[: round(size)]]

    labels = task.labels
    asking = labels[task.queries].unique()
    crowd = labels[task.gallery].unique()
    crowd = crowd[~torch.isin(crowd, asking)]
    absent = round(_QUERIES * absent_share)
    for _ in range(count):
        chosen = some(asking, int(rng.integers(2, len(asking))))
        classes = torch.cat([chosen, some(crowd, rng.random() ** 2 * len(crowd))])
        members = task.gallery[torch.isin(labels[task.gallery], classes)]
        size = len(classes) * (len(members) / len(classes)) ** rng.random() ** 0.5
        gallery = some(members, min(size, _LARGEST_GALLERY))
        has_match = replace(task, gallery=gallery).matches() > 0
        present = some(task.queries[has_match], _QUERIES - absent)
        strangers = some(task.queries[~has_match], len(present) * absent_share / (1 - absent_share))
        yield replace(task, queries=torch.cat([present, strangers]), gallery=gallery)


def _fit(table: dict[str, Tensor], right: Tensor, evidence: float) -> dict[str, float]:
    """Logistic weights. Beside the leads, the rest are held back: they carry over less well."""
    values = torch.stack(list(table.values()), dim=1).double().numpy()
    restraint = [3 if "lead_over_all" in table and "lead" not in name else 1 for name in table]
    mean, scale = values.mean(0), (values.std(0) + 1e-6) * restraint
    model = LogisticRegression(C=evidence, max_iter=1000).fit((values - mean) / scale, right)
    weights = model.coef_[0] / scale
    bias = float(model.intercept_[0] - weights @ mean)
    return {**dict(zip(table, weights.tolist(), strict=True)), "bias": bias}
