"""`pdml compare` and `pdml check`, on real DVC experiments of a pipeline that writes scores."""

import json
import re
import shutil

import pandas as pd
import pytest

from pdml import PdmlError
from pdml.project.check import problems
from pdml.project.compare import compare, group_over_seeds
from pdml.project.presets import preset_values, set_params
from pdml.report.comparison import comparison_figure
from tests.pipeline.projects import Project
from tests.support import ROOT

SETTINGS = pd.DataFrame(
    {
        "seed": [0, 1, 1, 0],
        "loss.omega": [1, 1.0, 1, 10],
        "hardware.workers": [0, 2, 4, 0],
        "model.stages": [[-1]] * 4,
        "dataset.name": "custom",
        "test_set": "a",
        "run": ["baseline", "b", "c", "d"],
    }
)
SCORES = pd.DataFrame({"recall@1": [0.5, 0.7, 0.7, 0.9], "nmi": float("nan")})


def rows(comparison):
    return [line.split() for line in str(comparison).splitlines()]


def test_seeds_are_grouped_and_repeats_count_once():
    comparison = group_over_seeds(SETTINGS, SCORES, ["recall@1", "nmi"])
    assert rows(comparison) == [
        ["loss.omega", "seeds", "recall@1", "nmi", "runs"],
        ["1.0", "2", "0.6000", "±", "0.1414", "null", "baseline", "b", "c"],
        ["10.0", "1", "0.9000", "null", "d"],
    ]
    line = comparison_figure(comparison.scores).axes[0].lines[0]
    assert list(line.get_ydata()) == pytest.approx([0.6, 0.9])


@pytest.mark.parametrize("origin", ["test_set", "commit", "data_and_code"])
def test_runs_of_other_origins_are_never_averaged_together(origin):
    comparison = group_over_seeds(SETTINGS.assign(**{origin: list("abba")}), SCORES, ["recall@1"])
    assert comparison.scores["recall@1"]["count"].tolist() == [1, 1, 1]


def test_by_may_be_the_seed_or_a_param_that_does_not_vary():
    assert len(group_over_seeds(SETTINGS, SCORES, [], "seed").scores) == 3
    assert len(group_over_seeds(SETTINGS, SCORES, [], "dataset.name").scores) == 2


def test_an_unknown_metric_is_named():
    with pytest.raises(PdmlError, match="they have recall@1, nmi"):
        group_over_seeds(SETTINGS, SCORES, ["recall"])


@pytest.mark.parametrize(("value", "first"), [(0.4, "validation_map@r"), (None, "recall@1")])
def test_validation_leads_where_there_is_any(value, first):
    scores = SCORES.assign(**{"validation_map@r": value})
    assert group_over_seeds(SETTINGS, scores, []).scores.columns[0][0] == first


def test_two_presets_need_one_column_and_a_sweep_of_one_of_them_a_second():
    photos, laptop = preset_values("photos"), preset_values("laptop")
    settings = pd.DataFrame([photos, laptop, laptop | {"train.decay": 0.5}]).assign(seed=0, run="a")
    two, three = (group_over_seeds(settings[:n], SCORES[:n], []) for n in (2, 3))
    assert two.scores.index.names == ["model.backbone"]
    assert "model.image_size" in two.notes[0]
    assert three.scores.index.names == ["model.backbone", "train.decay"]
    assert three.scores["recall@1"]["count"].tolist() == [1, 1, 1]


def test_a_loss_with_arguments_of_its_own_is_a_row():
    own = {"loss.base": "custom.pull.Pull", "loss.arguments.margin": 0.2}
    settings = pd.DataFrame([{"loss.base": "proxy_anchor"}, own]).assign(seed=0, run="a")
    comparison = group_over_seeds(settings, SCORES[:2], [])
    assert [row[:2] for row in rows(comparison)[1:]] == [
        ["custom.pull.Pull", "0.2"],
        ["proxy_anchor", "null"],
    ]
    comparison_figure(comparison.scores).draw_without_rendering()


PIPELINE = """
stages:
  train:
    cmd: sh write.sh validation '"validation_map@r":OMEGA'
    params: [loss]
    deps: [write.sh]
    metrics: [{reports/validation.json: {cache: false}}]
  evaluate:
    cmd:
      - sh write.sh metrics '"recall@1":OMEGA,"map@r":0.5,"held_out":1'
      - sh write.sh evaluation '"test_set":"a","sizes":[1,2]'
    deps: [reports/validation.json]
    outs: [{reports/metrics.json: {cache: false}}, {reports/evaluation.json: {cache: false}}]
  attribute:
    cmd: sh write.sh attribution '"hiding":{"lead":{"low":OMEGA}}'
    params: [attribute]
    deps: [reports/metrics.json]
    outs: [{reports/attribution.json: {cache: false}}]
"""
WRITE = """omega=$(awk '$1 == "omega:" {print $2}' params.yaml)
mkdir -p reports && echo "{$2}" | sed "s/OMEGA/$omega/" > reports/$1.json
"""


@pytest.fixture(scope="module")
def swept(tmp_path_factory):
    """A baseline whose scores are 0.1, a whole experiment at 0.3, and only training at 0.7."""
    project = Project(tmp_path_factory.mktemp("swept"))
    (project / ".dvc").mkdir()
    (project / "stages").mkdir()
    for name in ["params.yaml", ".dvc/config", ".dvc/.gitignore"]:
        shutil.copy(ROOT / name, project / name)
    empty = dict.fromkeys(["stages/__init__.py", "stages/download.py"], "")
    for name, text in {"dvc.yaml": PIPELINE, "write.sh": WRITE, **empty}.items():
        (project / name).write_text(text)
    set_params(project / "params.yaml", {"loss.omega": 0.1})
    project.run("git init && dvc repro && git add -A && git commit -m baseline")
    project.run("dvc exp run -n whole -S loss.omega=0.3 && git checkout .")
    project.run("dvc exp run -n partial -S loss.omega=0.7 train && git checkout .")
    return project


@pytest.fixture
def project(swept, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(swept.folder, tmp_path / "copy"))
    return Project(tmp_path / "copy")


def test_the_baseline_is_a_row_and_a_run_shows_only_scores_that_it_made(project, run):
    assert rows(compare(["validation_map@r", "recall@1", "hiding.lead.low"]))[1:] == [
        ["0.1", "1", "0.1000", "0.1000", "0.1000", "baseline"],
        ["0.3", "1", "0.3000", "0.3000", "0.3000", "whole"],
        ["0.7", "1", "0.7000", "null", "null", "partial"],
    ]
    run("compare", "--by", "loss.omega")
    assert (project / "reports/compare.png").exists()


def test_after_a_commit_the_earlier_experiments_are_pointed_to(project):
    project.run("git commit --allow-empty -m later")
    assert compare().runs.tolist() == ["baseline"]
    assert compare().notes == ["Other commits have experiments (2): add --all-commits."]
    assert compare(all_commits=True).runs.tolist() == ["baseline", "whole", "partial"]
    set_params(project / "params.yaml", {"loss.omega": 0.9})
    project.run("git commit -am 'not run'")
    with pytest.raises(PdmlError, match=r"no scores .* --all-commits"):
        compare()


def test_check_finds_a_score_in_any_file_and_notices_when_it_is_stale(project):
    floors = {"validation_map@r": 0.2, "hiding.lead.low": 0.05, "test_set": 0}
    set_params(project / "params.yaml", {"check.floors": floors})
    assert [re.split("[,:]| from", problem)[0] for problem in problems("HEAD")] == [
        "validation_map@r is 0.1000",
        "test_set is missing",
    ]
    (project / "reports/attribution.json").write_text(
        json.dumps({"hiding": {"lead": {"low": 0.06}}})
    )
    found = " ".join(problems("HEAD"))
    assert "stale (attribute would" in found and "hiding.lead.low fell from 0.1000" in found
    with pytest.raises(PdmlError, match="revision 'nowhere'"):
        list(problems("nowhere"))
