"""Decisions, the inbox's memory, and a server's view of them."""

import shutil
import time

import numpy as np
import pandas as pd
import pytest
import torch

import pdml
from pdml import PdmlError
from pdml.gallery import loading
from pdml.gallery.database import reading, writing
from pdml.gallery.decisions import AlreadyDecided, Choice, decide, decisions, rename_label, undo
from pdml.gallery.inbox import Inbox
from pdml.gallery.index import create
from pdml.gallery.items import Item, identified
from pdml.gallery.loading import Follower
from pdml.network.patches import PatchHead, PatchLayout
from pdml.network.storage import save_network
from pdml.sources import hashes
from pdml.sources.custom import list_custom
from tests.support import PHOTOS, labels_in, random_network


@pytest.fixture
def new(birds, tmp_path):
    """Three photographs in an inbox."""
    (tmp_path / "inbox").mkdir()
    paths = [shutil.copy(birds["path"].iloc[-n], tmp_path / f"inbox/{n}.jpg") for n in (1, 2, 3)]
    return identified([Item(str(path)) for path in paths])


def give(folder, model, item, label, answer=None, overrule=False):
    assert not Inbox(folder, model).embed([item])
    return decide(folder, [Choice(item, label, answer)], model.identity, overrule=overrule)


def test_decisions_show_at_once_last_and_can_be_undone(photos, folder, model, new):
    before, [held] = labels_in(folder), identified([Item(str(photos / "a/000.jpg"))])
    first = give(folder, model, new[0]._replace(sequence="monday"), " Tom\u00a0Cat", answer=b"\xff")
    choices = [Choice(held, "b"), Choice(new[1], None), Choice(new[2], "a")]
    Inbox(folder, model).embed(new)
    second = decide(folder, choices, model.identity)
    expected = before | {new[0].path: "Tom Cat", held.path: "b", new[2].path: "a"}
    assert labels_in(folder) == expected
    pdml.index(photos, folder, model)
    pdml.index(photos.with_name("inbox"), folder, model, labels=False)
    pdml.reindex(folder)
    assert labels_in(folder) == expected
    assert pdml.load_gallery(folder).table["sequence"].tolist() == [""] * 12 + ["monday", ""]
    assert [(each.batch, each.kind, each.answer) for each in decisions(folder)] == [
        (first, "label", b"\xff"),
        *[(second, kind, None) for kind in ("label", "reject", "label")],
    ]
    assert len(undo(folder, second)) == 3 and not undo(folder, second)
    assert labels_in(folder) == before | {new[0].path: "Tom Cat", new[1].path: "", new[2].path: ""}


def test_a_second_tab_is_told_and_stores_nothing(folder, model, new):
    give(folder, model, new[0], "a")
    choices = [Choice(new[1], "b"), Choice(new[0], "b")]
    Inbox(folder, model).embed(new)
    with pytest.raises(AlreadyDecided):
        decide(folder, choices, model.identity)
    assert new[1].path not in labels_in(folder)
    give(folder, model, new[0], "b", overrule=True)
    assert labels_in(folder)[new[0].path] == "b"


def test_a_cameras_next_photograph_of_the_same_name_inherits_nothing(folder, model, new):
    give(folder, model, new[0], "Ginger")
    shutil.copy(new[1].path, new[0].path)
    pdml.reindex(folder)
    assert new[0].path not in labels_in(folder)


def test_a_decision_follows_its_photograph_out_of_the_inbox(photos, folder, model, new):
    give(folder, model, new[0], "Ginger")
    away = shutil.move(new[0].path, photos.with_name("away.jpg"))
    pdml.reindex(folder)
    assert len(labels_in(folder)) == 12
    filed = shutil.move(away, photos / "a/filed.jpg")
    pdml.index(photos, folder)
    assert labels_in(folder)[str(filed)] == "Ginger"


def test_labels_can_be_exchanged_merged_and_restored(photos, folder, model, new):
    def counts():
        return pd.Series(labels_in(folder)).value_counts().to_dict()

    for old, name in [("a", "x"), ("b", "a"), ("x", "b")]:
        rename_label(folder, old, name)
    shutil.copy(new[0].path, photos / "a/later.jpg")
    pdml.index(photos, folder, model)
    assert counts() == {"b": 7, "a": 6}
    pdml.export_labels(folder, photos.with_name("labels.csv"))
    pdml.index(photos.with_name("labels.csv"), folder, model)
    give(folder, model, new[1], "a")
    assert counts() == {"b": 7, "a": 7}
    merge = rename_label(folder, "a", "b")
    assert counts() == {"b": 14} and decisions(folder)[-2].label == "b"
    undo(folder, merge)
    assert counts() == {"b": 7, "a": 7}


def test_a_new_model_keeps_decisions_and_resets_calibration(folder, model, new, tmp_path, caplog):
    [boxed] = identified([new[0]._replace(box=(0, 0, 30, 30))])
    give(folder, model, boxed, "Tom", answer=b"x")
    with writing(folder) as store:
        store.set_fact("calibration", {"posterior": {}, "precision": 0.9})
    save_network(random_network(), tmp_path / "other")
    before, follower = labels_in(folder), Follower(folder, "cpu")
    follower.current()
    pdml.reindex(folder, tmp_path / "other")
    gallery, other = follower.current(), pdml.load(folder / "model", "cpu")
    assert other.identity == gallery.model.identity != model.identity
    assert labels_in(folder) == before and gallery.calibration is None
    expected = other.embed(gallery.paths, gallery.table["box"].tolist())
    torch.testing.assert_close(gallery.embeddings.tensors(), expected.tensors())
    assert "pdml calibrate --precision 0.9" in caplog.text and decisions(folder)[0].answer is None
    with reading(folder) as store:
        assert store.value("SELECT count(*) FROM vectors") == 13
    with pytest.raises(PdmlError, match="another model"):
        give(folder, model, new[1], "a")


def test_an_inbox_is_remembered_without_changing_the_gallery(model, new, tmp_path, monkeypatch):
    create(tmp_path / "empty", model)
    inbox, follower = (
        Inbox(tmp_path / "empty", model),
        Follower(tmp_path / "empty", allow_empty=True),
    )
    time.sleep(0.03)
    empty, items = follower.current(), inbox.identify(new)
    embedded = model.embed([item.path for item in items[1:]])
    inbox.embed(items[1:])
    inbox.skip(items[:2])
    inbox.skip(items[:1], False)
    assert follower.current() is empty and not len(empty)
    monkeypatch.setattr(hashes, "file_digest", pytest.fail)
    with model._fast_network.register_forward_pre_hook(lambda *_: pytest.fail("embedded again")):
        kept = inbox.embeddings(inbox.identify(new)[1:])
    assert inbox.skipped() == {items[1].content}
    torch.testing.assert_close(kept.tensors(), embedded.tensors())
    decide(inbox.folder, [Choice(items[2], "Tom")], model.identity)
    assert follower.current().labels == ["Tom"]


def test_a_follower_reads_only_changes_and_never_waits(photos, folder, model, new, monkeypatch):
    follower, read, fetch = Follower(folder, "cpu"), [], loading.read_floats
    first = follower.current()
    floats, table, _ = first.embeddings.floats(), first.table.copy(), first.embeddings.spread_range
    monkeypatch.setattr(loading, "read_floats", lambda *given: read.append(1) or fetch(*given))
    give(folder, model, new[0], "c")
    rename_label(folder, "b", "d")
    second = follower.current()
    pdml.remove(photos / "a/001.jpg", folder)
    give(folder, model, new[1], "c")
    third = follower.current()
    assert len(read) == 2 and third.model is first.model and follower.current() is third
    assert (first.embeddings.floats() == floats).all() and first.table.equals(table)
    assert second.labels == [*"aaaaaaddddddc"]
    spreads = second.embeddings.spreads
    torch.testing.assert_close(second.embeddings.spread_range, (spreads.amin(0), spreads.amax(0)))
    loaded = pdml.load_gallery(folder, "cpu")
    assert third.table.equals(loaded.table)
    assert (third.embeddings.floats() == loaded.embeddings.floats()).all()
    with writing(folder) as store:
        store.run("PRAGMA cache_size = 1")  # so that the transaction spills to the disk
        store.vectors.add([str(n) for n in range(200)], np.zeros((200, 1000)))
        store.run("UPDATE items SET label = ?", "pending")
        assert follower.current() is third and pdml.load_gallery(folder).labels == third.labels


def test_ids_never_name_another_image(photos, folder, model, new):
    follower = Follower(folder, "cpu")
    first = follower.current().table
    shutil.copy(new[0].path, photos / "a/000.jpg")
    pdml.index(photos, folder, model)
    assert set(first["public_id"]) - set(follower.current().table["public_id"]) == {
        first["public_id"][0]
    }
    shutil.rmtree(folder)
    with pytest.raises(PdmlError, match="no gallery"):
        follower.current()
    pdml.index(photos, folder, model)
    ids = set(follower.current().table["public_id"])
    assert len(ids) == 12 and not ids & set(first["public_id"]) and {*map(len, ids)} == {32}


def test_patches_stay_on_disk_and_reach_the_exported_rows(photos, new, tmp_path):
    network, folder = random_network(**PHOTOS), tmp_path / "gallery"
    network.patch_head = PatchHead(PatchLayout(128, (0, 1), 16, 32), network.backbone)
    network.patch_head.weights.fill_(0.25)
    save_network(network, tmp_path / "model")
    model = pdml.load(tmp_path / "model", "cpu")
    pdml.index(photos, folder, model)
    gallery, query = pdml.load_gallery(folder, "cpu"), model.embed(new[0].path)
    items, packed = gallery.embeddings, model.embed(gallery.paths).patches.read()
    assert items[[7, 2]].patches.read().equal(packed[[7, 2]])
    pdml.export_parquet(folder, tmp_path / "rows.parquet")
    rows = pd.read_parquet(tmp_path / "rows.parquet")
    assert pdml.rank(model, query, rows).matches == gallery.query(query)[0].matches
    with pytest.raises(PdmlError, match="column patches"):
        pdml.rank(model, query, rows.drop(columns="patches"))
    pdml.remove(photos / "a", folder)
    assert not items[:6].patches.read().any() and items[6:].patches.read().equal(packed[6:])
    shutil.rmtree(folder)
    pdml.index(photos, folder, model)
    with pytest.raises(PdmlError, match="load it again"):
        gallery.query(query)


def test_exported_labels_come_back_as_they_were(photos, folder, model, new, run, tmp_path):
    [boxed] = identified([new[0]._replace(box=(-2, 0, 30, 40), sequence="+1")])
    for item, label in [(boxed, "=1+1"), (new[1], "'=x"), (new[2], 'a, "b"; 007')]:
        give(folder, model, item, label)
    out = tmp_path / "out/labels.csv"
    assert "15 labelled" in run("export", "--gallery", folder, "--out", out)
    assert "'=1+1" in out.read_text() and ",=" not in out.read_text()
    columns, table = ["path", "label", "box", "sequence"], pdml.load_gallery(folder).table
    assert list_custom(out, tmp_path)["label"].tolist() == table["label"].tolist()
    pdml.index(out, tmp_path / "again", model)
    assert pdml.load_gallery(tmp_path / "again").table[columns].equals(table[columns])
    run("export", "--gallery", tmp_path / "again", "--out", out, fails="overwrite")
    run("export", "--gallery", folder, "--out", photos / "labels.csv", fails="elsewhere")
