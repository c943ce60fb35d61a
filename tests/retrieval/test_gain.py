import numpy as np
import pandas as pd
import pytest
from scipy.stats import t, ttest_1samp

from pdml.retrieval.gain import paired_interval


def draw(rng, sizes, gain=0.1):
    """Differences in which each class has a gain of its own."""
    labels = np.repeat(np.arange(len(sizes)), sizes)
    values = gain + rng.normal(0, 0.15, len(sizes))[labels] + rng.normal(0, 0.1, len(labels))
    return pd.Series(values), pd.Series(labels)


def test_the_interval_is_that_of_a_literal_loop():
    differences, labels = draw(np.random.default_rng(0), [3, 9, 4, 20, 7, 2])
    mean, squares = sum(differences) / 45, 0
    for label in range(6):
        squares += (
            sum(d - mean for d, of in zip(differences, labels, strict=True) if of == label) ** 2
        )
    margin = t.ppf(0.975, 5) * (6 / 5 * squares) ** 0.5 / 45
    expected = {"mean": mean, "low": mean - margin, "high": mean + margin}
    assert paired_interval(differences, labels) == pytest.approx(expected, abs=1e-6)


def test_with_equal_classes_it_is_the_t_test_of_their_means():
    differences, labels = draw(np.random.default_rng(1), [6] * 12)
    interval = paired_interval(differences, labels)
    expected = ttest_1samp(differences.groupby(labels).mean(), 0).confidence_interval()
    assert (interval["low"], interval["high"]) == pytest.approx(expected, abs=1e-6)


def test_it_covers_the_true_gain_95_times_in_100():
    rng = np.random.default_rng(2)
    intervals = [paired_interval(*draw(rng, rng.integers(5, 15, 10))) for _ in range(400)]
    assert 0.91 < np.mean([each["low"] < 0.1 < each["high"] for each in intervals]) < 0.98


def test_classes_that_agree_by_chance_or_one_class_prove_nothing():
    differences = pd.Series([1.0, 0, 0, 0] * 2)
    assert paired_interval(differences, pd.Series(list("aaaabbbb")))["low"] < 0
    assert paired_interval(differences, pd.Series(["a"] * 8)) == {
        "mean": 0.25,
        "low": -1,
        "high": 1,
    }
