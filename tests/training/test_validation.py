import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.functional import normalize, one_hot

from pdml.network.embeddings import Embeddings
from pdml.retrieval.task import Task
from pdml.training import validation
from tests.support import random_network


@pytest.mark.parametrize(("telling", "expected"), [(2, 1), (1, 0.1)])
def test_the_level_that_tells_the_classes_apart_gets_the_weight(birds, telling, expected):
    task, network = Task.of(birds[:96]), random_network()
    levels = torch.randn(96, 3, 16)
    levels[:, telling] += 4 * one_hot(task.labels, 16)
    items = Embeddings(normalize(levels, dim=2), torch.zeros(96, 2, 16), torch.ones(96))
    network.graph.edges.copy_(torch.eye(16))
    network.graph.set_reliability(0, 0.99)
    chosen, scores = validation.choose_reliability(network, items, task, [0.6, 1, 0.1])
    assert chosen == expected
    assert validation.score_queries(network.graph.metric(), items, task).equals(scores)
    if expected == 1:
        distances = network.graph.metric().distance(items[:, None], items)
        torch.testing.assert_close(distances, torch.cdist(items.vectors, items.vectors) ** 2)


@pytest.mark.parametrize(("gain", "least", "most"), [(0, 0, 0.12), (0.15, 0.9, 1)])
def test_the_default_is_left_for_a_real_gain_and_seldom_for_noise(gain, least, most):
    rng, classes = np.random.default_rng(0), np.arange(10).repeat(10)

    def scores(gain):
        noise = rng.normal(0, 0.05, 10)[classes] + rng.normal(0, 0.1, 100)
        share = 0.5 + gain + noise
        return pd.DataFrame({"map@r": share, "recall@1": (share > 0.5) * 1.0, "class": classes})

    chosen = [validation.choose({0: scores(0), 1: scores(0), 2: scores(gain)}) for _ in range(100)]
    assert least <= np.mean(np.array(chosen) > 0) <= most


def test_a_clear_gain_in_recall_lets_the_best_mean_win():
    classes = np.arange(10).repeat(10)

    def scores(recall, precision):
        return pd.DataFrame({"map@r": precision, "recall@1": recall, "class": classes})

    uneven = np.where(classes < 5, 1.0, 0.2)  # better on average, but not clearly
    options = {"default": scores(0.5, 0.5), "uneven": scores(0.5, uneven)}
    assert validation.choose(options) == "default"
    assert validation.choose(options | {"clear": scores(0.55, 0.5)}) == "uneven"
    assert validation.choose(options | {"clear": scores(0.7, 0.5)}) == "clear"


@pytest.mark.parametrize(("gain", "expected"), [(0.03, (0.15, 0.15)), (0.1, (0.0, 0.95))])
def test_patch_weights_follow_a_gain_of_one_standard_error(monkeypatch, gain, expected):
    classes = np.arange(10).repeat(10)
    uneven = np.where(classes < 5, 0.2, -0.2)  # a standard error of 0.067
    recalls = {(0.15, 0.15): 0.5, (0.0, 0.95): 0.5 + gain + uneven, (0.0, 0.0): 0.4}
    scores = {
        weights: pd.DataFrame({"map@r": recall / 2, "recall@1": recall, "class": classes})
        for weights, recall in recalls.items()
    }
    monkeypatch.setattr(validation, "_scores_by_weights", lambda *_: scores)
    assert validation.choose_patch_weights(None, None, None, list(scores)[:2]) == expected


def test_patches_stay_if_they_add_more_recall_than_they_cost_in_precision(monkeypatch):
    pairs = {(0.15, 0.15): (0.55, 0.43), (0.0, 0.95): (0.65, 0.39), (0.0, 0.0): (0.5, 0.4)}
    scores = {
        weights: pd.DataFrame({"recall@1": recall, "map@r": precision, "class": range(10)})
        for weights, (recall, precision) in pairs.items()
    }
    monkeypatch.setattr(validation, "_scores_by_weights", lambda *_: scores)
    assert validation.choose_patch_weights(None, None, None, list(pairs)[:2]) == (0.0, 0.95)


def test_the_metrics_are_the_kept_epochs_or_null():
    history = pd.DataFrame({"recall@1": [0.1, 0.5, 0.4], "map@r": [0, 0.3, 0.2], "kept": [0, 1, 0]})
    expected = {"validation_recall@1": 0.5, "validation_map@r": 0.3}
    assert validation.validation_metrics(history) == expected
    assert validation.validation_metrics(history[["kept"]]) == dict.fromkeys(expected)
