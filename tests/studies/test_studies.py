import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from scipy import stats

from pdml.core.runtime import Runtime
from pdml.images.manifest import rows_of
from pdml.sources.benchmarks import BENCHMARKS
from studies import runs
from studies.__main__ import main
from studies.measure import manifests, measure
from studies.plan import STUDIES
from studies.runs import RUNS, Run, Table
from studies.shapes import recovery
from studies.short import train_briefly
from studies.study import Arm, Claim, verdict
from tests.support import PATCHES, RESNET, ROOT, TINY

SMALL = {"model.backbone": RESNET, "model.image_size": 64, "model.embedding_size": 16}
SMALL |= {"train.epochs": 2, "train.min_steps": 0, "train.batch_size": 16}
SMALL |= {"train.precision": "fp32", "train.warmup_epochs": 0}


@pytest.fixture
def shrunk(weights_of):
    """Makes an arm of a paper's recipe train in a second."""
    small = SMALL | {"model.weights": str(weights_of(RESNET))}
    return lambda arm: replace(arm, changes=arm.changes | small)


def test_validation_chooses_in_rounds_and_an_edited_preset_matches_no_run(tmp_path, monkeypatch):
    rounds = [[{"loss.omega": n} for n in (1, 2, 3)], [{"loss.draws": n} for n in (5, 6)]]
    arm = Arm("photos", {"loss.draws": 5}, rounds)
    for expected in (["validation"] * 3, ["validation"], ["test"] * 2, []):
        table = Table(tmp_path / "runs.csv")
        scores = arm.scores("toy", table, seeds=2)
        assert [run.scored_on for run in table.missing.values()] == expected
        for run in table.missing.values():
            score = run.changes["loss.draws"] - abs(run.changes["loss.omega"] - 2)
            table.append(run, {"map@r": score, "recall@1": run.seed})
    assert scores[["map@r", "recall@1"]].to_numpy().tolist() == [[6, 0], [6, 1]]
    values = runs.preset_values("photos")
    monkeypatch.setattr(runs, "recipe_hash", runs.recipe_hash.__wrapped__)
    for edit, count in [({"a.new_option": False}, 2), ({"train.epochs": 77}, 0)]:
        monkeypatch.setattr(runs, "preset_values", lambda _, edit=edit: values | edit)
        assert len(arm.scores("toy", table, seeds=2)) == count


def test_a_claim_pairs_the_seeds_that_both_arms_finished():
    a, b = pd.Series([0.50, 0.62, 0.71, 0.9]), pd.Series([0.69, 0.49, 0.59], index=[2, 0, 1])
    results = {"a": a.to_frame("score"), "b": b.to_frame("score")}
    cells = Claim("", ("a", "score"), ("b", "score")).cells("toy", results)
    low, high = stats.ttest_rel([50, 62, 71], [49, 59, 69]).confidence_interval()
    assert (cells["our gain"], cells["95% interval"]) == ("+2.0", f"{low:+.1f} to {high:+.1f}")
    intervals = [(0.1, 0.5), (-1, 1), (-1, 3), (-2, -1)]
    assert [verdict(*each, 2) for each in intervals] == ["holds", "fails", "cannot tell", "fails"]


@pytest.mark.parametrize("name", ["nivmf", "avsl"])
def test_every_arm_of_a_paper_gets_as_many_tuning_runs(name):
    for data in STUDIES[name].data:
        assert len({tuple(map(len, a.rounds)) for a in STUDIES[name].arms(data).values()}) == 1


@pytest.mark.parametrize("name", STUDIES)
def test_every_arm_has_valid_params(name):
    for data in STUDIES[name].data[-2:]:
        for arm in STUDIES[name].arms(data).values():
            assert Run(data, "test", arm.training, arm.preset, arm.changes, 3).params.seed == 3


def test_tuning_keeps_boxes_and_sequences_and_sees_no_test_class(birds, tmp_path):
    box = {"x_1": 0, "y_1": 0, "x_2": 100, "y_2": 100}
    rows = birds[["path", "label"]].assign(**box, sequence=birds.index // 2)
    rows.to_csv(tmp_path / "labels.csv", index=False)
    found = manifests("toy", tmp_path / "labels.csv", tmp_path)
    test_classes = set(found["test"].query("split == 'test'")["label"])
    assert test_classes == set(sorted(set(birds["label"]))[10:])
    assert test_classes.isdisjoint(found["validation"]["label"])
    tuning = found["validation"].query("split == 'test'")
    assert tuning["x_2"].eq(100).all() and tuning["sequence"].value_counts().min() >= 2


@pytest.mark.parametrize("training", ["pipeline", "baseline"])
def test_a_run_is_scored(training, birds, weights, tmp_path, monkeypatch):
    create, local = timm.create_model, {"pretrained_cfg_overlay": {"file": str(weights)}}
    monkeypatch.setattr(timm, "create_model", lambda name, **given: create(name, **local | given))
    scores = measure(Run("toy", "test", training, "photos", TINY | PATCHES, 0), birds, tmp_path, 0)
    assert 0 < scores["map@r"] <= scores["r_precision"] <= 1
    assert ("top_level" in scores) == (training == "pipeline")


def test_a_short_run_of_avsl_scores_its_ablations(shrunk, birds, tmp_path):
    arm = shrunk(STUDIES["avsl"].arms("birds")["AVSL"])
    run = Run("toy", "test", "short", arm.preset, arm.changes, 0)
    scores = measure(run, birds, tmp_path, 0)
    assert set(STUDIES["avsl"].columns) <= set(scores)
    assert scores["top_level"] == scores["level3"] and scores["anisotropy"] == 0


def test_the_authors_parametrisation_steps_k_itself(shrunk, birds):
    arm = shrunk(STUDIES["nivmf"].arms("birds")["EL-nivMF, the authors' K"])
    params = Run("toy", "test", arm.training, arm.preset, arm.changes, 0).params
    [loss] = train_briefly(rows_of(birds, "train"), params, Runtime(), direct_k=True)[0].losses
    torch.testing.assert_close(loss.log_concentrations().exp(), loss.log_kappa)
    assert 0.1 < (loss.log_kappa - params.loss.proxy_kappa).abs().max() < 2


def test_proxies_stay_rounder_under_the_authors_parametrisation():
    authors, ours = (recovery(128, direct_k, steps=100) for direct_k in (True, False))
    assert 0 < 3 * authors["anisotropy"] < ours["anisotropy"]


def test_one_command_prints_a_papers_table(shrunk, birds, tmp_path, monkeypatch, capsys):
    """On toybirds laid out as Stanford Online Products. One arm fails, and the rest are kept."""
    monkeypatch.chdir(tmp_path)
    rows = birds.assign(number=np.unique(birds["label"], return_inverse=True)[1] + 1)
    halves = dict(list(rows.groupby(np.where(rows["number"] <= 10, "train", "test"))))
    Path("sop").mkdir()
    for name, half in halves.items():
        lines = ["image_id class_id super_class_id path"]
        for index, row in half.iterrows():
            shutil.copy(row["path"], f"sop/{index}.jpg")
            lines.append(f"{index} {row['number']} 1 {index}.jpg")
        Path(f"sop/Ebay_{name}.txt").write_text("\n".join(lines))
    counts = {f"{name}_images": len(half) for name, half in halves.items()}
    monkeypatch.setitem(BENCHMARKS, "sop", replace(BENCHMARKS["sop"], train_classes=10, **counts))
    study = STUDIES["avsl-table"]
    arms = {title: shrunk(arm) for title, arm in study.arms("sop").items()}
    monkeypatch.setitem(STUDIES, "avsl-table", replace(study, data=["sop"], arms=lambda _: arms))
    command = ["avsl-table", "--sop", "sop", "--table", "runs.csv", "--jobs", "2"]

    arms["broken"] = Arm("sop-avsl", {"train.epochs": -1})
    with pytest.raises(SystemExit, match=r"these runs failed:\n.*train\.epochs is -1"):
        main(command)
    del arms["broken"]
    main(command)
    finished = pd.read_csv("runs.csv").set_index("changes")["recall@1"]
    recall = 100 * finished[~finished.index.str.contains("margin|levels")].item()
    assert len(finished) == 4
    assert f"| sop | ProxyAnchor + AVSL | 79.6 | {recall:.1f} |" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["presets", "nivmf", "avsl"])
def test_the_docs_show_the_committed_runs(name, tmp_path):
    study, table = STUDIES[name], Table(shutil.copyfile(RUNS, tmp_path / "runs.csv"))
    presets = {arm.preset for data in study.data for arm in study.arms(data).values()}
    if presets.isdisjoint(row["preset"] for row in table.rows.values()):
        pytest.skip("no run of this study is committed")
    texts = study.tables(table)
    assert not table.missing
    for text in texts:
        assert any(text in page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
