"""Projects as `pdml init` of earlier releases wrote them, without their git folders."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from pdml import PdmlError
from pdml.project.params import load_params, read_yaml
from pdml.project.template import template_files
from pdml.project.upgrade import upgrade
from tests.support import ROOT


@pytest.fixture
def project(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("project-0.1.0.tar.xz"), tmp_path, filter="data")
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_an_upgrade_keeps_the_users_values_and_loses_no_edit(project):
    additions = {
        "params.yaml": "# my note\n",
        "dvc.yaml": "\n  mine:\n    cmd: echo mine\n",
        ".gitignore": "!/notes.md\n",
        "stages/train.py": "print('my edit')\n",
    }
    for name, text in additions.items():
        (project / name).write_text((project / name).read_text() + text)
    text = (project / "params.yaml").read_text().replace("name: toybirds", "name: custom")
    text = re.sub(r"path: \S+", f"path: {project / 'photos'}", text, count=1)
    (project / "params.yaml").write_text(text)
    before = read_yaml(project / "params.yaml")
    with pytest.raises(PdmlError, match="pdml upgrade"):
        load_params(project / "params.yaml")

    assert "stages/train.py" in " ".join(upgrade(project))
    params = load_params(project / "params.yaml").model_dump()
    for section in ("model", "loss", "train", "augment"):
        assert {key: params[section][key] for key in before[section]} == before[section]
    assert not params["model"]["learned_kappa"]
    assert params["dataset"]["path"] == "photos"
    assert read_yaml(project / "dvc.yaml")["stages"]["download"]["always_changed"]
    [kept] = project.glob("before-upgrade-*")
    for name, text in additions.items():
        assert text in ((kept if name.endswith(".py") else project) / name).read_text()
    template = template_files()
    assert (project / "stages/embed.py").read_text() == template["stages/embed.py"]
    assert (
        "reports/validation.json"
        in read_yaml(project / "dvc.yaml")["stages"]["train"]["metrics"][0]
    )
    assert set(template[".gitignore"].split("\n")) <= set(
        (project / ".gitignore").read_text().split("\n")
    )

    upgraded = contents(project)
    assert not list(upgrade(project))
    assert contents(project) == upgraded


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0"])
def test_git_sees_exactly_the_new_pipeline_after_an_upgrade(tmp_path, release):
    archive = Path(__file__).with_name(f"project-{release}.tar.xz")
    shutil.unpack_archive(archive, tmp_path, filter="data")
    list(upgrade(tmp_path))
    (tmp_path / "custom/__pycache__").mkdir()
    (tmp_path / "custom/__pycache__/pull.pyc").touch()
    command = "git init -q && git add -A && git ls-files stages custom"
    seen = subprocess.check_output(command, shell=True, cwd=tmp_path, text=True).split()
    assert set(seen) == {name for name in template_files() if name.startswith(("stages", "custom"))}
    stages = read_yaml(tmp_path / "dvc.yaml")["stages"]
    assert stages == read_yaml(ROOT / "dvc.yaml")["stages"]
    assert not list(upgrade(tmp_path))


def test_what_the_user_tracks_with_dvc_stays_visible_and_a_gallery_does_not(project):
    for name in ["sets/2024/photos.dvc", "gallery/items.safetensors"]:
        (project / name).parent.mkdir(parents=True)
        (project / name).touch()
    subprocess.run("git init -q && git add sets", shell=True, cwd=project, check=True)
    list(upgrade(project))
    asking = "git check-ignore --no-index sets/2024/photos.dvc gallery/items.safetensors"
    ignored = subprocess.run(asking.split(), cwd=project, capture_output=True, text=True).stdout
    assert ignored == "gallery/items.safetensors\n"


def test_a_project_with_a_wrong_param_is_left_as_it_was(project):
    path = project / "params.yaml"
    path.write_text(path.read_text().replace("epochs: 4", "epochs: many"))
    before = contents(project)
    with pytest.raises(PdmlError, match=r"train\.epochs"):
        list(upgrade(project))
    assert contents(project) == before
    with pytest.raises(PdmlError, match="no project"):
        list(upgrade(project / "stages"))
