"""Galleries of 10,000 to 1,000,000 generated items, of the model's size. They take 10 GB of disk.

The items of a class lie around a blend of three real embeddings, and differ from it as real
neighbours do from one another. Nothing here says how right the answers are.
"""

import shutil
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from unittest.mock import patch

import psutil
import torch
from torch.nn.functional import normalize

import pdml
from benchmarks.measure import median_seconds, peak_gb, seconds
from benchmarks.search import real_embeddings
from pdml.core.files import digest
from pdml.gallery.approximate_file import update_approximate
from pdml.gallery.database import writing
from pdml.gallery.decisions import Choice, decide
from pdml.gallery.embedding import embed_into
from pdml.gallery.index import index
from pdml.gallery.items import Item, identified
from pdml.gallery.loading import Follower
from pdml.gallery.removals import remove
from pdml.model.model import Model
from pdml.network.embeddings import Embeddings
from pdml.retrieval.search import search
from pdml.sources import hashes
from pdml.sources.walk import find_images

SIZES, PER_CLASS, QUERIES = (10_000, 100_000, 1_000_000), 10, 100


def gallery(model_folder: Path, images: Path) -> str:
    """One gallery grows through `SIZES`."""
    model, photos, lines = pdml.load(model_folder, "cpu"), find_images(images), []
    with tempfile.TemporaryDirectory(dir=".") as name:
        folder, held = Path(name) / "gallery", 1
        index(photos[0], folder, model)
        batches = _generated(model, real_embeddings(model, images))
        for size in SIZES:
            while held < size:
                items, queries = next(batches)
                _store(items, folder, held)
                held += len(items)
            adding, removing = median_seconds(
                lambda: index(photos[1], folder, model),
                lambda: remove(photos[1:2], folder),
                repeats=7,
            )
            lines.append(f"{size:,}: add one {adding * 1e3:.0f} ms, remove {removing * 1e3:.1f} ms")
            lines.append(_alone(_exact, folder, queries))
            lines.append(f"faiss index built in {_alone(_build, folder):.0f} s")
            lines.append(_alone(_approximate, folder, queries))
            update_approximate(folder, False, model)
    return "\n  " + "\n  ".join(lines)


def add_generated(model: Model, images: Path, folder: Path, count: int) -> None:
    """Add `count` generated items to an existing gallery."""
    batches = _generated(model, real_embeddings(model, images))
    for first in range(0, count, 10_000):
        _store(next(batches)[0][: count - first], folder, first + 1)


def following(model_folder: Path, images: Path, sizes: tuple[int, ...] = SIZES[:2]) -> str:
    """What a change costs a server: its next snapshot and that one's first answer."""
    model, photos, lines = pdml.load(model_folder, "cpu"), find_images(images), []
    items, query = identified([Item(str(path)) for path in photos[1:9]]), model.embed(photos[0])
    for size in sizes:
        with tempfile.TemporaryDirectory(dir=".") as name:
            index(photos[0], folder := Path(name), model)
            add_generated(model, images, folder, size)
            list(embed_into(folder, items, model))
            follower, times = Follower(folder, "cpu"), []
            for item in items:
                steps = [
                    partial(decide, folder, [Choice(item, "new")], model.identity),
                    follower.current,
                    *[lambda: follower.current().query(query)] * 2,  # noqa: B023
                    follower.current,
                ]
                times.append([seconds(step) * 1e3 for step in steps])
        stored, shown, first, later, polled = map(statistics.median, zip(*times[1:], strict=True))
        lines.append(
            f"{size:,}: a decision is stored in {stored:.0f} ms and shows in {shown:.0f} ms; the "
            f"next answer takes {first:.0f} ms against {later:.0f} ms; a poll {polled:.1f} ms"
        )
    return "\n  " + "\n  ".join(lines)


def reindex(model_folder: Path, images: Path) -> str:
    """100,000 small files, indexed a second time."""
    model, photo = pdml.load(model_folder, "cpu"), find_images(images)[0]
    with tempfile.TemporaryDirectory() as name:
        source, folder = Path(name) / "photos", Path(name) / "gallery"
        for number in range(100_000):
            (source / str(number // 100)).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(photo, source / str(number // 100) / f"{number}{photo.suffix}")
        time.sleep(2)
        index(source, folder, model)
        with patch.object(hashes, "file_digest", wraps=hashes.file_digest) as reads:
            again = seconds(lambda: index(source, folder, model))
    return f"{again:.1f} s, and {reads.call_count} files read"


def _generated(model: Model, real: Embeddings) -> Iterator[tuple[Embeddings, Embeddings]]:
    """Batches of 10,000 items, each with fresh queries of some of its classes."""
    torch.manual_seed(0)
    differences = real.levels - real.levels[search(model.metric, real, real, 2).indices[:, 1]]

    def around(centres: torch.Tensor) -> Embeddings:
        a, b = torch.randint(len(real), (2, len(centres)))
        levels = normalize(centres + (differences[a] + differences[b]) / 2, dim=2)
        return replace(real[a], levels=levels)

    while True:
        rows = torch.randint(len(real), (10_000 // PER_CLASS, 3))
        centres = normalize((real.levels[rows] * torch.rand(*rows.shape, 1, 1)).sum(1), dim=2)
        yield around(centres.repeat_interleave(PER_CLASS, dim=0)), around(centres[:QUERIES])


def _store(items: Embeddings, folder: Path, first: int) -> None:
    names = [f"/generated/{first + row:07}" for row in range(len(items))]
    labels = [str((first + row - 1) // PER_CLASS) for row in range(len(items))]
    contents = list(map(digest, names))
    with writing(folder) as store:
        store.vectors.add(contents, items.floats())
        for name, label, content in zip(names, labels, contents, strict=True):
            store.put(Item(name, label=label, content=content), "/generated")


def _alone(work: Callable, *arguments: object) -> object:
    with ProcessPoolExecutor(1, get_context("spawn")) as process:  # for its own peak memory
        return process.submit(work, *arguments).result()


def _exact(folder: Path, queries: Embeddings) -> str:
    before, start = psutil.Process().memory_info().rss / 1e9, time.perf_counter()
    stored, loading = pdml.load_gallery(folder, "cpu"), time.perf_counter() - start
    [one] = median_seconds(lambda: stored.query(queries[0]), repeats=3)
    size, peak = sum(path.stat().st_size for path in folder.rglob("*")) / 1e9, peak_gb() - before
    return (
        f"exact: loads in {loading:.1f} s, a query takes {one * 1e3:.0f} ms; {peak:.2f} GB above "
        f"the imports, {peak / size:.2f} times the store's {size:.2f} GB"
    )


def _build(folder: Path) -> float:
    model = pdml.load(folder / "model", "cpu")
    return seconds(lambda: update_approximate(folder, True, model))


def _approximate(folder: Path, queries: Embeddings) -> str:
    import faiss  # only here: on macOS its OpenMP runtime and torch's can crash each other

    stored = pdml.load_gallery(folder, "cpu")
    exact, found = stored.model.search(queries, stored, 10), stored.neighbours(queries, 50)
    recall = (exact.indices[:, :, None] == found.indices[:, None, :10]).any(2).float().mean()
    [own] = median_seconds(
        lambda: [stored.query(queries[n], 10) for n in range(QUERIES)], repeats=3
    )
    flat = faiss.IndexFlatL2(stored.embeddings.levels[0].numel())
    flat.codes.resize(len(stored) * flat.code_size)  # room for all, or growing would double it
    flat.codes.resize(0)
    for levels in stored.embeddings.levels.split(10_000):
        flat.add(levels.flatten(1).contiguous().numpy())
    [baseline] = median_seconds(
        lambda: flat.search(queries.levels[:1].flatten(1).numpy(), 10), repeats=5
    )
    own /= QUERIES
    return (
        f"approximate, with probabilities: {own * 1e3:.1f} ms against flat faiss's "
        f"{baseline * 1e3:.0f} ms, {baseline / own:.1f} times faster; "
        f"{recall:.1%} of the exact top ten"
    )
