import pandas as pd
import pytest

from pdml import PdmlError
from pdml.project.compare import as_text, group_over_seeds, headline
from pdml.report.comparison import comparison_figure

SETTINGS = pd.DataFrame(
    {
        "seed": [0, 1, 1, 0],
        "loss.omega": [1, 1.0, 1, 10],
        "hardware.workers": [0, 2, 4, 0],
        "model.stages": [[-1]] * 4,
        "test_set": ["a"] * 4,
    }
)
METRICS = pd.DataFrame({"recall@1": [0.5, 0.7, 0.7, 0.9], "nmi": [None] * 4})


def test_seeds_are_grouped_and_repeats_count_once():
    groups = group_over_seeds(SETTINGS, METRICS, ["recall@1", "nmi"])
    rows = [line.split() for line in as_text(groups).splitlines()[1:]]
    assert rows == [["1.0", "2", "0.6000", "±", "0.1414", "null"], ["10.0", "1", "0.9000", "null"]]
    line = comparison_figure(groups["recall@1"], "recall@1", "loss.omega").axes[0].lines[0]
    assert list(line.get_ydata()) == pytest.approx([0.6, 0.9])


def test_other_test_sets_are_never_averaged_together():
    groups = group_over_seeds(SETTINGS.assign(test_set=list("abba")), METRICS, ["recall@1"])
    assert groups["recall@1"]["count"].tolist() == [1, 1, 1]


def test_an_unknown_metric_is_named():
    with pytest.raises(PdmlError, match="they have recall@1, nmi"):
        group_over_seeds(SETTINGS, METRICS, ["recall"])


def test_validation_leads_where_there_is_any():
    assert headline(METRICS.assign(**{"validation_map@r": 0.4})) == ["validation_map@r", "recall@1"]
    assert headline(METRICS.assign(**{"validation_map@r": None})) == ["recall@1"]
