import pandas as pd
import pytest
import torch
from torch.nn.functional import normalize, one_hot

from pdml.network.embeddings import Embeddings
from pdml.training import validation
from tests.support import random_network


@pytest.mark.parametrize(("telling", "expected"), [(2, 1), (1, 0.1)])
def test_the_level_that_tells_the_classes_apart_gets_the_say(birds, monkeypatch, telling, expected):
    rows, network = birds[:48], random_network()
    levels = torch.randn(48, 3, 16)
    levels[:, telling] += 4 * one_hot(torch.tensor(pd.factorize(rows["label"])[0]), 16)
    items = Embeddings(normalize(levels, dim=2), torch.zeros(48, 2, 16), torch.ones(48))
    monkeypatch.setattr(validation, "embed_rows", lambda *_: items)
    network.graph.edges.copy_(torch.eye(16))
    network.graph.set_reliability(0, 0.99)
    chosen = validation.validate(network, None, rows, [0.6, 1, 0.1])
    assert chosen.pop("reliability") == expected
    assert validation.validate(network, None, rows, []) == pytest.approx(chosen)
    if expected == 1:
        distances = network.graph.metric().distance(items[:, None], items)
        torch.testing.assert_close(distances, torch.cdist(items.vectors, items.vectors) ** 2)


def test_the_metrics_are_the_kept_epochs_or_null():
    history = pd.DataFrame({"recall@1": [0.1, 0.5, 0.4], "map@r": [0, 0.3, 0.2], "kept": [0, 1, 0]})
    expected = {"validation_recall@1": 0.5, "validation_map@r": 0.3}
    assert validation.validation_metrics(history) == expected
    assert validation.validation_metrics(history[["kept"]]) == dict.fromkeys(expected)
