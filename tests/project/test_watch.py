import subprocess
from fnmatch import fnmatchcase
from pathlib import Path

from pdml.data.images import READABLE, UNREADABLE
from pdml.project.watch import keep_out_of_git, place_to_watch
from tests.support import ROOT


def test_images_are_watched_by_their_folder_or_else_every_time(tmp_path, monkeypatch):
    for name in ["project", "photos/a", "photos/b", "elsewhere"]:
        (tmp_path / name).mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    images = ["../photos/a/1.jpg", "../photos/b/2.jpg"]
    assert place_to_watch(images) == tmp_path / "photos"
    assert place_to_watch([*images, "../elsewhere/3.jpg"]) == Path("dvc.lock")


def test_a_folder_in_the_project_is_ignored_once_whatever_its_name(tmp_path):
    subprocess.run(["git", "init", "-q"], cwd=tmp_path, check=True)
    folder = tmp_path / "my [best] photos*"
    folder.mkdir()
    (folder / "a.heic").touch()
    for _ in range(2):
        keep_out_of_git(folder, tmp_path)
    status = subprocess.run(
        ["git", "status", "--short"], cwd=tmp_path, capture_output=True, text=True
    )
    assert status.stdout == "?? .gitignore\n"
    assert (tmp_path / ".gitignore").read_text().count("best") == 1


def test_git_ignores_every_kind_of_photograph():
    names = [f"x/a{case(end)}" for end in READABLE | UNREADABLE for case in (str.lower, str.upper)]
    patterns = (ROOT / ".gitignore").read_text().split()
    assert [name for name in names if not any(fnmatchcase(name, p) for p in patterns)] == []
