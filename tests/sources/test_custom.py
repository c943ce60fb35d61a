import io
import tarfile
import zipfile

import pytest

from pdml.core.errors import PdmlError
from pdml.sources.custom import list_custom


def pack(path, names):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w") as archive:
            for name in names:
                archive.writestr(name, "x")
    else:
        with tarfile.open(path, "w" if path.suffix == ".tar" else "w:gz") as archive:
            for name in names:
                member = tarfile.TarInfo(name)
                member.size = 1
                archive.addfile(member, io.BytesIO(b"x"))
    return path


@pytest.mark.parametrize("name", ["photos.zip", "photos.tar", "photos.TAR.GZ"])
def test_an_archive_replaces_what_an_earlier_one_left(tmp_path, name):
    list_custom(pack(tmp_path / name, ["old/1.jpg", "older/1.jpg"]), tmp_path / "out")
    archive = pack(tmp_path / name, ["set/mésange/1.jpg", "set/wren/1.jpg"])
    assert list_custom(archive, tmp_path / "out")["label"].tolist() == ["mésange", "wren"]


def test_backslashes_in_a_zip_separate_folders(tmp_path):
    archive = pack(tmp_path / "photos.zip", ["a\\1.jpg", "b\\1.jpg"])
    assert list_custom(archive, tmp_path / "out")["label"].tolist() == ["a", "b"]


@pytest.mark.parametrize("name", ["photos.zip", "photos.tgz"])
def test_an_archive_cannot_write_outside_its_folder(tmp_path, name):
    archive = pack(tmp_path / name, ["a/1.jpg", "../../escaped.jpg"])
    with pytest.raises(PdmlError, match="outside the archive's folder"):
        list_custom(archive, tmp_path / "out")
    assert not list(tmp_path.rglob("*.jpg"))


@pytest.mark.parametrize(
    ("name", "kept"), [("a.zip", 100), ("a.tgz", -6), ("a.tgz", 20), ("a.tar", 2048)]
)
def test_a_cut_archive_leaves_nothing(tmp_path, name, kept):
    archive = pack(tmp_path / name, ["a/1.jpg", "b/1.jpg", "c/1.jpg"])
    archive.write_bytes(archive.read_bytes()[:kept])
    with pytest.raises(PdmlError, match="Get a new copy"):
        list_custom(archive, tmp_path / "out")
    assert not list(tmp_path.rglob("*.jpg"))


def test_folders_and_csv_files_are_told_apart(tmp_path):
    for label in "ab":
        (tmp_path / label).mkdir()
        (tmp_path / label / "1.jpg").touch()
    (tmp_path / "labels.CSV").write_text("path,label\na/1.jpg,robin\n")
    assert list_custom(tmp_path, tmp_path / "out")["label"].tolist() == ["a", "b"]
    assert list_custom(tmp_path / "labels.CSV", tmp_path / "out")["label"].tolist() == ["robin"]


def test_other_paths_are_refused(tmp_path):
    with pytest.raises(PdmlError, match="does not exist"):
        list_custom(tmp_path / "labels.xlsx", tmp_path / "out")
    (tmp_path / "labels.xlsx").touch()
    with pytest.raises(PdmlError, match="Save a spreadsheet as"):
        list_custom(tmp_path / "labels.xlsx", tmp_path / "out")
