"""What pdml 0.2.0 stored. It wrote the archive: a calibrated gallery of a folder and a CSV, with an
approximate index, and the results of that gallery and of its tiny model."""

import json
import os
import shutil
from pathlib import Path

import pytest
import torch
from PIL import Image
from safetensors.torch import load_file

import pdml
from pdml.gallery.database import reading, writing
from pdml.gallery.loading import Follower

LABELS = ["a", "a", "b", "c", "café", ""]


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("format-2.tar.xz"), tmp_path, filter="data")
    return tmp_path


def test_a_model_embeds_and_measures_as_it_did(stored):
    model = pdml.load(stored / "gallery/model", "cpu")
    items = model.embed(sorted(stored.glob("photos/*/*.png")))
    found = items.tensors() | {"distances": model.distance(items, items)}
    found["confidence"] = model.confidence(items[:1], items[1:], list("abb"))
    torch.testing.assert_close(
        found, load_file(stored / "results.safetensors"), rtol=1e-4, atol=1e-5
    )


def test_a_gallery_opens_whole_and_answers_as_it_did(stored):
    gallery = pdml.load_gallery(stored / "gallery", "cpu")
    assert gallery.table["label"].tolist() == LABELS
    assert gallery.table["box"][4] == (0, 0, 20, 30)
    assert all(Path(path).is_relative_to(stored) for path in gallery.paths)
    expected = load_file(stored / "gallery.safetensors")
    torch.testing.assert_close(gallery.embeddings.tensors(), expected, rtol=0, atol=0)
    assert (gallery.posterior.threshold, gallery.calibration.precision) == (0.3, 0.9)
    answers = gallery.query(Image.open(path).rotate(20) for path in gallery.paths[:4])
    for answer, old in zip(answers, json.loads((stored / "answers.json").read_text()), strict=True):
        assert answer.label == old["label"]
        assert answer.unknown == pytest.approx(old["unknown"], abs=1e-3)
        assert [each.label for each in answer.matches] == [each["label"] for each in old["matches"]]


def test_a_gallery_stays_whole_when_it_is_changed(stored):
    Image.new("RGB", (20, 20), "teal").save(stored / "photos/a/new.png")
    pdml.index(stored / "photos/a", stored / "gallery")
    gallery = pdml.load_gallery(stored / "gallery", "cpu")
    assert gallery.table["label"].tolist() == [*LABELS, "a"]
    assert gallery.posterior.threshold == 0.3
    expected = load_file(stored / "gallery.safetensors")
    torch.testing.assert_close(gallery[:6].embeddings.tensors(), expected, rtol=0, atol=0)


def test_reading_changes_nothing_and_needs_no_write_access(stored, monkeypatch):
    def files():
        return {path: path.read_bytes() for path in stored.glob("gallery/*.*")}

    before = files()
    pdml.backup(stored / "gallery", stored / "copy")
    monkeypatch.setattr(os, "access", lambda *_: False)
    tables = [pdml.load_gallery(stored / name, "cpu").table for name in ("gallery", "copy")]
    assert tables[0].equals(tables[1]) and files() == before


def test_a_follower_sees_the_migration_and_every_source_survives_it(stored):
    follower = Follower(stored / "gallery", "cpu")
    before = follower.current()
    assert follower.current() is before
    with writing(stored / "gallery"):
        pass
    assert follower.current().table.equals(before.table)
    pdml.reindex(stored / "gallery")
    after = follower.current()
    table = after.table.sort_values("id", ignore_index=True)
    assert table.drop(columns="vector").equals(before.table.drop(columns="vector"))
    assert after.sources == before.sources
    assert after.calibration == before.calibration and after.shortlists


def test_reindex_embeds_older_images_again_and_only_once(stored):
    """Some files are read differently now, and older vectors have no checksum or thumbnail."""
    model, seen = pdml.load(stored / "gallery/model", "cpu"), []
    model._fast_network.register_forward_pre_hook(lambda _, inputs: seen.extend(inputs[0]))
    for _ in range(2):
        pdml.reindex(stored / "gallery", model)
    table = pdml.load_gallery(stored / "gallery", "cpu").table
    assert len(seen) == table["content"].nunique()
    with reading(stored / "gallery") as store:
        assert set(store.thumbnails(table["content"])) == set(table["content"])
        assert store.value("SELECT count(*) FROM vectors") == len(seen)
