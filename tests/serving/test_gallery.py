import json
import shutil
from pathlib import Path

import pytest
import torch

import pdml
from pdml import PdmlError
from pdml.models.storage import save_network
from pdml.serving.index import index
from tests.support import random_network


@pytest.fixture
def folder(photos, model, tmp_path):
    index(photos, tmp_path / "gallery", model)
    return tmp_path / "gallery"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_only_new_and_changed_images_are_embedded(photos, folder, birds):
    (photos / "a/000.jpg").unlink()
    (photos / "a/001.jpg").rename(photos / "b/moved.jpg")
    shutil.copy(birds["path"].iloc[-1], photos / "a/002.jpg")
    shutil.copy(birds["path"].iloc[-2], photos / "a/new.JPG")
    model, seen = pdml.load(folder / "model", "cpu"), []
    model.network.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0]))
    index(photos, folder, model)
    assert len(seen) == 2
    gallery = pdml.load_gallery(folder, "cpu")
    assert gallery.paths == sorted(map(str, photos.glob("*/*")))
    assert gallery.labels == ["a"] * 5 + ["b"] * 7
    torch.testing.assert_close(gallery.tensors(), model.embed(gallery.paths).tensors())


def test_a_second_source_adds_and_a_moved_one_replaces(photos, folder, model, birds, tmp_path):
    (tmp_path / "more.csv").write_text(f"path\n{birds['path'].iloc[-1]}\n")
    gallery = index(tmp_path / "more.csv", folder, model)
    assert (len(gallery), gallery.labels) == (13, None)
    gallery = index(photos.rename(tmp_path / "moved"), folder, model)
    assert len(gallery) == 13
    assert all(Path(path).exists() for path in gallery.paths)


def test_nothing_that_goes_wrong_harms_the_gallery(photos, folder, model, tmp_path, monkeypatch):
    before = contents(folder)
    save_network(random_network(backbone="test_convnext"), tmp_path / "other")
    (tmp_path / "empty").mkdir()
    (photos / "a/broken.jpg").write_bytes(b"not a picture")
    for source, used, message in [
        (photos, pdml.load(tmp_path / "other"), "another model"),
        (tmp_path / "missing", model, "does not exist"),
        (tmp_path / "empty", model, "no images"),
        (photos, model, "(?s)--skip-unreadable.*broken.jpg"),
    ]:
        with pytest.raises(PdmlError, match=message):
            index(source, folder, used)

    def interrupted(path, data):
        path.write_text("half")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "write_bytes", interrupted)
        index(photos, folder, model, skip_unreadable=True)
    assert contents(folder) == before
    assert len(index(photos, folder, model, skip_unreadable=True)) == 12


def test_a_folder_that_is_no_gallery_is_not_written_to(photos, model):
    before = contents(photos)
    with pytest.raises(PdmlError, match="no gallery"):
        index(photos, photos, model)
    assert contents(photos) == before


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-9], "damaged"),
        (lambda data: data.replace(b'"format":"1"', b'"format":"7"'), "version 7"),
    ],
)
def test_damage_and_unknown_versions_are_refused(folder, damage, message):
    items = folder / "items.safetensors"
    items.write_bytes(damage(items.read_bytes()))
    with pytest.raises(PdmlError, match=message):
        pdml.load_gallery(folder)


def test_the_commands_search_and_explain(photos, folder, run, tmp_path):
    query, picture = photos / "b/003.jpg", tmp_path / "out.png"
    [answer] = json.loads(
        run("search", query, "--gallery", folder, "-k", 2, "--json", "--out", picture)
    )
    assert answer["matches"][0] == {
        "rank": 1,
        "path": str(query),
        "label": "b",
        "distance": pytest.approx(0, abs=1e-6),
    }
    assert picture.read_bytes().startswith(b"\x89PNG")
    assert f"confidence {answer['confidence']:.0%}" in run("search", query, "--gallery", folder)
    explain = "explain", query, photos / "a/000.jpg", "--model", folder / "model", "--out"
    assert run(*explain, tmp_path / "why.png").count(" node ") == 5
    with pytest.raises(PdmlError, match="overwrite"):
        run(*explain, query)
