import shutil

import pandas as pd
import pytest
import timm

from studies import runs
from studies.measure import manifests, measure
from studies.plan import STUDIES, Setting
from studies.runs import RUNS, Run, Table
from tests.support import ROOT, TINY


def test_validation_chooses_and_an_edited_preset_finds_no_old_run(tmp_path, monkeypatch):
    setting = Setting("photos", {}, [{"loss.omega": omega} for omega in (1, 2, 3)], seeds=2)
    for expected in (["validation"] * 3, ["test"] * 2, []):
        table = Table(tmp_path / "runs.csv")
        scores = setting.scores("toy", table)
        assert [run.scored_on for run in table.missing.values()] == expected
        for run in table.missing.values():
            table.append(
                run, {"map@r": 1 - abs(run.changes["loss.omega"] - 2), "recall@1": run.seed}
            )
    assert scores[["map@r", "recall@1"]].to_numpy().tolist() == [[1, 0], [1, 1]]
    edited = runs.preset_values("photos") | {"train.epochs": 77}
    monkeypatch.setattr(runs, "_values", lambda _: edited)
    assert setting.scores("toy", table).empty


def test_tuning_keeps_boxes_and_sequences_and_sees_no_test_class(birds, tmp_path):
    box = {"x_1": 0, "y_1": 0, "x_2": 100, "y_2": 100}
    rows = birds[["path", "label"]].assign(**box, sequence=birds.index // 2)
    rows.to_csv(tmp_path / "labels.csv", index=False)
    found = manifests(tmp_path / "labels.csv", tmp_path)
    test_classes = set(found["test"].query("split == 'test'")["label"])
    assert test_classes == set(sorted(set(birds["label"]))[10:])
    assert test_classes.isdisjoint(found["validation"]["label"])
    tuning = found["validation"].query("split == 'test'")
    assert tuning["x_2"].eq(100).all() and tuning["sequence"].value_counts().min() >= 2


@pytest.mark.parametrize("preset", ["photos", "peer"])
def test_a_run_is_scored(preset, birds, weights, tmp_path, monkeypatch):
    create, local = timm.create_model, {"pretrained_cfg_overlay": {"file": str(weights)}}
    monkeypatch.setattr(timm, "create_model", lambda name, **given: create(name, **local | given))
    scores = pd.Series(measure(Run("toy", "test", preset, TINY, 0), birds, tmp_path))
    assert 0 < scores["map@r"] <= scores["r_precision"] <= 1
    if preset == "photos":
        assert scores["kappa_auroc"] != scores["norm_auroc"] and "k=8" in scores


@pytest.mark.parametrize("name", STUDIES)
def test_the_docs_show_the_committed_runs(name, tmp_path):
    table = Table(shutil.copyfile(RUNS, tmp_path / "runs.csv"))
    text = STUDIES[name].markdown(name, table)
    assert not table.missing
    assert any(text in page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
