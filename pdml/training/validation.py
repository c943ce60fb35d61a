"""Scoring a network on the validation images, and choosing by those scores.

Validation often has only a hundred images, so the best score is mostly luck. Each choice therefore
has a default, which is left only if another option gains more than its paired error.
"""

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import TypeVar

import pandas as pd

from pdml.network.embeddings import Embeddings
from pdml.network.metric import Metric
from pdml.network.network import Network
from pdml.retrieval.gain import paired_interval
from pdml.retrieval.reranking import SHORTLIST, patch_scores
from pdml.retrieval.scores import query_scores, ranking_scores
from pdml.retrieval.task import Task

SCORES = ["recall@1", "map@r"]
Option = TypeVar("Option")
Weights = tuple[float, float]
"""The shares of the distance that go to the patches' appearance and geometry."""
_NO_PATCHES = 0.0, 0.0
_NEARLY_ALWAYS = 0.9
_ONE_STANDARD_ERROR = 0.68


def score_queries(metric: Metric, items: Embeddings, task: Task) -> pd.DataFrame:
    """Each query's `SCORES` and its `class`."""
    return _with_classes(query_scores(metric, items, task), task)


def _with_classes(scores: pd.DataFrame, task: Task) -> pd.DataFrame:
    columns = {"recall@1": scores["rank"].eq(1).astype(float), "map@r": scores["map@r"]}
    return pd.DataFrame(columns).assign(**{"class": task.labels.numpy()[scores.index]})


def choose(scores: Mapping[Option, pd.DataFrame], coverage: float = 0.95) -> Option:
    """The first option, unless another beats it clearly: then the one with the best mean score.

    Args:
        scores: the `score_queries` of each option, on the same queries.
        coverage: that of the interval beyond which a gain in either of the `SCORES` is clear.
    """
    default, *others = scores
    gains = (scores[option][name] - scores[default][name] for option in others for name in SCORES)
    if any(paired_interval(gain, scores[default]["class"], coverage)["low"] > 0 for gain in gains):
        return max(scores, key=lambda option: _mean_score(scores[option]))
    return default


def _mean_score(scores: pd.DataFrame) -> float:
    return scores[SCORES].mean().mean()


def choose_reliability(
    network: Network, items: Embeddings, task: Task, choices: list[float]
) -> tuple[float, pd.DataFrame]:
    """Set the top level's reliability to one of `choices`, and return it with its scores.

    The training loss cannot choose it: on the training classes the top level is always the best.
    """

    def scores_with(reliability: float) -> pd.DataFrame:
        graph = copy.deepcopy(network.graph)
        graph.set_reliability(-1, reliability)
        return score_queries(graph.metric(), items, task)

    scores = {reliability: scores_with(reliability) for reliability in choices}
    network.graph.set_reliability(-1, chosen := choose(scores))
    return chosen, scores[chosen]


def choose_patch_weights(
    metric: Metric, items: Embeddings, task: Task, choices: list[Weights]
) -> Weights | None:
    """Choose the weights of appearance and geometry. Return None if patches do not help.

    No weights suit all kinds of images, so a gain of one standard error outweighs the default. On
    a few classes, a 95% interval can be too wide to show a gain of ten points.
    """
    scores = _scores_by_weights(metric, items, task, [*choices, _NO_PATCHES])
    without, chosen = scores.pop(_NO_PATCHES), choose(scores, _ONE_STANDARD_ERROR)
    return chosen if _mean_score(scores[chosen]) > _mean_score(without) else None


def patches_look_useless(metric: Metric, items: Embeddings, task: Task, weights: Weights) -> bool:
    """Whether the embedding alone is nearly always right, and patches raise neither score."""
    scores = _scores_by_weights(metric, items, task, [weights, _NO_PATCHES])
    mixed, without = (each[SCORES].mean() for each in scores.values())
    return bool(without["recall@1"] >= _NEARLY_ALWAYS and (mixed <= without).all())


def _scores_by_weights(
    metric: Metric, items: Embeddings, task: Task, choices: list[Weights]
) -> dict[Weights, pd.DataFrame]:
    task, matcher = task.answerable(), metric.matcher
    assert matcher is not None
    found = task.search(replace(metric, matcher=None), items, SHORTLIST)
    shortlist = found.indices.where(found.distances.isfinite(), -1)
    matched = patch_scores(metric, items[task.queries], items[task.gallery], shortlist)

    def scores_with(appearance: float, geometry: float) -> pd.DataFrame:
        weighted = replace(matcher, appearance=appearance, geometry=geometry)
        order = weighted.mix(found.distances, matched).argsort(stable=True)
        ranked = ranking_scores(task.hits(found).gather(1, order), task.matches())
        return _with_classes(ranked.set_axis(task.queries.tolist()), task)

    return {weights: scores_with(*weights) for weights in choices}


def validation_metrics(history: pd.DataFrame) -> dict[str, float | None]:
    """The kept epoch's scores, named for DVC's tables. None without validation images."""
    kept = history.loc[history["kept"].idxmax()]
    return {f"validation_{name}": round(kept[name], 6) if name in kept else None for name in SCORES}
