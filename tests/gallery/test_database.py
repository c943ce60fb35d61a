"""Writers at once, a kill, a full disk and damage."""

import os
import shutil
import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import pdml
from pdml import PdmlError
from pdml.gallery import loading
from pdml.gallery import update as indexing
from pdml.gallery.database import reading, writing
from pdml.gallery.index import index
from pdml.gallery.items import Item
from pdml.gallery.removals import remove
from pdml.gallery.rescan import Rescan
from pdml.gallery.vectors import Vectors
from pdml.network.storage import save_network
from tests.support import ROOT, labels_in, random_network

KILLED = """
import os, sys
from pathlib import Path
from pdml.gallery.database import writing

with writing(Path(sys.argv[1])) as store:
    store.run("PRAGMA cache_size = 1")
    store.run("DELETE FROM items")
    store.run("UPDATE vectors SET floats = zeroblob(100000)")
    (store.folder / ".partial-x").mkdir()
    os.kill(os.getpid(), 9)
"""


def vector_count(folder):
    with reading(folder) as store:
        return store.run("SELECT count(*) FROM vectors")[0][0]


def test_writers_at_once_all_land(birds, model, tmp_path, monkeypatch):
    sources = sorted({Path(path).parent for path in birds["path"]})[:4]
    together, embed = threading.Barrier(4, timeout=60), indexing.embed_into
    monkeypatch.setattr(
        indexing, "embed_into", lambda *given: together.wait() * [] or embed(*given)
    )
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda source: index(source, tmp_path / "gallery", model), sources))
    expected = {str(path) for source in sources for path in source.iterdir()}
    assert set(labels_in(tmp_path / "gallery")) == expected


def test_a_vector_that_another_writer_drops_is_embedded_again(photos, folder, model, monkeypatch):
    before, embed, calls = labels_in(folder), indexing.embed_into, []

    def meanwhile(out, items, *others):
        if not calls:
            calls.append(0)
            (photos / "a").rename(photos / ".a")
            index(photos, folder, model)
            (photos / ".a").rename(photos / "a")
        calls.append(len(items))
        return embed(out, items, *others)

    monkeypatch.setattr(indexing, "embed_into", meanwhile)
    index(photos, folder, model)
    assert (calls, labels_in(folder)) == ([0, 0, 0, 6], before)


def test_a_kill_loses_nothing_and_leaves_no_litter(photos, folder, model):
    before = pdml.load_gallery(folder, "cpu")
    assert subprocess.run([sys.executable, "-c", KILLED, folder], cwd=ROOT).returncode == -9
    assert (folder / "gallery.sqlite-wal").exists()
    assert (
        pdml.load_gallery(folder, "cpu").embeddings.floats() == before.embeddings.floats()
    ).all()
    index(photos, folder, model)
    assert sorted(path.name for path in folder.iterdir()) == ["gallery.sqlite", "model"]


def test_an_interrupted_run_shows_nothing_and_keeps_its_work(photos, folder, model, birds):
    shutil.copytree(Path(birds["path"].iloc[-1]).parent, photos / "c")
    before, apply = labels_in(folder), Rescan.apply

    def interrupted(*given):
        apply(*given)
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Rescan, "apply", interrupted)
        index(photos, folder, model)
    assert labels_in(folder) == before
    with model._fast_network.register_forward_pre_hook(lambda *_: pytest.fail("embedded again")):
        index(photos, folder, model)
    assert len(labels_in(folder)) == vector_count(folder) == 18
    remove([photos / "c"], folder)
    assert vector_count(folder) == 12


def test_a_full_disk_loses_nothing(folder, model, birds, monkeypatch):
    before, connect = labels_in(folder), sqlite3.connect

    def cramped(*given, **options):
        connection = connect(*given, **options)
        connection.execute("PRAGMA max_page_count = 1")  # it may not grow
        return connection

    monkeypatch.setattr(sqlite3, "connect", cramped)
    with pytest.raises(PdmlError, match=r"disk is full.*left as it was"):
        index(Path(birds["path"][0]).parents[1], folder, model)
    assert labels_in(folder) == before


@pytest.mark.parametrize(
    ("sql", "message"),
    [
        ("PRAGMA user_version = 7", "version 7"),
        ("UPDATE vectors SET floats = x'00000000' WHERE id = 3", "damaged"),
        ("DELETE FROM vectors WHERE id = 3", "damaged"),
        ("", "damaged"),
    ],
)
def test_damage_and_unknown_versions_are_refused(folder, sql, message):
    file = folder / "gallery.sqlite"
    with closing(sqlite3.connect(file, isolation_level=None)) as connection:
        connection.execute(sql)
    file.write_bytes(file.read_bytes()[: None if sql else 9000])
    with pytest.raises(PdmlError, match=message):
        pdml.load_gallery(folder)


def test_a_first_run_that_was_interrupted_can_be_run_again(photos, model, run, tmp_path):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Vectors, "put", lambda *_: 1 / 0)
        index(photos, tmp_path / "gallery", model)
    run("index", photos, "--out", tmp_path / "gallery")
    assert len(labels_in(tmp_path / "gallery")) == 12


def test_removing_an_image_takes_no_more_steps_in_a_larger_gallery(photos, folder, monkeypatch):
    connect, steps = sqlite3.connect, []

    def counting(*given, **options):
        connection = connect(*given, **options)
        connection.set_progress_handler(lambda: steps.append(None), 1)
        return connection

    def steps_to_remove(name):
        steps.clear()
        remove([photos / name], folder)
        return len(steps)

    monkeypatch.setattr(sqlite3, "connect", counting)
    few, names = steps_to_remove("a/000.jpg"), [f"/other/{number}" for number in range(1000)]
    with writing(folder) as store:
        store.vectors.add(names, np.zeros((1000, 1)))
        for name in names:
            store.put(Item(name, label=name, content=name), "/other")
    assert steps_to_remove("a/001.jpg") < 1.2 * few


@pytest.mark.parametrize("checksum", ["checksum", "NULL"])  # which older vectors lack
def test_a_damaged_vector_is_found_and_mended(photos, folder, model, checksum):
    before = pdml.load_gallery(folder, "cpu").embeddings.floats()
    with writing(folder) as store:
        damaged = np.r_[np.zeros(4, "f"), before[2, 4:]].tobytes()
        store.run(f"UPDATE vectors SET floats = ?, checksum = {checksum} WHERE id = 3", damaged)
    with pytest.raises(PdmlError, match=r"damaged vector, for .*002.jpg.*pdml reindex"):
        pdml.load_gallery(folder)
    index(photos, folder, model)
    np.testing.assert_allclose(pdml.load_gallery(folder).embeddings.floats(), before, atol=1e-4)


@pytest.mark.parametrize("is_there", [False, True])
def test_a_file_that_changes_during_a_run_gets_its_own_vector(
    photos, model, tmp_path, monkeypatch, is_there
):
    late, embed = tmp_path / "late.jpg", indexing.embed_into
    if is_there:
        shutil.copy(photos / "b/001.jpg", late)

    def arriving(*given):
        monkeypatch.undo()
        shutil.copy(photos / "b/000.jpg", late)
        return embed(*given)

    monkeypatch.setattr(indexing, "embed_into", arriving)
    (tmp_path / "a.csv").write_text("path\nphotos/a/000.jpg\nlate.jpg")
    index(tmp_path / "a.csv", tmp_path / "gallery", model)
    index(photos / "b/001.jpg", tmp_path / "gallery", model)
    gallery = pdml.load_gallery(tmp_path / "gallery", "cpu")
    np.testing.assert_allclose(gallery.vectors, model.embed(gallery.paths).vectors, atol=1e-4)


def test_a_backup_during_a_write_is_whole(folder, run, tmp_path):
    before = labels_in(folder)
    with writing(folder) as store:
        store.run("PRAGMA cache_size = 1")
        store.run("UPDATE vectors SET floats = zeroblob(100000)")
        run("backup", "--gallery", folder, "--out", tmp_path / "copy")
    assert labels_in(tmp_path / "copy") == before
    run("backup", "--gallery", folder, "--out", tmp_path / "copy", fails="exists already")


def test_a_writer_waits_for_another_and_says_so(photos, folder, caplog):
    caplog.set_level("INFO", "pdml")
    with ThreadPoolExecutor(1) as pool:
        with writing(folder):
            removed = pool.submit(remove, photos / "a", folder)
            while "Waiting for another" not in caplog.text and not removed.done():
                time.sleep(0.05)
        assert removed.result() == 6


def test_a_gallery_opens_without_write_access(folder, monkeypatch):
    before = labels_in(folder)
    monkeypatch.setattr(os, "access", lambda *_: False)
    with reading(folder):
        assert sorted(path.name for path in folder.iterdir()) == ["gallery.sqlite", "model"]
    assert labels_in(folder) == before


def test_a_kill_just_after_a_change_of_model_leaves_it_whole(folder, tmp_path, monkeypatch):
    save_network(random_network(), tmp_path / "other")
    before, other = labels_in(folder), pdml.load(tmp_path / "other", "cpu")
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(indexing, "_report", lambda *_: 1 / 0)
        pdml.reindex(folder, other)
    assert pdml.load_gallery(folder).model.identity == other.identity

    def overtaken(*given):
        """The next writer moves the model's folder just as a reader is about to load it."""
        monkeypatch.undo()
        pdml.reindex(folder, other)
        return loading.load(*given)

    monkeypatch.setattr(loading, "load", overtaken)
    assert pdml.load_gallery(folder).model.identity == other.identity
    assert pdml.load(folder / "model").identity == other.identity and labels_in(folder) == before


def test_index_mentions_a_newer_model(photos, folder, tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    save_network(random_network(), Path("data/model"))
    index(photos, folder)
    assert f"pdml reindex --gallery {folder} --model data/model" in caplog.text
