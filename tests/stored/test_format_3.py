"""A gallery of format 3. It is of the photographs and the model in format 2's archive, and holds a
label, a rejection and a rename from a review, a removal, and an excluded folder."""

import shutil
from pathlib import Path

import pytest
import torch

import pdml
from pdml.gallery.decisions import decisions, undo


@pytest.fixture
def gallery(tmp_path):
    for name in ("format-2.tar.xz", "format-3.tar.xz"):
        shutil.unpack_archive(Path(__file__).with_name(name), tmp_path, filter="data")
    shutil.copytree(tmp_path / "gallery/model", tmp_path / "reviewed/model")
    return tmp_path / "reviewed"


def test_a_gallery_opens_whole_and_keeps_its_decisions(gallery):
    before = pdml.load_gallery(gallery, "cpu")
    assert before.labels == ["=Tom", "café"]
    assert before.table["sequence"].tolist() == ["", "monday"]
    assert before.table["box"].tolist() == [None, (0, 0, 20, 30)]
    expected = before.model.embed(before.paths, before.table["box"].tolist())
    torch.testing.assert_close(before.vectors, expected.vectors, atol=0.02, rtol=0)
    history = decisions(gallery)
    assert [each.kind for each in history] == ["remove", "label", "reject", "rename"]
    assert history[1].answer == b"answer"
    pdml.reindex(gallery)
    assert pdml.load_gallery(gallery, "cpu").table.equals(before.table)
    for each in history[2:]:
        undo(gallery, each.batch)
    assert pdml.load_gallery(gallery, "cpu").labels == ["a", "b", "café"]
