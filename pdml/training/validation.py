"""Scoring a network on the validation images, which also choose how much say each level has."""

import copy

import pandas as pd

from pdml.network.inference import embed_rows
from pdml.network.metric import Graph
from pdml.network.network import Network
from pdml.network.trunk import Trunk
from pdml.retrieval.scores import mean_scores, query_scores
from pdml.retrieval.task import Task

SCORES = ("recall@1", "map@r")


def validate(
    network: Network, trunk: Trunk, rows: pd.DataFrame, choices: list[float]
) -> dict[str, float]:
    """Give the top level the `reliability` among `choices` with the best MAP@R, and the scores.

    The training loss cannot choose it: on its own classes the top level is always the best.
    Of equals the first is taken. With no choices, or one level, the network stays as it is.
    """
    items, task, graph = embed_rows(network, trunk, rows), Task.of(rows), network.graph

    def scores(graph: Graph) -> dict[str, float]:
        means = mean_scores(query_scores(graph.metric(), items, task))
        return {name: means[name] for name in SCORES}

    def trial(reliability: float) -> dict[str, float]:
        changed = copy.deepcopy(graph)
        changed.set_reliability(-1, reliability)
        return scores(changed) | {"reliability": reliability}

    if not choices or len(network.projections) == 1:
        return scores(graph)
    best = max(map(trial, choices), key=lambda row: row["map@r"])
    graph.set_reliability(-1, best["reliability"])
    return best


def validation_metrics(history: pd.DataFrame) -> dict[str, float | None]:
    """The kept epoch's scores, named for DVC's tables. None without validation images."""
    kept = history.loc[history["kept"].idxmax()]
    return {f"validation_{name}": round(kept[name], 6) if name in kept else None for name in SCORES}
