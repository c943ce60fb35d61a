"""The confidence metrics, against computations that take one query and one label at a time."""

import math

import numpy as np
import pandas as pd
import pytest
import torch
from torch.nn.functional import normalize

from pdml.confidence.posterior import USUAL_WEIGHTS, Posterior
from pdml.evaluation.confidence import confidences, thin_galleries, thinned_tasks, trust_metrics
from pdml.network.embeddings import Embeddings
from pdml.retrieval.task import Task
from tests.confidence.literal import literal_posterior
from tests.support import random_graph

GRAPH, POSTERIOR = random_graph(1, 16), Posterior(USUAL_WEIGHTS, math.log(10), 0.1)
LABELS = torch.arange(8).repeat(8)
TASK = Task.leave_one_out(LABELS)


@pytest.fixture
def items():
    vectors = normalize(torch.randn(8, 16)[LABELS] + 0.9 * torch.randn(64, 16))
    return Embeddings(vectors[:, None], torch.empty(64, 0, 16), 10 + torch.rand(64))


def believe(items, query, gallery):
    return literal_posterior(
        POSTERIOR, GRAPH, items[query], items[gallery], LABELS[gallery].tolist()
    )


def literal_answers(items, images, classes):
    """For each query: its label, whether that is absent, the likeliest label, and the answer."""
    for task in thinned_tasks(TASK, images, classes / 8):
        stocked = LABELS[task.gallery].tolist()
        assert sorted(map(stocked.count, set(stocked))) == [images] * classes
        assert sorted([*task.queries, *task.gallery]) == list(range(64))
        for query in task.queries:
            labels, _ = believe(items, query, task.gallery)
            label, best = LABELS[query].item(), max(labels, key=labels.get)
            yield label, label not in stocked, best, best if labels[best] >= 0.5 else None


def test_the_accuracies_on_thin_galleries_are_the_literal_ones(items):
    metrics = thin_galleries(GRAPH.metric(), items, TASK, POSTERIOR)
    for name, images in {"accuracy_1_image": 1, "accuracy_5_images": 5}.items():
        right = [best == label for label, _, best, _ in literal_answers(items, images, 8)]
        assert 0 < metrics[name] == pytest.approx(np.mean(right))
    mixed = list(literal_answers(items, 5, 6))
    good = [answer == (None if absent else label) for label, absent, _, answer in mixed]
    assert metrics["accuracy_with_absent"] == pytest.approx(np.mean(good))
    assert metrics["accuracy_always_no_match"] == pytest.approx(2 * 8 / (2 * 8 + 6 * 3))
    assert metrics["accuracy_always_no_match"] < metrics["accuracy_with_absent"] < 1


def test_the_calibration_error_is_the_literal_one(items):
    """With half of the queries absent, each counts once with its class and once without."""
    bins, right = [0.0] * 10, []
    for query in range(64):
        for is_hidden in torch.arange(64) == query, LABELS[query] == LABELS:
            gallery = torch.arange(64)[~is_hidden]
            top = LABELS[gallery[(items.vectors[gallery] @ items.vectors[query]).argmax()]].item()
            confidence = believe(items, query, gallery)[0][top]
            right.append(top == LABELS[query].item())
            bins[min(int(10 * confidence), 9)] += confidence - right[-1]
    metric = GRAPH.metric()
    table = confidences(metric, items, TASK, TASK.search(metric, items, 50), POSTERIOR)
    table = table.assign(right=right[::2], kappa=1, distance_1=1)
    metrics = trust_metrics(table, pd.Series(LABELS), 0.5)
    assert metrics["confidence_ece"] == pytest.approx(sum(map(abs, bins)) / 128, abs=1e-4)
