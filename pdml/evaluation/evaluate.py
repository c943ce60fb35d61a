"""The metrics of a model on a test set, with its untrained backbone and its ablations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from pdml.confidence.evidence import NEIGHBOURS
from pdml.confidence.posterior import Posterior
from pdml.core.files import digest
from pdml.evaluation.ablations import ablations
from pdml.evaluation.confidence import confidences, thin_galleries, trust_metrics
from pdml.evaluation.metrics import cluster_nmi, for_cosine
from pdml.evaluation.statistics import recall_interval
from pdml.images.manifest import boxes
from pdml.network.embeddings import Embeddings
from pdml.network.metric import Metric
from pdml.retrieval.gain import gains
from pdml.retrieval.scores import mean_scores, query_scores, scored_search
from pdml.retrieval.search import Neighbours
from pdml.retrieval.task import Task

SHOWN = 5
"""How many of each query's neighbours the table of queries keeps."""


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float | None]
    """Fractions from 0 to 1, or None where switched off or undefined."""
    facts: dict[str, Any]
    """What the metrics were measured on, and figures that are not fractions. `gain` holds the
    model's Recall@1 and MAP@R minus the untrained backbone's, each with its interval."""
    queries: pd.DataFrame
    """A row for each scored query, by falling confidence, indexed by its test row: `kappa`,
    `right`, `rank`, `map@r`, the `confidences`, and for its j-th neighbour
    from 1 `neighbour_j` (a row, or −1 for none) and `distance_j`."""
    classes: pd.DataFrame
    """A row for each class, worst first."""


def evaluate_test_set(
    test: pd.DataFrame,
    items: Embeddings,
    untrained: Tensor,
    metric: Metric,
    posterior: Posterior,
    *,
    ks: Sequence[int],
    map_at_1000: bool,
    nmi: bool,
) -> Evaluation:
    """Evaluate the embeddings of the manifest's rows `test`, numbered from 0."""
    task, ks = Task.of(test).answerable(), sorted({1, *ks})
    cosine = Metric.euclidean(metric.mixing.device)
    scores, found = scored_search(metric, items, task, max(ks), map_at_1000, NEIGHBOURS)
    before = query_scores(cosine, for_cosine(untrained), task, max(ks))
    queries = _queries(items, task, found).join(scores[["rank", "map@r"]])
    queries = queries.join(confidences(metric, items, task, found, posterior))
    labels = test["label"][queries.index]
    classes = torch.tensor([len(task.labels[task.gallery].unique())])
    absent_share = round(posterior.prior(classes).item(), 6)

    metrics: dict[str, float | None] = {**mean_scores(scores, ks)}
    metrics.setdefault("map@1000", None)
    metrics["nmi"] = cluster_nmi(items.vectors, task.labels) if nmi else None
    metrics["recall@1_low"], metrics["recall@1_high"] = recall_interval(scores["rank"] == 1, labels)
    metrics |= {f"untrained_{name}": value for name, value in mean_scores(before, ks).items()}
    metrics |= thin_galleries(metric, items, task, posterior)
    metrics |= trust_metrics(queries, labels, absent_share)
    metrics["global_recall@1"] = metrics["recall@1"]
    if metric.matcher:
        metrics["global_recall@1"] = task.recall(replace(metric, matcher=None), items)
    for name, other in ablations(metric, items).items():
        metrics[f"{name}_recall@1"] = task.recall(*other)

    facts: dict[str, Any] = {
        "test_set": _test_set_hash(test),
        "queries": len(queries),
        "unmatched_queries": int(test["is_query"].sum()) - len(queries),
        "gallery": len(task.gallery),
        "mistakes": int((~queries["right"]).sum()),
        "absent_share": absent_share,
        "gain": gains(scores, before, labels),
    }
    if "hidden" in test:
        correlation = test["hidden"].corr(pd.Series(items.kappa.numpy()), method="spearman")
        facts["kappa_hidden_correlation"] = None if pd.isna(correlation) else float(correlation)
    queries = queries.sort_values(["confidence", "distance_1"], ascending=[False, True])
    return Evaluation(metrics, facts, queries, class_table(queries, test["label"]))


def _queries(items: Embeddings, task: Task, found: Neighbours) -> pd.DataFrame:
    columns = {"kappa": items.kappa[task.queries], "right": task.hits(found)[:, 0]}
    rows = torch.where(found.distances.isfinite(), task.gallery[found.indices], -1)
    for j in range(min(SHOWN, rows.shape[1])):
        columns |= {f"neighbour_{j + 1}": rows[:, j], f"distance_{j + 1}": found.distances[:, j]}
    return pd.DataFrame({k: v.numpy() for k, v in columns.items()}, index=task.queries.tolist())


def class_table(queries: pd.DataFrame, labels: pd.Series) -> pd.DataFrame:
    """A row for each class of the queries, worst first. `labels` are the whole test set's."""
    table = queries.assign(label=labels, found=labels.to_numpy()[queries["neighbour_1"]])
    mistakes = table[~table["right"]].groupby("label")["found"]
    groups = table.groupby("label")
    summary = {
        "queries": groups.size(),
        "recall@1": groups["right"].mean(),
        "map@r": groups["map@r"].mean(),
        "mistaken_for": mistakes.agg(lambda found: found.mode().iloc[0]),
        "mistakes": groups.size() - groups["right"].sum(),
    }
    return pd.DataFrame(summary).sort_values(["recall@1", "map@r"], kind="stable").reset_index()


def _test_set_hash(test: pd.DataFrame) -> str:
    """A hash of the test images, their labels and their roles, but not of their paths."""
    roles = test[["sha256", "label", "is_query", "is_gallery"]].astype(str).to_numpy().tolist()
    return digest(sorted(zip(roles, map(str, boxes(test)), test["sequence"] != "", strict=True)))
