import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

from pdml.core.spreadsheet import write_spreadsheet
from pdml.evaluation.statistics import bootstrap_interval, calibration_error, recall_interval


@pytest.mark.parametrize("hits", [0, 30, 100])
def test_the_interval_is_wilsons_where_classes_do_not_differ(hits):
    right, labels = pd.Series(np.arange(100) < hits), pd.Series(np.arange(100) % 10)
    expected = binomtest(hits, 100).proportion_ci(method="wilson")
    assert recall_interval(right, labels) == pytest.approx(expected)


def test_the_interval_covers_the_truth_where_classes_differ():
    rng, labels = np.random.default_rng(0), pd.Series(np.arange(30).repeat(20))
    draws = (pd.Series(rng.random(600) < rng.beta(1.2, 0.8, 30)[labels]) for _ in range(300))
    covered = [
        low < 0.6 < high for low, high in (recall_interval(right, labels) for right in draws)
    ]
    assert 0.9 < np.mean(covered) < 0.99


def test_calibration_error_weighs_bins_by_their_counts():
    right, sure = pd.Series([True, False, True, False]), pd.Series([1.0, 0.9, 0.95, 0.2])
    assert calibration_error(right, sure) == pytest.approx(0.75 * (0.95 - 2 / 3) + 0.25 * 0.2)


def test_labels_do_not_become_formulas(tmp_path):
    table = pd.DataFrame({"label": ["=1+1", "@a", "-x", "é"], "value": [-1.0, 0, 1, 2]})
    write_spreadsheet(table, tmp_path / "t.csv")
    lines = (tmp_path / "t.csv").read_text("utf-8-sig").split()
    assert lines[1:] == ["'=1+1,-1", "'@a,0", "'-x,1", "é,2"]


def test_the_interval_of_a_small_calibration_error_holds_it():
    table = pd.DataFrame({"confidence": 0.5, "right": np.arange(100) < 50})

    def error(rows):
        return calibration_error(rows["right"], rows["confidence"])

    low, high = bootstrap_interval(error, table, pd.Series(np.arange(100) // 4))
    assert low == error(table) == 0 < high
