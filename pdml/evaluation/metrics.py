"""Retrieval metrics for any embeddings."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.cluster import KMeans
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import normalized_mutual_info_score, roc_auc_score
from torch import Tensor

from pdml.core.errors import PdmlError
from pdml.network.embeddings import Embeddings, common_maker, unwrapped
from pdml.network.metric import Metric
from pdml.retrieval.scores import mean_scores, query_scores
from pdml.retrieval.task import Task


def retrieval_metrics(
    embeddings: Any,
    labels: Any,
    ks: Sequence[int] = (1, 2, 4, 8),
    *,
    gallery: Any = None,
    gallery_labels: Any = None,
    map_at_1000: bool = True,
    nmi: bool = True,
) -> dict[str, float | None]:
    """Score embeddings (n, M) as queries against each other, or a gallery (m, M), by cosine.

    Returns `recall@K` for each K, `r_precision`, `map@r`, `map@1000`, `nmi`, and `r_auroc`: how
    well an embedding's norm tells a right top match from a wrong one. A metric that is switched off
    or undefined is None. Queries with no possible match are left out, and counted in
    `unmatched_queries`. For the result of `model.embed`, `.vectors` is scored, and `.kappa` is the
    norm.
    """
    if not ks or min(ks) < 1:
        raise PdmlError(f"ks must be numbers from 1 up, not {ks}")
    if (gallery is None) != (gallery_labels is None):
        raise PdmlError("give gallery and gallery_labels together")
    embeddings, gallery = unwrapped(embeddings), unwrapped(gallery)
    common_maker([embeddings, gallery])
    items, names = _labelled(embeddings, labels)
    count, task = len(items), Task.leave_one_out(names)
    if gallery is not None:
        others, other_names = _labelled(gallery, gallery_labels)
        if others.levels.shape[1:] != items.levels.shape[1:]:
            raise PdmlError("the queries and the gallery have embeddings of different sizes")
        if isinstance(names[0], str) != isinstance(other_names[0], str):
            raise PdmlError("labels and gallery_labels must both be text, or both numbers")
        items = Embeddings.concatenate([items, others])
        task = Task.leave_one_out(np.concatenate([names, other_names]))
        task = replace(task, queries=task.queries[:count], gallery=task.gallery[count:])
    scores = query_scores(Metric.euclidean(), items, task, max(ks), map_at_1000)
    means: dict[str, float | None] = {**mean_scores(scores, ks)}
    return means | {
        "map@1000": means.get("map@1000"),
        "nmi": cluster_nmi(items.vectors, task.labels) if nmi else None,
        "r_auroc": auroc(scores["rank"] == 1, items.kappa.numpy()[scores.index]),
        "unmatched_queries": count - len(scores),
    }


def _labelled(embeddings: Any, labels: Any) -> tuple[Embeddings, np.ndarray]:
    if isinstance(embeddings, Embeddings):
        embeddings = embeddings.vectors * embeddings.kappa[:, None]
    is_tensor = isinstance(embeddings, Tensor)
    vectors = embeddings.detach().cpu() if is_tensor else torch.tensor(np.array(embeddings))
    labels = labels.cpu() if isinstance(labels, Tensor) else labels
    names = np.asarray(labels)
    if vectors.ndim != 2 or names.shape != vectors.shape[:1]:
        shapes = f"{tuple(vectors.shape)} and {names.shape}"
        raise PdmlError(f"expected embeddings (n, M) and n labels, not {shapes}")
    if (missing := pd.isna(np.asarray(labels, dtype=object))).any():
        raise PdmlError(f"label {missing.argmax()} is missing (NaN or None): leave such rows out")
    return for_cosine(vectors), names


def for_cosine(vectors: Tensor) -> Embeddings:
    """Embeddings whose squared Euclidean distance is 2 − 2 cos.

    A zero vector gets an axis of its own, or it would lie nearer to everything than it should.
    """
    lengths = vectors.double().norm(dim=1, keepdim=True)
    units = torch.cat([(vectors / lengths.clamp_min(1e-300)).float(), lengths == 0], dim=1)
    return replace(Embeddings.from_vectors(units), kappa=lengths[:, 0].float())


def cluster_nmi(vectors: Tensor, labels: Tensor) -> float:
    """The normalised mutual information of the labels and k-means clusters, one per class."""
    count = len(labels.unique())
    start = "k-means++" if count <= 1000 else "random"  # k-means++ takes a pass per cluster
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        kmeans = KMeans(count, init=start, n_init=1, max_iter=25, random_state=0)
        clusters = kmeans.fit_predict(vectors.numpy())
    return float(normalized_mutual_info_score(labels.numpy(), clusters))


def auroc(right: Any, signal: Any) -> float | None:
    """The chance that a right match has a higher signal than a wrong one; None without both."""
    return float(roc_auc_score(right, signal)) if right.any() and not right.all() else None
