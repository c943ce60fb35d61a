"""A project made by the built wheel, outside the checkout, on a user's own photographs."""

import json
import shutil
import sys
import zipfile

import pytest

from pdml.project.presets import set_params
from pdml.sources.toybirds import draw_toybirds
from tests.pipeline.projects import Project
from tests.support import ROOT, TINY


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    Project(ROOT).run(f"'{sys.executable}' -m build --wheel --no-isolation --outdir '{folder}'")
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder / "site")
    return folder / "site"


def test_from_init_to_search(site, weights, tmp_path):
    project = Project(tmp_path, library=site)
    listing = draw_toybirds(project / "photos", species=3, images=12, seed=0)
    names = dict(zip(listing["label"].unique(), ["<b>$x_1^$", "=1+1", "007"], strict=True))
    listing = listing.assign(label=listing["label"].map(names))
    listing[["path", "label"]].to_csv(project / "labels.csv", index=False)
    assert str(site) in project.run("python -c 'import pdml; print(pdml.__file__)'")

    project.run("pdml init . --data labels.csv")
    assert "reg4_dinov2" in (project / "params.yaml").read_text()
    assert "never overwritten" in project.run("pdml init .", fails=True)
    set_params(project / "params.yaml", TINY | {"model.weights": str(weights)})
    assert "too few classes" in project.run("dvc repro")
    assert project.stale() == set()
    assert "&lt;b&gt;$x_1^$" in (project / "reports/index.html").read_text()
    assert "'=1+1" in (project / "reports/classes.csv").read_text()

    first, last = listing["path"].iloc[[0, -1]]
    project.run(f"pdml index labels.csv --out gallery && pdml explain {first} {last} --out why.png")
    (project / "query.jpg").write_bytes((project / last).read_bytes() + b"\0")  # not its own file
    [answer] = json.loads(project.run("pdml search query.jpg --gallery gallery --json"))
    assert (answer["matches"][0]["path"], answer["matches"][0]["label"]) == (last, "007")
    assert project.run("pdml search nothing.jpg --gallery gallery", fails=True).count("\n") == 1

    # Neither is a file that dvc.yaml names.
    shutil.copy(first, last)
    (site / "pdml/report/style.py").write_text((site / "pdml/report/style.py").read_text() + "\n")
    assert project.stale() == {"split", "plot"}
