"""A project as `pdml init` of 0.2.0 wrote it, upgraded, run, and given a loss of its own."""

import re
import shutil

import pytest

from pdml.project.presets import set_params
from pdml.sources.toybirds import draw_toybirds
from tests.pipeline.projects import Project, ran
from tests.support import PATCHES, ROOT, TINY


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory, weights):
    project = Project(tmp_path_factory.mktemp("upgraded"))
    shutil.unpack_archive(ROOT / "tests/stored/project-0.2.0.tar.xz", project.folder, filter="data")
    project.run("git init && git add -A && git commit -m old && pdml upgrade")
    photos = tmp_path_factory.mktemp("photos")
    draw_toybirds(photos, species=20, images=5, seed=0)
    data = {"dataset.name": "custom", "dataset.path": str(photos / "images")}
    set_params(project / "params.yaml", TINY | PATCHES | data | {"model.weights": str(weights)})
    project.output = project.run("dvc repro && git add -A && git commit -m run")
    return project


def test_it_runs_and_ships_a_model_that_has_learned_every_class(upgraded):
    assert ran(upgraded.output)[-2:] in (["refit", "plot"], ["plot", "refit"])
    assert "has learned all 20 classes" in upgraded.output
    measured, shipped = (
        upgraded.json(f"data/{name}/model.json") for name in ("held_out_model", "model")
    )
    assert measured["weights_sha256"] != shipped["weights_sha256"]
    assert upgraded.json("reports/metrics.json")["held_out"] == 1
    assert {"custom/__init__.py", "reports/summary.json"} <= set(
        upgraded.run("git ls-files").split()
    )
    assert "up to date" in upgraded.run("pdml upgrade")


def test_the_docs_loss_goes_from_its_file_to_a_row_of_compare(upgraded):
    page = (ROOT / "docs/own-method.md").read_text()
    (upgraded / "custom/pull.py").write_text(re.search("```py\n(.*?)```", page, re.S)[1])
    add, experiment, compare = re.search("```sh\n(.*?)\n```", page, re.S)[1].splitlines()
    upgraded.run(f"{add} && {experiment} --temp evaluate")
    [row] = [line for line in upgraded.run(compare).splitlines() if "custom.pull.Pull" in line]
    assert "null" not in row and re.search(r"0\.\d{4}", row)
    assert "train" in upgraded.stale()  # because of the new file alone
