from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import beta
from torch.nn.functional import normalize

from pdml.confidence.fitting import Outcomes, development_rows, fit_on_validation
from pdml.confidence.posterior import Posterior
from pdml.confidence.threshold import NEVER, calibrated, find_threshold, least_queries
from pdml.evaluation.metrics import auroc
from pdml.evaluation.statistics import calibration_error
from pdml.evaluation.wrong_labels import find_suspects
from pdml.network.embeddings import Embeddings
from pdml.network.metric import Metric
from pdml.retrieval.task import Task

METRIC = Metric.euclidean()


def population(classes, each=24, least_noise=0.5, shared=0.0):
    """Images whose κ says how little noise they have."""
    labels = torch.arange(classes).repeat(each)
    noise = least_noise + 0.8 * torch.rand(len(labels), 1)
    centres = shared + torch.randn(classes, 24)
    vectors = normalize(centres[labels] + noise * torch.randn(len(labels), 24))
    items = replace(Embeddings.from_vectors(vectors), kappa=50 / noise[:, 0])
    return items, Task.leave_one_out(labels)


@pytest.fixture(scope="module")
def posterior():
    torch.manual_seed(0)
    return fit_on_validation(METRIC, *population(80), galleries=80, absent_share=0.5)


def half_absent(classes, images, labelled=True, **options):
    """About 1,200 queries, against galleries that hold half of their classes."""
    parts, rng = [], np.random.default_rng(0)
    for _ in range(max(1, 30 // classes)):
        items, task = population(2 * classes, **options)
        trial = task.thinned(torch.arange(classes), images, rng)
        present, absent = (
            trial.queries[side] for side in (trial.matches() > 0, trial.matches() == 0)
        )
        asking = torch.cat([present, absent[: len(present)]])
        parts.append(Outcomes.of(METRIC, items, replace(trial, queries=asking), labelled))
    return Outcomes.concatenate(parts)


@pytest.mark.parametrize("classes", [1, 5, 40])
@pytest.mark.parametrize("images", [1, 5, 15])
def test_it_holds_on_other_galleries_with_labels_and_without(posterior, classes, images):
    outcomes = half_absent(classes, images)
    table, distance = outcomes.table(posterior), outcomes.evidence.distances[:, 0]
    assert calibration_error(table["right"], table["probability"]) < 0.07
    assert auroc(table["absent"], table["unknown"]) > auroc(table["absent"], distance) - 0.01
    outcomes = half_absent(classes, images, labelled=False)
    right, sure = outcomes.is_right[:, 0], posterior(outcomes.evidence).confidence
    assert calibration_error(pd.Series(right), pd.Series(sure)) < 0.12


def test_the_fit_adapts_to_embeddings_that_all_lie_close_together():
    fitted = fit_on_validation(METRIC, *population(80, shared=0.8), galleries=40, absent_share=0.5)
    outcomes = half_absent(5, 5, shared=0.8)
    usual, own = (outcomes.table(each) for each in (Posterior(absent_share=0.5), fitted))
    assert calibration_error(own["right"], own["probability"]) < 0.08
    assert calibration_error(usual["right"], usual["probability"]) > 0.15


def test_too_little_data_gives_none_and_the_reason(caplog):
    assert fit_on_validation(METRIC, *population(2, 30), galleries=5, absent_share=0.1) is None
    assert "dataset.validation_share" in caplog.text


def test_only_validation_images_ask_and_no_test_image_takes_part(birds):
    rows = development_rows(birds)
    assert set(rows["split"][rows["is_query"]]) == {"validation"}
    assert "test" not in set(rows["split"])


def test_calibrating_mends_the_probabilities_and_keeps_its_promise():
    outcomes = half_absent(40, 5, each=60, least_noise=0.3)
    order = torch.randperm(len(outcomes.is_absent))
    refit = calibrated(Posterior(), outcomes[order[:400]], precision=0.9)
    fresh = outcomes[order[400:]].table(refit)
    assert calibration_error(fresh["right"], fresh["probability"]) < 0.05
    assert fresh["right"][fresh["answered"]].mean() > 0.9
    assert fresh["answered"].mean() > 0.25
    wrong = replace(outcomes, is_right=torch.zeros_like(outcomes.is_right))
    assert calibrated(Posterior(), wrong[order[:100]], precision=0.9).threshold == NEVER


@pytest.mark.parametrize(("low", "count"), [(0.0, 300), (0.0, 3000), (0.78, 300), (0.78, 3000)])
def test_a_threshold_falls_short_one_time_in_ten_at_most(low, count):
    """Probabilities are uniform from `low` and true, so a threshold t has precision (1 + t) / 2."""
    rng, thresholds = np.random.default_rng(0), []
    for _ in range(300):
        probability = rng.uniform(low, 1, count)
        thresholds.append(find_threshold(probability, rng.random(count) < probability, 0.9))
    found = np.array([each for each in thresholds if each is not None])
    assert (found < 0.8).sum() <= 0.1 * 300
    assert len(found) > 50 and np.median(found) < 0.93


@pytest.mark.parametrize("precision", [0.8, 0.95, 0.99])
def test_the_least_number_of_queries_is_that_of_the_exact_interval(precision):
    count = least_queries(precision)
    assert beta.ppf(0.1, count - 1, 1) < precision <= beta.ppf(0.1, count, 1)
    for size, expected in [(count, 0.5), (count - 1, None)]:
        assert find_threshold(np.full(size, 0.5), np.ones(size), precision) == expected


def test_planted_labels_lead_the_list_of_suspects():
    items, task = population(30, least_noise=0.2)
    labels, planted = task.labels.numpy().copy(), np.arange(0, 700, 50)
    labels[planted] = (labels[planted] + 7) % 30
    rows = pd.DataFrame({"path": range(len(labels)), "label": labels, "split": "", "sequence": ""})
    suspects = find_suspects(METRIC, items, rows, None).head(len(planted))
    assert suspects["path"].isin(planted).mean() > 0.9
    assert (suspects["likely_label"] == task.labels.numpy()[suspects["path"]]).mean() > 0.9
