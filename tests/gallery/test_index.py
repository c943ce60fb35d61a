import json
import shutil
import time
from pathlib import Path

import pandas as pd
import pytest
import timm
import torch

import pdml
from pdml import PdmlError
from pdml.gallery.index import index
from pdml.model import pretrained
from pdml.network.embeddings import Embeddings
from pdml.network.storage import save_network
from pdml.project.presets import preset_values
from pdml.sources import hashes
from pdml.sources.custom import list_custom
from tests.support import VIT, labels_in, random_network


def test_only_new_and_changed_images_are_embedded(photos, folder, birds):
    (photos / "a/000.jpg").unlink()
    (photos / "a/001.jpg").rename(photos / "b/moved.jpg")
    shutil.copy(birds["path"].iloc[-1], photos / "a/002.jpg")
    shutil.copy(birds["path"].iloc[-2], photos / "a/new.JPG")
    model, seen = pdml.load(folder / "model", "cpu"), []
    model._fast_network.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0]))
    index(photos, folder, model)
    assert len(seen) == 2
    gallery = pdml.load_gallery(folder, "cpu")
    assert labels_in(folder) == {str(path): path.parent.name for path in photos.glob("*/*")}
    torch.testing.assert_close(gallery.embeddings.tensors(), model.embed(gallery.paths).tensors())


def test_unchanged_files_are_not_read_again(photos, model, tmp_path, monkeypatch):
    time.sleep(0.03)
    index(photos, tmp_path / "gallery", model)
    before = (tmp_path / "gallery/gallery.sqlite").read_bytes()
    monkeypatch.setattr(hashes, "file_digest", pytest.fail)
    index(photos, tmp_path / "gallery", model)
    assert (tmp_path / "gallery/gallery.sqlite").read_bytes() == before


def test_a_second_source_adds_and_a_moved_one_replaces(photos, folder, model, birds, tmp_path):
    index(Path(birds["path"].iloc[-1]), folder, model)
    assert pdml.load_gallery(folder).labels is None
    index(photos.rename(tmp_path / "moved"), folder, model)
    assert [Path(path).exists() for path in labels_in(folder)] == [True] * 13


def test_an_image_stays_while_any_table_lists_it(photos, model, tmp_path):
    def listing(name, *rows):
        lines = ["path,label,x_1,y_1,x_2,y_2", *(f"photos/a/{row}" for row in rows)]
        (tmp_path / name).write_text("\n".join(lines))
        index(tmp_path / name, tmp_path / "gallery", model)
        table = pdml.load_gallery(tmp_path / "gallery").table
        return list(zip(table["label"], table["box"], strict=True))

    left, right, whole = "000.jpg,left,0,0,30,60", "000.jpg,right,30,0,60,60", "001.jpg,whole"
    listing("one.csv", left, whole)
    all_three = [("left", (0, 0, 30, 60)), ("whole", None), ("right", (30, 0, 60, 60))]
    assert listing("two.csv", right, whole) == all_three
    assert listing("two.csv", right) == all_three
    assert listing("one.csv", left) == all_three[::2]


def test_indexing_a_subfolder_keeps_and_gives_labels(photos, folder, model, birds, tmp_path):
    expected = labels_in(folder)
    (photos / "a/000.jpg").unlink()
    (tmp_path / "drive").mkdir()
    (photos / "c").symlink_to(tmp_path / "drive")
    for name, row in {"a": -1, "c": -2}.items():
        expected[shutil.copy(birds["path"].iloc[row], f"{photos}/{name}/new.jpg")] = name
        index(photos / name, folder, model)
    del expected[str(photos / "a/000.jpg")]
    assert labels_in(folder) == expected
    (tmp_path / "bare.csv").write_text("path\nphotos/b/000.jpg\n")
    index(tmp_path / "bare.csv", folder, model)
    assert labels_in(folder) == expected


@pytest.mark.parametrize("leaves_mount_point", [False, True])
def test_an_unplugged_drive_keeps_its_images(photos, model, tmp_path, leaves_mount_point):
    (photos / "b").symlink_to((photos / "b").rename(tmp_path / "drive"))
    index(photos, tmp_path / "gallery", model)
    before = labels_in(tmp_path / "gallery")
    (tmp_path / "drive").rename(tmp_path / "away")
    if leaves_mount_point:
        (tmp_path / "drive").mkdir()
    index(photos, tmp_path / "gallery", model)
    assert labels_in(tmp_path / "gallery") == before and len(before) == 12


@pytest.mark.parametrize(
    "names",
    [["train/robin", "test/robin", "test/wren"], ["all/robin", "all/wren"], ["x/a", "y/b/c"]],
)
def test_labels_are_those_of_training(names, birds, model, tmp_path):
    for name, path in zip(names, birds["path"], strict=False):
        (tmp_path / "data" / name).mkdir(parents=True)
        shutil.copy(path, tmp_path / "data" / name)
    index(tmp_path / "data", tmp_path / "gallery", model)
    index(tmp_path / "data" / names[0], tmp_path / "gallery", model)
    trained = list_custom(tmp_path / "data", tmp_path)
    assert labels_in(tmp_path / "gallery") == dict(trained[["path", "label"]].to_numpy())


def test_folders_that_are_no_labels(photos, folder, birds, run, tmp_path):
    def added(name, gallery, *options):
        (tmp_path / name).mkdir(parents=True)
        path = shutil.copy(birds["path"].iloc[-1], tmp_path / name)
        source = tmp_path / Path(name).parts[0]
        run("index", source, "--out", gallery, "--model", folder / "model", *options)
        return labels_in(gallery)[path]

    assert added("phone/holiday", tmp_path / "new") == ""
    assert added("wren", tmp_path / "new", "--labels") == "wren"
    assert added("card/100APPLE", folder) == ""
    assert added("more/wren", folder) == "wren"
    for options, label in [(["--no-labels"], ""), ([], ""), (["--labels"], "a")]:
        run("index", photos, "--out", folder, *options)
        assert labels_in(folder)[str(photos / "a/000.jpg")] == label


@pytest.mark.parametrize("with_photographs", [False, True])
def test_a_gallery_can_move(photos, folder, model, tmp_path, with_photographs):
    (tmp_path / "elsewhere").mkdir()
    folder = folder.rename(tmp_path / "elsewhere/gallery")
    photos = photos.rename(tmp_path / "elsewhere/photos") if with_photographs else photos
    expected = {str(path): path.parent.name for path in photos.glob("*/*")}
    assert labels_in(folder) == expected
    index(photos / "a", folder, model)
    assert labels_in(folder) == expected


def test_remove_takes_files_and_folders_or_nothing(photos, folder, birds, run):
    shutil.copytree(photos / "a", photos / "ab")
    (photos / "ab/000.jpg").rename(photos / "ab/caf\udce9.jpg")
    run("index", photos, "--out", folder)
    shutil.rmtree(photos)
    run("remove", photos / "a", photos / "typo", "--gallery", folder, fails="nothing was removed")
    assert "Removed 7 " in run("remove", photos / "a", photos / "b/000.jpg", "--gallery", folder)
    assert sorted(labels_in(folder).values()) == ["ab"] * 6 + ["b"] * 5
    assert str(photos / "ab/caf\udce9.jpg") in labels_in(folder)
    run("remove", photos, "--gallery", folder)
    run("search", birds["path"][0], "--gallery", folder, fails="holds no images")


def test_bad_input_leaves_the_gallery_as_it_was(photos, folder, model, birds, tmp_path):
    before = (folder / "gallery.sqlite").read_bytes()
    save_network(random_network(backbone="test_convnext"), tmp_path / "other")
    (tmp_path / "empty").mkdir()
    shutil.copy(birds["path"].iloc[-1], photos / "a/added.jpg")
    for name in ("a/broken.jpg", "b/000.jpg"):
        (photos / name).write_text(name)
    for source, used, message in [
        (photos, pdml.load(tmp_path / "other"), "another model"),
        (tmp_path / "missing", model, "does not exist"),
        (tmp_path / "empty", model, "no images"),
        (photos, model, "(?s)--skip-unreadable.*broken.jpg.*b/000.jpg"),
    ]:
        with pytest.raises(PdmlError, match=message):
            index(source, folder, used)
    assert (folder / "gallery.sqlite").read_bytes() == before
    with pytest.raises(PdmlError, match="cannot be used"):
        index(photos, tmp_path / "new", model)
    assert not (tmp_path / "new").exists()
    with pytest.raises(PdmlError, match="other files"):
        index(folder, photos, model)
    index(photos, folder, model, skip_unreadable=True)
    assert len(labels_in(folder)) == 13


def test_embeddings_know_their_model_and_a_slice_its_labels(folder, model, tmp_path):
    save_network(random_network(), tmp_path / "other")
    gallery, other = pdml.load_gallery(folder, "cpu"), pdml.load(tmp_path / "other", "cpu")
    part, foreign = gallery[4:8], other.embed(gallery.paths[:2])
    assert (part.labels, part.paths) == (["a", "a", "b", "b"], gallery.paths[4:8])
    assert part.query(gallery[7])[0].matches[0].path == gallery.paths[7]
    assert model.confidence(gallery[0], part) == model.confidence(gallery[0], part, part.labels)
    for mix in [
        lambda: other.search(foreign, part),
        lambda: model.distance(foreign[0], part),
        lambda: gallery.query(foreign),
        lambda: Embeddings.concatenate([part.embeddings, foreign]),
        lambda: pdml.retrieval_metrics(foreign, "ab", gallery=part, gallery_labels=part.labels),
    ]:
        with pytest.raises(PdmlError, match=r"made by (another|different) model"):
            mix()


def test_a_pretrained_backbone_needs_no_project(photos, run, weights, tmp_path, monkeypatch):
    assert preset_values("photos")["model.backbone"] == pretrained.BACKBONE
    create = timm.create_model

    def offline(name, pretrained, **options):
        return create(name, pretrained, **options, pretrained_cfg_overlay={"file": str(weights)})

    for name, value in {"BACKBONE": VIT, "SIZE": 64, "FEATURES": 64}.items():
        monkeypatch.setattr(pretrained, name, value)
    monkeypatch.setattr(timm, "create_model", offline)
    monkeypatch.chdir(tmp_path)
    run("index", photos / "a", "--out", "gallery", fails="--model pretrained")
    for _ in range(2):
        run("index", photos / "a", "--out", "gallery", "--model", "pretrained")
    gallery = pdml.load_gallery("gallery", "cpu")
    images = gallery.model.explain(*gallery.paths[:2]).images
    features = offline(VIT, True, img_size=64, num_classes=0).eval()(2 * images - 1)
    expected = torch.nn.functional.normalize(features)
    torch.testing.assert_close(gallery.vectors[:2], expected, atol=0.01, rtol=0)  # in 16 bits


def test_the_commands_search_and_explain(photos, folder, run, tmp_path):
    query, picture = shutil.copy(photos / "b/003.jpg", tmp_path), tmp_path / "out.png"
    [answer] = json.loads(
        run("search", query, "--gallery", folder, "-k", 2, "--json", "--out", picture)
    )
    assert answer["matches"][0] == {
        "rank": 1,
        "path": str(photos / "b/003.jpg"),
        "label": "b",
        "distance": pytest.approx(0, abs=1e-6),
    }
    assert picture.read_bytes().startswith(b"\x89PNG")
    assert f"confidence {answer['confidence']:.0%}" in run("search", query, "--gallery", folder)
    explain = "explain", query, photos / "a/000.jpg", "--model", folder / "model", "--out"
    assert run(*explain, tmp_path / "why.png").count("of the likeness") in (3, 4, 5)
    third = "--rather-than", photos / "b/000.jpg"
    assert "favours the second image" in run(*explain, tmp_path / "why.png", *third)
    save_network(random_network(), tmp_path / "with a graph")
    third += "--model", tmp_path / "with a graph"
    for figure in ("nodes", "graph"):
        assert run(*explain, tmp_path / "why.png", *third, "--figure", figure).count(" node ") == 5
    with pytest.raises(PdmlError, match="overwrite"):
        run(*explain, query)


def test_python_reads_names_that_are_not_utf8_beside_pyarrow(photos, folder, run):
    (photos / "a").rename(photos / "caf\udce9")
    run("index", photos, "--out", folder)
    with pd.option_context("mode.string_storage", "pyarrow"):
        gallery = pdml.load_gallery(folder)
        [answer] = gallery[1:].query(gallery.model.embed(photos / "caf\udce9/001.jpg"))
    assert answer.labels[0].label == answer.matches[0].label == "caf\udce9"
