"""Splitting a data set, and training and scoring one run on it."""

from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from pdml.core.files import digest
from pdml.core.runtime import Runtime
from pdml.evaluation.ablations import ablations
from pdml.evaluation.metrics import auroc
from pdml.images.manifest import rows_of
from pdml.network.cut import cut_backbone
from pdml.network.embeddings import Embeddings
from pdml.network.inference import embed_rows
from pdml.network.metric import Graph, Metric
from pdml.network.trunk import Trunk
from pdml.retrieval.scores import mean_scores, query_scores
from pdml.retrieval.task import Task
from pdml.sources.benchmarks import BENCHMARKS, list_benchmark
from pdml.sources.custom import list_custom
from pdml.splitting.split import make_manifest
from pdml.training.fit import fit
from studies.baseline import Baseline
from studies.runs import EDGES, Run
from studies.short import train_briefly

TUNING_SHARE = 0.4
"""The share of the training classes that scores a tuning run. An eighth would be too noisy."""


def manifests(data: str, source: Path, cache: Path) -> dict[str, pd.DataFrame]:
    """The manifest for test runs, and the one for tuning, which splits the training classes again.

    Data with no split of its own trains on the first half of its classes. A benchmark is split as
    the papers split it, and nothing is tuned on it.
    """
    split = partial(make_manifest, seed=0, test_share=TUNING_SHARE, validation_share=0)
    if data in BENCHMARKS:
        listing = list_benchmark(data, source, cache)
        return {"test": split(listing, keep_duplicates=True)[0]}
    listing = list_custom(source, cache)
    if "split" not in listing:
        first = listing["label"].rank(method="dense") <= listing["label"].nunique() / 2
        listing["split"] = first.map({True: "train", False: "test"})
    half = listing[listing["split"] != "test"].drop(columns="split")
    half = half.drop(columns=["is_query", "is_gallery"], errors="ignore").reset_index(drop=True)
    return {"test": split(listing, validation_share=0.125)[0], "validation": split(half)[0]}


def measure(run: Run, manifest: pd.DataFrame, cache: Path, workers: int | None) -> dict[str, Any]:
    """Train, and score the manifest's test rows. `workers` is the number of image loaders."""
    runtime, params, test = Runtime.start("auto", workers), run.params, rows_of(manifest, "test")
    is_cuda = runtime.device.type == "cuda"
    results: dict[str, Any] = {
        "device": torch.cuda.get_device_name() if is_cuda else runtime.device.type
    }
    if run.training == "baseline":
        baseline = Baseline(params, rows_of(manifest, "train"), runtime)
        baseline.train(params.train.lr.backbone, lambda: baseline.epochs / params.train.epochs)
        return results | baseline.scores(test)
    if run.training == "pipeline":
        progress = cache / "progress" / f"{digest(run.key)}.pt"
        network = fit(manifest, params, runtime, cache, progress)[0]
        progress.unlink(missing_ok=True)
        trunk = Trunk(cut_backbone(network.backbone), runtime, cache, params.hardware.cache_gb)
    else:
        rows = manifest[manifest["split"] != "test"].reset_index(drop=True)
        objective, trunk = train_briefly(rows, params, runtime, run.training == "short_direct_k")
        network, results["anisotropy"] = objective.network, objective.losses[-1].anisotropy()
    items, task = embed_rows(network, trunk, test), Task.of(test).answerable()
    results |= _scores(network.graph.metric(), items, task)
    if run.training == "short" and run.scored_on == "test" and params.model.levels > 1:
        results |= _ablation_scores(network.graph, items, task)
    return results


def _scores(metric: Metric, items: Embeddings, task: Task) -> dict[str, Any]:
    queries = query_scores(metric, items, task)
    top_level = Metric.euclidean(metric.mixing.device), Embeddings.from_vectors(items.vectors)
    return mean_scores(queries) | {
        "top_level": task.recall(*top_level),
        "kappa_auroc": auroc(queries["rank"] == 1, items.kappa[task.queries]),
    }


def _ablation_scores(graph: Graph, items: Embeddings, task: Task) -> dict[str, float]:
    """Recall@1 of AVSL's ablations, and with other numbers of edges."""
    others = ablations(graph.metric(), items)
    for k in EDGES:
        graph.kept_edges = min(k, graph.edges.shape[-1])
        others[f"k={k}"] = graph.metric(), items
    return {name: task.recall(*other) for name, other in others.items()}
