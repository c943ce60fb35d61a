"""The real pipeline, on a tiny configuration in a copy of the checkout."""

import os
import re
import shutil
import signal
from pathlib import Path

import pandas as pd
import pytest
import torch

import pdml
from pdml.images.manifest import read_table, rows_of, with_root
from pdml.network.embeddings import Embeddings
from pdml.project.presets import preset_values, set_params
from tests.pipeline.projects import Project, ran
from tests.support import CONVOLUTIONAL, RESNET, ROOT, TINY

FILES = ["dvc.yaml", "params.yaml", ".dvc/config", ".dvc/.gitignore", ".dvcignore", ".gitignore"]
WEIGHTS = "data/checkpoint/weights.safetensors"
RETRAIN = "dvc repro --force --single-item train"  # or DVC would restore the finished run


@pytest.fixture(scope="module")
def finished(tmp_path_factory, weights_of):
    """With a ResNet, which learns much more than a ViT from random weights."""
    weights = weights_of(RESNET)
    project = Project(tmp_path_factory.mktemp("checkout"))
    for name in ["pdml", "stages", "custom"]:
        shutil.copytree(ROOT / name, project / name)
    for name in [*FILES, "data/custom/.gitignore"]:
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / name, project / name)
    shutil.copy(weights, project / "data")
    changes = {"model.weights": f"data/{weights.name}", "train.epochs": 3, "train.min_steps": 120}
    changes |= CONVOLUTIONAL
    set_params(project / "params.yaml", preset_values("quickstart") | TINY | changes)
    project.output = project.run("git init && dvc repro && git add -A && git commit -m run")
    return project


@pytest.fixture
def project(finished, tmp_path):
    shutil.copytree(finished.folder, tmp_path / "copy", symlinks=True)
    return Project(tmp_path / "copy")


def interrupt(project, action):
    """Start training afresh, and act once its first epoch is done."""
    process = project.start(f"exec {RETRAIN}")
    assert any("epoch 1:" in line for line in process.stdout)
    action(process)
    return process.communicate(timeout=300)[0]


def kill(process):
    os.killpg(process.pid, signal.SIGKILL)


def test_a_run_writes_what_it_promises(finished, monkeypatch):
    assert ran(finished.output) == [
        "download",
        "split",
        "train",
        "embed",
        "evaluate",
        "attribute",
        "refit",
        "plot",
    ]
    assert "reports/index.html" in finished.output
    metrics = finished.json("reports/metrics.json")
    fixed = [
        "recall@8",
        "map@r",
        "map@1000",
        "nmi",
        "r_auroc",
        "confidence_auroc",
        "confidence_ece",
    ]
    assert all(0 <= metrics[name] <= 1 for name in [*fixed, *metrics])
    assert metrics["map@r"] > metrics["untrained_map@r"] + 0.1
    assert pd.read_csv(finished / "reports/history.csv")["epoch"].tolist() == [0, 1, 2, 3]
    assert finished.json("reports/attribution.json")["pointing"]["chance"] > 0
    assert f"{metrics['recall@1']:.1%}" in (finished / "reports/index.html").read_text()

    monkeypatch.chdir(finished.folder)
    root = Path(finished.json("data/root.json"))
    manifest = with_root(read_table(finished / "data/manifest.csv"), root)
    assert manifest.groupby("label")["split"].nunique().max() == 1
    test, model = rows_of(manifest, "test"), pdml.load("data/model", "cpu")
    items = model.embed(test["path"])
    stored = Embeddings.load(finished / "data/embeddings/test.safetensors")
    for name in ("levels", "kappa"):  # a spread jumps when rounding moves a channel's maximum
        torch.testing.assert_close(
            getattr(items, name), getattr(stored, name), rtol=5e-3, atol=1e-3
        )
    nearest = model.distance(stored, stored).fill_diagonal_(torch.inf).argmin(1)
    served = model.distance(items, items).fill_diagonal_(torch.inf).argmin(1)
    assert (served != nearest).sum() <= 1  # the pipeline rounds the trunk's output to 16 bits
    right = test["label"].to_numpy()[nearest] == test["label"]
    assert metrics["recall@1"] == pytest.approx(right.mean(), abs=1e-6)


def test_only_what_an_edit_can_affect_is_stale(project):
    assert ran(project.run("dvc repro")) == ["download"]
    for name in [
        "report/style",
        "confidence/posterior",
        "gallery/index",
        "project/params",
        "cli/answers",
    ]:
        with (project / f"pdml/{name}.py").open("a") as file:
            file.write("\n")
    set_params(project / "params.yaml", {"evaluate.ks": [1, 5], "hardware.workers": 1})
    assert project.stale() == {"embed", "evaluate", "attribute", "refit", "plot"}


def test_an_experiment_retrains_and_can_be_compared(project):
    output = project.run("dvc exp run -S loss.omega=10")
    assert ran(output) == ["download", "train", "embed", "evaluate", "attribute", "refit", "plot"]
    assert "map@r" in project.run("dvc metrics diff")
    assert len(project.run("dvc metrics diff --all").splitlines()) <= 21
    baseline, row = map(str.split, project.run("pdml compare --by loss.omega").splitlines()[1:3])
    assert baseline[-1] == "baseline"
    assert row[2] == f"{project.json('reports/validation.json')['validation_map@r']:.4f}"
    assert row[-2] == f"{project.json('reports/metrics.json')['map@r']:.4f}"


def test_a_wrong_param_stops_the_run_by_name(project):
    output = project.run("dvc exp run -S loss.distance=cosine", fails=True)
    assert "loss.distance is 'cosine': should be 'el_nivmf'" in output


def test_a_killed_run_resumes_to_the_same_weights(project, finished):
    interrupt(project, kill)
    assert not (project / WEIGHTS).exists()
    assert re.search("resuming after epoch [12]", project.run(RETRAIN))
    assert (project / WEIGHTS).read_bytes() == (finished / WEIGHTS).read_bytes()
    assert not list((project / ".cache/progress").glob("*.pt"))


def test_an_edit_during_training_fails_and_the_next_run_starts_afresh(project):
    output = interrupt(
        project, lambda _: set_params(project / "params.yaml", {"train.lr.backbone": 0.002})
    )
    assert "params.yaml changed while the pipeline ran" in output
    assert list((project / ".cache/progress").glob("*.pt"))
    output = project.run("dvc repro train")
    assert "epoch 0: before training" in output
    assert "resuming" not in output


def test_check_gates_on_floors_drops_test_sets_and_staleness(project):
    assert "pass" in project.run("pdml check --against HEAD")
    assert "revision 'nowhere'" in project.run("pdml check --against nowhere", fails=True)

    def commit(name, old, new):
        (project / name).write_text(re.sub(old, new, (project / name).read_text()))
        project.run(f"git commit -m edit {name} && git checkout HEAD~ -- {name}")

    commit("reports/metrics.json", r'"map@r": [\d.]+', '"map@r": 1')
    assert "map@r fell from 1.0000" in project.run("pdml check --against HEAD", fails=True)
    commit("reports/evaluation.json", '"test_set": "', '"test_set": "x')
    assert "another test set" in project.run("pdml check --against HEAD", fails=True)
    set_params(project / "params.yaml", {"check.floors": {"map@r": 1, "recall@3": 0}, "seed": 5})
    output = project.run("pdml check", fails=True)
    assert all(
        words in output for words in ["below its floor", "recall@3 is missing", "stale (train"]
    )
    (project / "reports/metrics.json").unlink()
    assert "missing" in project.run("pdml check", fails=True)


def test_the_docs_examples_run(project, run, monkeypatch):
    monkeypatch.chdir(project.folder)
    shutil.copytree(project.json("data/root.json"), "photos")
    for name, path in zip(
        ["query.jpg", "other.jpg"], (project / "photos").glob("*/000.jpg"), strict=False
    ):
        shutil.copy(path, name)
    run("index", "photos", "--out", "gallery")
    run("export", "--out", "model.onnx")
    run("export", "--gallery", "gallery", "--out", "rows.parquet")
    pages = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
    examples = {page: re.findall(r"```python\n(.*?)```", page.read_text(), re.S) for page in pages}
    assert sum(map(len, examples.values())) >= 5
    for page, blocks in examples.items():
        exec(compile("\n".join(blocks), page.name, "exec"), {})
