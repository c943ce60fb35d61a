"""The metrics of a model on a test set, beside its untrained backbone's and its own ablations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from pdml.confidence.calibration import NEIGHBOURS, Calibration
from pdml.core.files import digest
from pdml.evaluation.metrics import auroc, cluster_nmi, for_cosine
from pdml.evaluation.statistics import calibration_error, recall_interval
from pdml.images.manifest import boxes
from pdml.models.embeddings import Embeddings
from pdml.models.metric import Metric
from pdml.retrieval.scores import Task, mean_scores, query_scores, scored_search
from pdml.retrieval.search import Neighbours

SHOWN = 5
"""How many of each query's neighbours the table of queries keeps."""


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, float | None]
    """Fractions from 0 to 1, or None where switched off or undefined."""
    facts: dict[str, Any]
    """What the metrics were measured on, and figures that are not fractions."""
    queries: pd.DataFrame
    """A row for each scored query, surest first, indexed by its row in the test set: `kappa`,
    `right`, `rank`, `map@r`, `confidence` (NaN if not fitted), and for its j-th neighbour from 1
    `neighbour_j` (a row, or −1 for none) and `distance_j`."""
    classes: pd.DataFrame
    """A row for each class, worst first."""


def evaluate(
    test: pd.DataFrame,
    items: Embeddings,
    untrained: Tensor,
    metric: Metric,
    calibration: Calibration | None,
    *,
    ks: Sequence[int],
    map_at_1000: bool,
    nmi: bool,
) -> Evaluation:
    """Evaluate the embeddings of the manifest's rows `test`, numbered from 0."""
    task, ks = Task.of(test).answerable(), sorted({1, *ks})
    cosine = Metric.euclidean(metric.mixing.device)
    scores, found = scored_search(metric, items, task, max(ks), map_at_1000, NEIGHBOURS)
    before = mean_scores(query_scores(cosine, for_cosine(untrained), task, max(ks)), ks)
    queries, trust = _queries(metric, items, task, found, calibration)
    queries = queries.join(scores[["rank", "map@r"]])
    labels = test["label"][queries.index]

    metrics: dict[str, float | None] = {**mean_scores(scores, ks)}
    metrics.setdefault("map@1000", None)
    metrics["nmi"] = cluster_nmi(items.vectors, task.labels) if nmi else None
    metrics["recall@1_low"], metrics["recall@1_high"] = recall_interval(scores["rank"] == 1, labels)
    metrics |= {f"untrained_{name}": value for name, value in before.items()} | trust
    for name, other in ablations(metric, items).items():
        metrics[f"{name}_recall@1"] = task.recall(*other)

    facts: dict[str, Any] = {
        "test_set": _name(test),
        "queries": len(queries),
        "unmatched_queries": int(test["is_query"].sum()) - len(queries),
        "gallery": len(task.gallery),
    }
    if "hidden" in test:
        correlation = test["hidden"].corr(pd.Series(items.kappa.numpy()), method="spearman")
        facts["kappa_hidden_correlation"] = None if pd.isna(correlation) else float(correlation)
    queries = queries.sort_values(["confidence", "distance_1"], ascending=[False, True])
    return Evaluation(metrics, facts, queries, class_table(queries, test["label"]))


def _queries(
    metric: Metric,
    items: Embeddings,
    task: Task,
    found: Neighbours,
    calibration: Calibration | None,
) -> tuple[pd.DataFrame, dict[str, float | None]]:
    """The table of queries, and how well each signal tells a right top match from a wrong one."""
    kappa, labels = items.kappa[task.queries], task.labels[task.gallery]
    columns = {"kappa": kappa, "right": task.hits(found)[:, 0], "confidence": kappa * torch.nan}
    rows = torch.where(found.distances.isfinite(), task.gallery[found.indices], -1)
    for j in range(min(SHOWN, rows.shape[1])):
        columns |= {f"neighbour_{j + 1}": rows[:, j], f"distance_{j + 1}": found.distances[:, j]}
    table = pd.DataFrame({k: v.numpy() for k, v in columns.items()}, index=task.queries.tolist())
    right = table["right"]
    trust = {
        "r_auroc": auroc(right, table["kappa"]),
        "similarity_auroc": auroc(right, -table["distance_1"]),
    }
    modes = {"unlabelled_confidence": None, "confidence": labels}
    trust |= {f"{name}_{key}": None for name in modes for key in ("auroc", "ece", "if_absent")}
    if calibration is None:
        return table, trust
    strangers = replace(task, groups=task.labels).search(metric, items, NEIGHBOURS)
    for name, known in modes.items():
        table["confidence"] = calibration(kappa, found, known).numpy()
        trust[f"{name}_auroc"] = auroc(right, table["confidence"])
        trust[f"{name}_ece"] = calibration_error(right, table["confidence"])
        trust[f"{name}_if_absent"] = calibration(kappa, strangers, known).mean().item()
    return table, trust


def ablations(metric: Metric, items: Embeddings) -> dict[str, tuple[Metric, Embeddings]]:
    """Other distances between the same embeddings."""
    euclidean = Metric.euclidean(metric.mixing.device)
    levels, size = items.levels.shape[1:]
    if levels == 1:
        raw = items.vectors * items.kappa[:, None]
        return {"euclidean": (euclidean, Embeddings.from_vectors(raw))}
    vectors = {f"level{level + 1}": items.levels[:, level] for level in range(levels)}
    vectors["joined"] = items.levels.flatten(1)
    no_edges = torch.eye(size, device=metric.mixing.device).expand_as(metric.mixing)
    return {name: (euclidean, Embeddings.from_vectors(v)) for name, v in vectors.items()} | {
        "weighted": (replace(metric, mixing=no_edges), items)
    }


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
    }
    return pd.DataFrame(summary).sort_values(["recall@1", "map@r"], kind="stable").reset_index()


def _name(test: pd.DataFrame) -> str:
    """A name for the test set that depends on its images and roles, not on where they lie."""
    roles = test[["sha256", "label", "is_query", "is_gallery"]].astype(str).to_numpy().tolist()
    return digest(sorted(zip(roles, map(str, boxes(test)), test["sequence"] != "", strict=True)))
