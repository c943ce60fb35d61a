"""A project that `pdml init` made, while its photographs change, move and are shared."""

import json
import shutil

import pytest

from pdml.project.presets import set_params
from pdml.sources.toybirds import draw_toybirds
from tests.pipeline.projects import Project, ran
from tests.support import TINY


@pytest.fixture(scope="module")
def finished(tmp_path_factory, weights):
    """Its class folders are links, and they and its weights are named by relative paths."""
    project = Project(tmp_path_factory.mktemp("own"))
    draw_toybirds(project / "drive", species=5, images=8, seed=0)
    (project / "photos").mkdir()
    for folder in sorted((project / "drive/images").iterdir())[:4]:
        (project / "photos" / folder.name).symlink_to(f"../drive/images/{folder.name}")
    shutil.copy(weights, project / "weights.safetensors")
    project.run("pdml init . --data photos")
    changes = {"model.weights": "weights.safetensors", "train.epochs": 1}
    set_params(project / "params.yaml", TINY | changes | {"check.floors": {"recall@1": 0}})
    project.run(f"dvc remote add -d store '{tmp_path_factory.mktemp('store')}'")
    project.run("dvc repro evaluate && git add -A && git commit -m run && dvc push evaluate -d")
    return project


@pytest.fixture
def project(finished, tmp_path):
    shutil.copytree(finished.folder, tmp_path / "copy", symlinks=True)
    return Project(tmp_path / "copy")


def test_a_copy_reads_its_own_photographs_and_sees_into_links(project):
    assert ran(project.run("dvc repro evaluate && pdml check")) == ["download"]
    first, *_, unlinked = sorted((project / "drive/images").iterdir())
    shutil.copy(unlinked / "000.jpg", first / "new.jpg")
    assert "stale (split" in project.run("pdml check", fails=True)
    (project / "photos/late").symlink_to(unlinked)
    assert ran(project.run("dvc repro split")) == ["download", "split"]
    manifest = (project / "data/manifest.csv").read_text()
    assert f"\n{first.name}/new.jpg," in manifest
    assert "\nlate/001.jpg," in manifest


def test_an_old_lock_file_brings_back_no_old_manifest(project):
    first, *_, other = sorted((project / "drive/images").iterdir())
    manifests = set()
    for name in ["000.jpg", "001.jpg"]:
        shutil.copy(other / name, first / "000.jpg")
        project.run("git checkout dvc.lock && dvc repro split")
        manifests.add((project / "data/manifest.csv").read_text())
    assert len(manifests) == 2


def test_a_colleague_with_the_photographs_elsewhere_retrains_nothing(finished, tmp_path):
    shutil.copytree(finished / "photos", tmp_path / "elsewhere")
    Project(tmp_path).run(f"git clone '{finished.folder}' clone")
    clone = Project(tmp_path / "clone")
    shutil.copy(finished / "weights.safetensors", clone.folder)
    set_params(clone / "params.yaml", {"dataset.path": str(tmp_path / "elsewhere")})
    output = clone.run("dvc pull evaluate -d && pdml check && dvc repro evaluate")
    assert ran(output) == ["download"]
    assert clone.run("git status --short") == " M params.yaml\n"


def test_an_experiment_in_a_temporary_copy_finds_relative_paths_and_commits_only_numbers(project):
    for name in ["labels.csv", "photos/clip.mov", "photos/a.xmp", "gallery/model/model.json"]:
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text("private")
    assert ran(project.run("dvc exp run --temp -S seed=1 train")) == ["download", "train"]
    project.run("git add -A && git commit --allow-empty -m more")
    committed = set(project.run("git log --all --name-only --format=").split())
    reports = {"validation.json", "summary.json", "metrics.json", "evaluation.json", "history.csv"}
    assert {name for name in committed if not name.startswith(("stages/", "custom/", "."))} == {
        *("dvc.yaml", "dvc.lock", "params.yaml", "data/custom/.gitignore"),
        *(f"reports/{name}" for name in reports),
    }


def test_other_weights_retrain_and_an_image_replaced_midway_is_noticed(project):
    first, *_, other = sorted((project / "drive/images").iterdir())
    with (project / "weights.safetensors").open("ab") as file:
        file.write(b" ")
    project.run("dvc repro download")
    assert "train" in json.loads(project.run("dvc status --json"))
    shutil.copy(other / "000.jpg", first / "000.jpg")
    assert "000.jpg changed while" in project.run("dvc repro -s train", fails=True)
