"""One run of a study: train, score, and write it down, unless the table has it already."""

import sys
import time
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from pdml.core.files import digest
from pdml.core.runtime import Runtime
from pdml.evaluation.evaluate import ablations
from pdml.images.manifest import rows_of
from pdml.models.cut import cut_backbone
from pdml.models.embeddings import Embeddings
from pdml.models.inference import embed_rows
from pdml.models.metric import Graph
from pdml.models.trunk import Trunk
from pdml.params import Params, parse_params, read_yaml
from pdml.project.presets import overlay, preset_values
from pdml.retrieval.scores import Task, mean_scores, query_scores
from pdml.sources.custom import list_custom
from pdml.splitting.split import make_manifest
from pdml.training.fit import fit
from studies.table import EDGES, Table

ROOT = Path(__file__).parents[1]
TUNING_SHARE = 0.4
"""Of the training half's classes. The pipeline's eighth is too few to choose between settings."""

Classes = Literal["validation", "test"]


class UnfinishedError(Exception):
    """A run is not in the table, and its images were not given."""


class Runner:
    """Runs on the data set `name`. With no `source`, it can only look up finished runs."""

    def __init__(self, name: str, source: Path | None, table: Table, cache: Path) -> None:
        self.name, self.source, self.table, self.cache = name, source, table, cache

    def __call__(self, preset: str, changes: dict[str, Any], on: Classes, seed: int) -> pd.Series:
        """The table's row for a preset with some changes, scored on validation or test classes."""
        words = " ".join(f"{name}={value}" for name, value in changes.items())
        key = {"data": self.name, "scored_on": on, "preset": preset, "changes": words, "seed": seed}
        if (row := self.table.find(key)) is not None:
            return row
        manifest = self._tuning if on == "validation" else self._whole
        print(*key.values(), file=sys.stderr)
        values = preset_values(preset) | changes | {"seed": seed}
        params = parse_params(overlay(read_yaml(ROOT / "params.yaml"), values))
        progress = self.cache / "progress" / f"{digest(key, params.model_dump())}.pt"
        self.table.append(key | self._measure(manifest, params, progress))
        progress.unlink()
        return self.table.find(key)

    def _measure(self, manifest: pd.DataFrame, params: Params, progress: Path) -> dict[str, Any]:
        start, runtime = time.perf_counter(), Runtime.start("auto", workers=None)
        test = rows_of(manifest, "test")
        network, history = fit(manifest, params, runtime, self.cache, progress)
        cut = cut_backbone(network.backbone)
        trunk = Trunk(cut, runtime, self.cache, params.hardware.cache_gb)
        items = embed_rows(network, trunk, test)
        scores = _scores(network.graph, items, Task.of(test).answerable())
        seconds = round(time.perf_counter() - start)
        return {"epoch": history["kept"].idxmax(), "seconds": seconds} | scores

    @cached_property
    def _whole(self) -> pd.DataFrame:
        """As the pipeline splits it. Data with no split trains on the first half of its classes."""
        if self.source is None:
            raise UnfinishedError
        listing = list_custom(self.source, self.cache)
        if "split" not in listing:
            first = listing["label"].rank(method="dense") <= listing["label"].nunique() / 2
            listing["split"] = first.map({True: "train", False: "test"})
        return make_manifest(listing, seed=0, test_share=0.5, validation_share=0.125)[0]

    @cached_property
    def _tuning(self) -> pd.DataFrame:
        """The training half alone, with some of its classes in the place of the test set."""
        listing = self._whole.loc[self._whole["split"] != "test", ["path", "label"]]
        return make_manifest(listing, seed=0, test_share=TUNING_SHARE, validation_share=0)[0]


def _scores(graph: Graph, items: Embeddings, task: Task) -> dict[str, float]:
    """With three levels, also Recall@1 of AVSL's ablations, and with other numbers of edges."""
    metric = graph.metric()
    scores = mean_scores(query_scores(metric, items, task))
    if len(metric.mixing):
        others = ablations(metric, items)
        for k in EDGES:
            graph.kept_edges = min(k, graph.edges.shape[-1])
            others[f"k={k}"] = graph.metric(), items
        scores |= {name: task.recall(*other) for name, other in others.items()}
    return scores
