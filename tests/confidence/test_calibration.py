from dataclasses import replace

import pandas as pd
import pytest
import torch
from torch.nn.functional import normalize

from pdml.confidence.calibration import NEIGHBOURS, calibrate, calibration_rows
from pdml.evaluation.metrics import auroc
from pdml.evaluation.statistics import calibration_error
from pdml.models.embeddings import Embeddings
from pdml.models.metric import Metric
from pdml.retrieval.scores import Task
from pdml.retrieval.search import search

METRIC = Metric.euclidean()


def population(classes, each=12):
    """Images whose κ says how little noise they have."""
    labels = torch.arange(classes).repeat(each)
    noise = 0.4 + 1.2 * torch.rand(len(labels), 1)
    vectors = normalize(torch.randn(classes, 16)[labels] + noise * torch.randn(len(labels), 16))
    return replace(Embeddings.from_vectors(vectors), kappa=50 / noise[:, 0]), Task.leave_one_out(
        labels
    )


@pytest.fixture(scope="module")
def calibration():
    torch.manual_seed(0)
    return calibrate(METRIC, *population(60), galleries=100, absent_share=0.05)


@pytest.mark.parametrize(("classes", "each"), [(8, 40), (100, 12), (150, 4)])
@pytest.mark.parametrize("labelled", [True, False])
def test_it_carries_over_to_other_galleries(calibration, classes, each, labelled):
    items, task = population(classes, each)
    found, labels = task.search(METRIC, items, NEIGHBOURS), task.labels if labelled else None
    right, sure = task.hits(found)[:, 0].numpy(), calibration(items.kappa, found, labels)
    assert auroc(right, sure) > 0.75
    if labelled or each == 12:  # without labels it assumes validation's images a class
        assert calibration_error(pd.Series(right), pd.Series(sure)) < 0.15
    absent = replace(task, groups=task.labels).search(METRIC, items, NEIGHBOURS)
    assert calibration(items.kappa, absent, labels).mean() < sure[right].mean() - 0.1


@pytest.mark.parametrize("size", [1, 2, 5])
def test_tiny_galleries_get_probabilities(calibration, size):
    items, task = population(3)
    found = search(METRIC, items[10:], items[:size], NEIGHBOURS)
    sure = calibration(items.kappa[10:], found, task.labels[:size])
    assert ((sure > 0) & (sure < 1)).all()


def test_too_little_data_gives_none_and_the_reason(caplog):
    assert calibrate(METRIC, *population(2, 30), galleries=5, absent_share=0.1) is None
    assert "dataset.validation_share" in caplog.text


def test_only_validation_images_ask_and_no_test_image_takes_part(birds):
    rows = calibration_rows(birds)
    assert set(rows["split"][rows["is_query"]]) == {"validation"}
    assert "test" not in set(rows["split"])
