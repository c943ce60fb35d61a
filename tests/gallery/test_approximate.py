import logging
import os
import resource
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize

import pdml
from pdml.gallery import approximate
from pdml.gallery.approximate import Shortlists
from pdml.gallery.faiss_worker import Lists, Worker
from pdml.gallery.loading import Follower
from pdml.network.embeddings import Embeddings
from pdml.retrieval.search import search
from tests.support import random_embeddings, random_graph


def held_in(folder):
    worker = Worker()
    worker.call(Lists.read, folder / "approximate.faiss")
    return worker.call(Lists.keep_only, np.arange(0))[1]


@pytest.mark.parametrize("levels", [1, 3])
def test_the_measured_recall_holds_for_fresh_queries(levels, monkeypatch):
    monkeypatch.setattr(approximate, "_LEAST_SCANNED", 1)
    metric, noise = random_graph(levels, 16).metric(), random_embeddings(4200, levels, 16)
    centres = random_embeddings(200, levels, 16).levels.repeat(21, 1, 1)
    items = Embeddings(normalize(centres + 0.7 * noise.levels, dim=2), noise.spreads, noise.kappa)
    gallery, queries = items[:4000], items[4000:]
    shortlists, recall = Shortlists.build(metric, gallery, np.arange(4000)[::-1] * 3)
    found, exact = shortlists.neighbours(queries, 10), search(metric, queries, gallery, 10)
    shared = (found.indices[:, :, None] == exact.indices[:, None]).any(2).float().mean().item()
    assert 0.95 < shared < 1 and recall == pytest.approx(shared, abs=0.03)
    own = metric.distance(queries[:, None], gallery[found.indices])
    torch.testing.assert_close(found.distances, own, atol=1e-5, rtol=1e-4)


def test_it_follows_additions_and_removals(birds, model, run, tmp_path, caplog):
    caplog.set_level(logging.INFO, "pdml")
    folder, paths = tmp_path / "gallery", birds["path"].tolist()
    birds[["path", "label"]][:100].to_csv(tmp_path / "most.csv", index=False)
    run("index", tmp_path / "most.csv", "--out", folder, "--model", model.folder, "--approximate")
    assert "found 100.0% of the exact top ten" in caplog.text
    written = (folder / "approximate.faiss").read_bytes()
    run("index", Path(paths[-1]).parent, "--out", folder)
    assert (folder / "approximate.faiss").read_bytes() == written
    run("remove", *paths[:40], "--gallery", folder)
    assert (folder / "approximate.faiss").stat().st_size < len(written) - 40 * 16
    assert held_in(folder) == 60

    gallery, exact = (pdml.load_gallery(folder, "cpu", each) for each in (False, True))
    assert exact.shortlists is None
    held = gallery.shortlists.worker.call(Lists.search, model.search_vectors(exact[0]).numpy(), 200)
    assert sorted(held[held >= 0]) == sorted(gallery.table["vector"])
    for ours, theirs in zip(*(each.query(paths[::7]) for each in (gallery, exact)), strict=True):
        assert [match.path for match in ours.matches] == [match.path for match in theirs.matches]
        assert ours.unknown == pytest.approx(theirs.unknown, abs=1e-4)
    run("index", paths[0], "--out", folder, "--exact")
    assert pdml.load_gallery(folder).shortlists is None and not list(folder.glob("*.faiss"))


def test_a_follower_shares_its_worker_and_replaces_a_dead_one(
    photos, folder, model, birds, monkeypatch
):
    monkeypatch.delitem(sys.modules, "faiss", raising=False)  # another test's reference loads it
    pdml.index(photos, folder, model, approximate=True)
    follower, query = Follower(folder, "cpu"), model.embed(birds["path"].iloc[-1])
    first = follower.current()
    new = shutil.copy(birds["path"].iloc[-1], photos / "a/new.jpg")
    pdml.index(photos, folder, model)
    second = follower.current()
    assert second.shortlists.worker is first.shortlists.worker
    assert second.query(query)[0].matches[0].path == str(new)
    assert first.query(query)[0].matches[0].path in first.paths
    pool = second.shortlists.worker.pool
    modules = pool.submit(lambda: list(__import__("sys").modules)).result()
    assert "faiss" in modules and "torch" not in modules and "faiss" not in sys.modules
    os.kill(pool.submit(os.getpid).result(), 9)
    assert second.query(query)[0].matches[0].path == str(new)


def test_a_full_disk_keeps_the_stored_index(photos, folder, model):
    pdml.index(photos, folder, model, approximate=True)
    file, worker = folder / "approximate.faiss", Worker()
    before = file.read_bytes()
    worker.call(Lists.read, file)
    worker.pool.submit(resource.setrlimit, resource.RLIMIT_FSIZE, (100, 100)).result()
    with pytest.raises(pdml.PdmlError, match="could not write"):
        worker.call(Lists.write, file)
    assert file.read_bytes() == before


def test_removing_does_not_wait_for_torch():
    code = "import sys, pdml; pdml.remove; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
