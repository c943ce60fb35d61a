"""Metrics and splitting at the size of Stanford Online Products, on generated inputs."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import pdml
from benchmarks.measure import peak_gb, seconds
from pdml.sources.folders import list_folders
from pdml.sources.walk import find_images
from pdml.splitting.split import make_manifest


def metrics() -> str:
    """`retrieval_metrics` on 60,502 × 512 in 11,316 classes."""
    torch.manual_seed(0)
    labels = torch.arange(60_502) % 11_316
    vectors = torch.randn(60_502, 512).mul_(2).add_(torch.randn(11_316, 512)[labels])
    quick = seconds(lambda: pdml.retrieval_metrics(vectors, labels, map_at_1000=False, nmi=False))
    whole = seconds(lambda: pdml.retrieval_metrics(vectors, labels))
    return f"{whole:.0f} s, or {quick:.0f} s without mAP@1000 and NMI; peak {peak_gb():.2f} GB"


def split() -> str:
    """Listing, checking and splitting ten times as many small files."""
    small, large = _split_seconds(12_000), _split_seconds(120_000)
    return f"{large:.1f} s for 120,000 against {small:.1f} s for 12,000, {large / small:.1f} times"


def _split_seconds(count: int) -> float:
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        for number in range(count):
            path = Path(folder, str(number // 6), f"{number}.jpg")
            path.parent.mkdir(exist_ok=True)
            Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(path)
        return seconds(
            lambda: make_manifest(
                list_folders(find_images(Path(folder))),
                seed=0,
                test_share=0.2,
                validation_share=0.125,
            )
        )
