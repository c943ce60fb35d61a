from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import beta, binom
from torch.nn.functional import normalize

from pdml.confidence.evidence import Classes, evidence_for
from pdml.confidence.fitting import Outcomes, development_rows, fit_on_validation, refit
from pdml.confidence.posterior import USUAL_WEIGHTS, Posterior
from pdml.confidence.threshold import (
    cross_validated,
    find_threshold,
    highest_precision,
    least_queries,
)
from pdml.evaluation.metrics import auroc
from pdml.evaluation.statistics import calibration_error
from pdml.evaluation.wrong_labels import find_suspects, read_suspects
from pdml.images.manifest import BOX_COLUMNS, write_table
from pdml.network.embeddings import Embeddings
from pdml.network.metric import Metric
from pdml.retrieval.search import search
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
    assert calibration_error(table["right"], table["probability"]) < 0.1
    assert auroc(table["absent"], table["unknown"]) > auroc(table["absent"], distance) - 0.03
    outcomes = half_absent(classes, images, labelled=False)
    right, sure = outcomes.is_right[:, 0], posterior(outcomes.evidence).confidence
    assert calibration_error(pd.Series(right), pd.Series(sure)) < 0.12


def test_the_fit_adapts_to_embeddings_that_all_lie_close_together():
    fitted = fit_on_validation(METRIC, *population(80, shared=0.8), galleries=40, absent_share=0.5)
    outcomes = half_absent(20, 5, shared=0.8)
    usual, own = (outcomes.table(each) for each in (Posterior(absent_share=0.5), fitted))
    assert calibration_error(own["right"], own["probability"]) < 0.1
    assert calibration_error(usual["right"], usual["probability"]) > 0.12


def test_it_still_answers_where_all_similarities_are_lower():
    """As when each class has one picture from a studio, and the queries from a shop."""
    outcomes = half_absent(40, 1, least_noise=0.2)
    evidence = outcomes.evidence
    lower = {"distances": 2 - 0.7 * (2 - evidence.distances), "to_mean": 0.7 * evidence.to_mean}
    faded = replace(outcomes, evidence=replace(evidence, **lower))
    before, after = (each.table(Posterior()).query("right") for each in (outcomes, faded))
    assert after["answered"].mean() > 0.6 * before["answered"].mean() > 0.3


def test_a_model_that_learned_the_gallerys_classes_needs_more_evidence():
    outcomes = half_absent(20, 5)
    usual, learned = (
        outcomes.table(each) for each in (Posterior(), Posterior().for_learned_classes())
    )
    assert (learned["unknown"] >= usual["unknown"]).all() and learned["right"].equals(
        usual["right"]
    )
    assert learned["answered"].sum() < usual["answered"].sum()


def test_too_little_data_keeps_the_usual_weights_and_says_so(caplog):
    fitted = fit_on_validation(METRIC, *population(2, 30), galleries=5, absent_share=0.1)
    assert fitted.weights == USUAL_WEIGHTS and "usual weights" in caplog.text


def test_only_validation_images_ask_and_no_test_image_takes_part(birds):
    rows = development_rows(birds)
    assert set(rows["split"][rows["is_query"]]) == {"validation"}
    assert "test" not in set(rows["split"])


def test_calibrating_mends_the_probabilities_and_keeps_its_promise():
    outcomes = half_absent(40, 5, each=60, least_noise=0.3)
    order = torch.randperm(len(outcomes))
    queries = outcomes[order[:400]]
    threshold = find_threshold(cross_validated(Posterior(), queries), 0.9)
    fresh = outcomes[order[400:]].table(replace(refit(Posterior(), queries), threshold=threshold))
    assert calibration_error(fresh["right"], fresh["probability"]) < 0.05
    assert fresh["right"][fresh["answered"]].mean() > 0.9
    assert fresh["answered"].mean() > 0.25
    wrong = replace(queries, is_right=torch.zeros_like(queries.is_right))
    assert highest_precision(cross_validated(Posterior(), wrong[:100])) is None


def test_without_absent_queries_the_threshold_stays_high_and_strangers_are_turned_away():
    outcomes = half_absent(20, 5)
    present, strangers = outcomes[~outcomes.is_absent][:200], outcomes[outcomes.is_absent]
    threshold = find_threshold(cross_validated(Posterior(), present), 0.5)
    fitted = replace(refit(Posterior(), present), threshold=threshold)
    assert threshold >= 0.5 and strangers.table(fitted)["answered"].mean() < 0.3


def test_a_query_as_a_stranger_is_a_search_without_its_class():
    items, task = population(12, 4)
    simulated = Outcomes.of(METRIC, items, task).as_strangers().table(Posterior())
    searched = Outcomes.of(METRIC, items, replace(task, groups=task.labels)).table(Posterior())
    pd.testing.assert_frame_equal(simulated, searched, atol=0.01)


def drawn_answers(rng, count, low, truth=None):
    probability = np.sort(rng.uniform(low, 1, count))[::-1]
    right = rng.random(count) < (probability if truth is None else truth)
    return pd.DataFrame({"probability": probability, "right": right})


@pytest.mark.parametrize(("low", "count"), [(0.0, 300), (0.0, 3000), (0.78, 300), (0.78, 3000)])
def test_a_threshold_falls_short_one_time_in_ten_at_most(low, count):
    """Probabilities are uniform from `low` and true, so a threshold t has precision (1 + t) / 2."""
    rng = np.random.default_rng(0)
    thresholds = [find_threshold(drawn_answers(rng, count, low), 0.9) for _ in range(200)]
    found = np.array([each for each in thresholds if each is not None])
    assert (found < 0.8).sum() <= binom.ppf(0.99, 200, 0.1)
    assert len(found) > 50 and np.median(found) < 0.94


def test_misleading_probabilities_do_not_raise_the_risk():
    rng = np.random.default_rng(0)
    found = [find_threshold(drawn_answers(rng, 300, 0.8, truth=0.899), 0.9) for _ in range(500)]
    assert 0.03 < np.mean([each is not None for each in found]) < 0.12


def test_early_mistakes_do_not_end_the_test():
    answers = pd.DataFrame({"probability": np.linspace(0.98, 0.94, 200), "right": True})
    answers.loc[[0, 3, 7, 20, 40, 55], "right"] = False
    assert find_threshold(answers, 0.9) == 0.94
    assert 0.9 < highest_precision(answers) < beta.ppf(0.1, 194, 7)


@pytest.mark.parametrize("precision", [0.8, 0.95, 0.99])
def test_the_least_number_of_queries_is_that_of_the_exact_interval(precision):
    count = least_queries(precision)
    assert beta.ppf(0.1, count - 1, 1) < precision <= beta.ppf(0.1, count, 1)
    for size, expected in [(count, 0.5), (count - 1, None)]:
        answers = pd.DataFrame({"probability": [0.5] * size, "right": True})
        assert find_threshold(answers, precision) == expected


def test_planted_labels_lead_the_list_of_suspects(tmp_path):
    items, task = population(45, each=16, least_noise=0.2)
    labels, planted = task.labels.numpy().copy(), np.arange(0, 700, 50)
    labels[planted] = (labels[planted] + 7) % 45
    rows = pd.DataFrame({"path": range(len(labels)), "label": labels, "split": "", "sequence": ""})
    edges = pd.array([row if row % 3 else None for row in range(len(rows))], "Int64")
    rows = rows.assign(**dict.fromkeys(BOX_COLUMNS, edges))
    posterior = Posterior(USUAL_WEIGHTS)
    write_table(find_suspects(METRIC, items, rows, posterior), tmp_path / "suspects.csv")
    suspects = read_suspects(tmp_path / "suspects.csv").astype({"path": int, "likely_path": int})
    assert len(suspects) > 5 and suspects["path"][:5].isin(planted).all()
    assert suspects["odds"].is_monotonic_decreasing and suspects["probability"].min() > 0.5
    assert suspects["x_1"].tolist() == edges[suspects["path"]].tolist()
    assert suspects["likely_y_2"].tolist() == edges[suspects["likely_path"]].tolist()
    for row, likely, odds in suspects[["path", "likely_label", "odds"]][:3].to_numpy():
        others = np.delete(np.arange(len(rows)), row)
        classes = Classes.of(labels[others], items[others])
        found = search(METRIC, items[row], items[others], len(others))
        belief = posterior(evidence_for(METRIC, items[row], classes, found=found))
        own = belief.labels[0, labels[others][belief.evidence.indices[0]] == labels[row]].max()
        assert int(likely) == task.labels[row]
        assert odds == pytest.approx((belief.labels.max() / own).item(), rel=0.01)
