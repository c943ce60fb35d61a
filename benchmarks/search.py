"""Exact search at k = 10, with a trained model's reliabilities and edges."""

from dataclasses import replace
from pathlib import Path

import torch
from torch.nn.functional import normalize

import pdml
from benchmarks.measure import median_seconds, peak_gb, seconds
from pdml.core.files import digest
from pdml.model.model import Model
from pdml.network.embeddings import Embeddings
from pdml.network.metric import Metric
from pdml.retrieval.search import all_distances, search
from pdml.sources.walk import find_images

K = 10
SAMPLE = 16  # queries on which scoring every pair is timed


def all_pairs(model: Path, images: Path) -> str:
    """2,000 queries against 60,000 items, beside scoring every pair in blocks."""
    metric, items = _setting(model, images, 60_000)
    own, peer = median_seconds(
        lambda: search(metric, items[:2000], items, K),
        lambda: _every_pair(metric, items),
        repeats=1,
    )
    peer *= 2000 / SAMPLE
    found = search(metric, items[:SAMPLE], items, K).distances
    torch.testing.assert_close(found, _every_pair(metric, items))
    return f"{own:.1f} s against {peer:.0f} s, {peer / own:.0f} times faster"


def no_pruning(model: Path, images: Path) -> str:
    """5,924 items, with reliabilities so steep that every bound is 0."""
    metric, items = _setting(model, images, 5924)
    items.spreads[0], items.spreads[1] = 0, 1
    steep = torch.full_like(metric.slope, 1e4)
    metric = replace(metric, slope=steep, offset=-steep * items.spreads.median() ** 2)
    own, peer = median_seconds(
        lambda: search(metric, items[2 : SAMPLE + 2], items, K),
        lambda: _every_pair(metric, items),
        repeats=2,
    )
    return f"{own:.1f} s against {peer:.1f} s, {own / peer:.2f} times"


def large(model: Path, images: Path) -> str:
    """60,502 images against themselves."""
    metric, items = _setting(model, images, 60_502)
    return f"{seconds(lambda: search(metric, items, items, K)):.0f} s, peak {peak_gb():.1f} GB"


def one_query(model: Path, images: Path) -> str:
    """One query against 100,000 items, beside a flat faiss index of the same total width."""
    import faiss  # only here: on macOS its OpenMP runtime and torch's can crash each other

    _, items = _setting(model, images, 100_030)
    loaded, queries, gallery = pdml.load(model, "cpu"), items[:30], items[30:]
    flat = faiss.IndexFlatL2(items.levels[0].numel())
    flat.add(gallery.levels.flatten(1).numpy())
    own, peer = median_seconds(
        lambda: [loaded.search(queries[i], gallery, K) for i in range(30)],
        lambda: [flat.search(queries[i].levels.flatten(1).numpy(), K) for i in range(30)],
        repeats=3,
    )
    return f"{own / 30 * 1e3:.0f} ms against {peer / 30 * 1e3:.0f} ms, {own / peer:.2f} times"


def _every_pair(metric: Metric, items: Embeddings) -> torch.Tensor:
    return all_distances(metric, items[:SAMPLE], items).topk(K, largest=False).values


def real_embeddings(model: Model, images: Path) -> Embeddings:
    stored = Path(".cache/benchmark") / digest(model.identity, str(images.resolve()))
    if not stored.exists():
        model.embed(find_images(images)).save(stored)
    return Embeddings.load(stored)


def _setting(folder: Path, images: Path, count: int) -> tuple[Metric, Embeddings]:
    """The images' embeddings, filled up to `count` with generated blends of two of them."""
    model = pdml.load(folder, "cpu")
    real = real_embeddings(model, images)[:count]
    torch.manual_seed(0)
    parts = [real]
    for rows in torch.randint(len(real), (count - len(real), 2)).split(4096):
        a, b, share = real[rows[:, 0]], real[rows[:, 1]], torch.rand(len(rows), 1, 1)
        levels = normalize(a.levels.lerp(b.levels, share), dim=-1)
        parts.append(Embeddings(levels, a.spreads.lerp(b.spreads, share), a.kappa))
    return model.metric, Embeddings.concatenate(parts)
