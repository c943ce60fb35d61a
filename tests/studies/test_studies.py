import shutil
from pathlib import Path

import pandas as pd
import pytest

from studies import runner
from studies.plan import STUDIES, tune
from studies.runner import Runner, UnfinishedError
from studies.summary import summary
from studies.table import RUNS, Table
from tests.support import CONVOLUTIONAL, RESNET, ROOT, TINY


@pytest.mark.parametrize("best", [1, 2, 3, 4])
def test_tuning_finds_the_peak_in_three_validation_runs(best):
    seen = set()

    def run(preset, changes, on, seed):
        seen.add((changes["rate"], on))
        return {"map@r": -abs(changes["rate"] - best)}

    assert tune(run, "laptop", {}, "rate", [1, 2, 3, 4]) == {"rate": best}
    assert [on for _, on in seen] == ["validation"] * 3


def test_runs_are_recorded_once_and_tuning_never_sees_a_test_class(
    birds, weights_of, tmp_path, monkeypatch
):
    fit, manifests = runner.fit, []
    monkeypatch.setattr(runner, "fit", lambda *given: manifests.append(given[0]) or fit(*given))
    folder, table = Path(birds["path"][0]).parents[1], Table(tmp_path / "runs.csv")
    changes = TINY | CONVOLUTIONAL | {"model.weights": str(weights_of(RESNET))}
    run = Runner("toy", folder, table, tmp_path)
    tested, tuned = (run("laptop", changes, on, seed=0) for on in ("test", "validation"))
    test_classes = set(manifests[0].query("split == 'test'")["label"])
    assert test_classes == set(sorted(set(birds["label"]))[10:])
    assert test_classes.isdisjoint(manifests[1]["label"])
    assert tested["k=4"] == tested["recall@1"] != tuned["recall@1"]

    later = Runner("toy", None, Table(table.path), tmp_path)
    pd.testing.assert_series_equal(later("laptop", changes, "test", seed=0), tested)
    with pytest.raises(UnfinishedError):
        later("laptop", changes, "test", seed=1)
    assert len(manifests) == len(pd.read_csv(table.path)) == 2


@pytest.mark.parametrize("study", STUDIES)
def test_the_docs_show_the_committed_runs(study, tmp_path):
    table = Table(shutil.copyfile(RUNS, tmp_path / "runs.csv"))
    runners = [Runner(name, None, table, tmp_path) for name in ("birds", "cars")]
    assert all(list(STUDIES[study](run)) for run in runners)
    assert summary(study, runners) in (ROOT / "docs/studies.md").read_text(encoding="utf-8")
