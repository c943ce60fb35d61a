import errno
import io
import os
import shutil
import tarfile
import zipfile
from types import SimpleNamespace

import pytest

from pdml.core.errors import PdmlError
from pdml.sources import archives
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
    assert len(list(tmp_path.rglob("*.jpg"))) == 2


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


def test_a_zip_from_windows_may_have_accents(tmp_path):
    archive = pack(tmp_path / "photos.zip", ["caf#/1.jpg", "tea/1.jpg"])
    archive.write_bytes(archive.read_bytes().replace(b"caf#", "café".encode("cp850")))
    assert list_custom(archive, tmp_path / "out")["label"].tolist() == ["café", "tea"]


@pytest.mark.parametrize("name", ["a.zip", "a.tgz"])
def test_an_archive_must_fit_its_limit_and_the_disk(tmp_path, monkeypatch, name):
    archive = pack(tmp_path / name, [f"a/{number}.jpg" for number in range(50)])
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=20_000))
    with pytest.raises(PdmlError, match="free on the disk"):
        list_custom(archive, tmp_path / "out")
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED", 0)
    monkeypatch.setattr(archives, "MAX_GROWTH", 2)
    with pytest.raises(PdmlError, match="limit of 2 times its size"):
        list_custom(archive, tmp_path / "out")
    assert not list(tmp_path.rglob("*.jpg"))


def test_a_full_disk_is_not_blamed_on_the_archive(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(zipfile.ZipFile, "extract", fail)
    with pytest.raises(OSError, match="No space"):
        list_custom(pack(tmp_path / "a.zip", ["a/1.jpg"]), tmp_path / "out")


@pytest.fixture
def folder(tmp_path):
    """Writes tables beside the images `a/1.jpg` and `b/1.jpg`, or others."""

    def write(tables, images=("a/1.jpg", "b/1.jpg")):
        for name, text in (dict.fromkeys(images, "") | tables).items():
            (tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "set" / name).write_text(text)
        return tmp_path / "set"

    return write


@pytest.mark.parametrize(
    ("table", "labels"),
    [
        ("path,label\na/1.jpg,robin\nb/1.jpg,wren\n", ["robin", "wren"]),
        ("path,label\na/1.jpg,a\n", ["a", "b"]),
        ("filename,class\n1.jpg,robin\n", ["a", "b"]),
        ("path,caption\na/1.jpg,A robin\n", ["a", "b"]),
    ],
)
def test_a_table_among_the_images_labels_them_if_it_means_to(folder, tmp_path, table, labels):
    assert list_custom(folder({"labels.CSV": table}), tmp_path)["label"].tolist() == labels


def test_a_table_of_some_images_is_unclear_in_a_folder_and_rules_an_archive(folder, tmp_path):
    root = folder({"labels.csv": "image,class\na/1.jpg,robin\n"})
    with pytest.raises(PdmlError, match="leaves out 1 images"):
        list_custom(root, tmp_path)
    shutil.make_archive(tmp_path / "set", "zip", tmp_path, "set")
    assert list_custom(tmp_path / "set.zip", tmp_path)["label"].tolist() == ["robin"]


@pytest.mark.parametrize(
    "tables",
    [
        {f"{part}/metadata.csv": "file_name,label\n1.jpg,robin\n" for part in ("test", "train")},
        {f"{part}.csv": f"filename,label\n{part}/1.jpg,robin\n" for part in ("test", "train")},
    ],
)
def test_each_split_may_have_its_table(folder, tmp_path, tables):
    listing = list_custom(folder(tables, ["test/1.jpg", "train/1.jpg"]), tmp_path)
    assert listing[["label", "split"]].values.tolist() == [["robin", "test"], ["robin", "train"]]


def test_a_table_keeps_the_folders_split_and_its_own(folder, tmp_path):
    images = ["test/x/1.jpg", "train/a/1.jpg", "train/a/2.jpg"]
    root = folder({"all.csv": "path,label\n" + "".join(f"{path},z\n" for path in images)}, images)
    assert list_custom(root, tmp_path)["split"].tolist() == ["test", "train", "train"]
    (root / "all.csv").unlink()
    (root / "test.csv").write_text(f"path,label\n{images[0]},z\n")
    (root / "train.csv").write_text(f"path,label,split\n{images[1]},z,train\n{images[2]},z,val\n")
    assert list_custom(root, tmp_path)["split"].tolist() == ["test", "train", "validation"]


def test_rival_tables_are_refused(folder, tmp_path):
    tables = dict.fromkeys(["old.csv", "new.csv"], "path,label\na/1.jpg,x\nb/1.jpg,y\n")
    with pytest.raises(PdmlError, match=r"Both .*new\.csv and .*old\.csv"):
        list_custom(folder(tables), tmp_path)


def test_other_paths_are_refused(tmp_path):
    with pytest.raises(PdmlError, match="does not exist"):
        list_custom(tmp_path / "labels.xlsx", tmp_path / "out")
    (tmp_path / "labels.xlsx").touch()
    with pytest.raises(PdmlError, match="Save a spreadsheet as"):
        list_custom(tmp_path / "labels.xlsx", tmp_path / "out")
