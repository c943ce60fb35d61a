"""One run of a study: train, and score."""

from pathlib import Path
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from pdml.core.files import digest
from pdml.core.runtime import Runtime
from pdml.evaluation.ablations import ablations
from pdml.evaluation.metrics import auroc
from pdml.images.manifest import rows_of
from pdml.network.cut import cut_backbone
from pdml.network.embeddings import Embeddings
from pdml.network.network import Network
from pdml.network.trunk import Trunk
from pdml.project.params import Params
from pdml.retrieval.scores import mean_scores, query_scores
from pdml.retrieval.task import Task
from pdml.sources.custom import list_custom
from pdml.splitting.split import make_manifest
from pdml.training.fit import fit
from studies.peer import Peer
from studies.runs import EDGES, Run

TUNING_SHARE = 0.4
"""Of the training half's classes. The pipeline's eighth is too few to choose between settings."""


def manifests(source: Path, cache: Path) -> dict[str, pd.DataFrame]:
    """For the test, as the pipeline splits; for tuning, the training half alone, split again.

    Data with no split of its own trains on the first half of its classes.
    """
    listing = list_custom(source, cache)
    if "split" not in listing:
        first = listing["label"].rank(method="dense") <= listing["label"].nunique() / 2
        listing["split"] = first.map({True: "train", False: "test"})
    half = listing[listing["split"] != "test"].drop(columns="split")
    half = half.drop(columns=["is_query", "is_gallery"], errors="ignore").reset_index(drop=True)
    return {
        "test": make_manifest(listing, seed=0, test_share=0.5, validation_share=0.125)[0],
        "validation": make_manifest(half, seed=0, test_share=TUNING_SHARE, validation_share=0)[0],
    }


def measure(run: Run, manifest: pd.DataFrame, cache: Path) -> dict[str, Any]:
    runtime, params, test = Runtime.start("auto", 0), run.params, rows_of(manifest, "test")
    is_cuda = runtime.device.type == "cuda"
    facts = {"device": torch.cuda.get_device_name() if is_cuda else runtime.device.type}
    if run.preset == "peer":
        peer = Peer(params, rows_of(manifest, "train"), runtime)
        peer.train(params.train.lr.backbone, lambda: peer.epochs / params.train.epochs)
        return facts | peer.scores(test)
    progress = cache / "progress" / f"{digest(run.key)}.pt"
    network, _ = fit(manifest, params, runtime, cache, progress)
    progress.unlink(missing_ok=True)
    return facts | _scores(network, params, runtime, test, cache)


def _scores(
    network: Network, params: Params, runtime: Runtime, test: pd.DataFrame, cache: Path
) -> dict[str, Any]:
    """With three levels, also Recall@1 of AVSL's ablations, and with other numbers of edges."""

    def embed(features: list[Tensor]) -> tuple[Embeddings, Tensor]:
        norms = network.project(network.pool(features))[:, -1].norm(dim=1)
        return network.embed(features).to("cpu"), norms.cpu()

    trunk = Trunk(cut_backbone(network.backbone), runtime, cache, params.hardware.cache_gb)
    parts, norms = zip(*trunk.map(embed, test, "embedding"), strict=True)
    items, graph, task = Embeddings.concatenate(parts), network.graph, Task.of(test).answerable()
    queries = query_scores(graph.metric(), items, task)
    scores: dict[str, Any] = mean_scores(queries)
    for name, signal in {"kappa": items.kappa, "norm": torch.cat(norms)}.items():
        scores[f"{name}_auroc"] = auroc(queries["rank"] == 1, signal[task.queries])
    if params.model.levels > 1:
        others = ablations(graph.metric(), items)
        for k in EDGES:
            graph.kept_edges = min(k, graph.edges.shape[-1])
            others[f"k={k}"] = graph.metric(), items
        scores |= {name: task.recall(*other) for name, other in others.items()}
    return scores
