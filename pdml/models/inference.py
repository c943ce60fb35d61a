"""Running a network over many images, in float32, so that no batch changes an embedding."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import asdict
from pathlib import Path
from typing import TypeVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pdml.data.loading import Inputs, Pixels, load_batches
from pdml.data.manifest import boxes
from pdml.files import atomic, digest
from pdml.models.backbone import Backbone
from pdml.models.embeddings import Embeddings
from pdml.models.network import Network
from pdml.runtime import Runtime

_BATCH_SIZE = 32
T = TypeVar("T")


@torch.no_grad()
def embed(network: Network, inputs: Inputs, runtime: Runtime) -> Embeddings:
    """Each input's embedding, in order, on the CPU. The processes share the work."""
    network.eval()
    return Embeddings.concatenate(_map(lambda x: network(x).to("cpu"), inputs, runtime))


def embed_rows(network: Network, rows: pd.DataFrame, runtime: Runtime, cache: Path) -> Embeddings:
    """`embed` for rows of a manifest, reusing a pooling backbone's features."""
    if network.backbone.pooled:
        return embed(network, pooled_features(network.backbone, rows, runtime, cache), runtime)
    return embed(network, Pixels.of(rows, network.preprocessing), runtime)


def untrained_features(
    network: Network, weights: str | None, rows: pd.DataFrame, runtime: Runtime, cache: Path
) -> Tensor:
    """The pooled features (n, C) that the network's backbone gave before any training."""
    source = Path(weights) if weights else True
    backbone = Backbone(network.architecture.backbone, (), network.preprocessing, source)
    return pooled_features(backbone, rows, runtime, cache)


@torch.no_grad()
def pooled_features(
    backbone: Backbone, manifest: pd.DataFrame, runtime: Runtime, cache: Path
) -> Tensor:
    """A pooling backbone's features (n, C), computed once for each image and kept in `cache`."""
    folder = cache / _fingerprint(backbone)
    keys = list(map(digest, manifest["sha256"], boxes(manifest)))
    known: dict[str, np.ndarray] = {}
    for shard in sorted(folder.glob("*.npz")):
        with np.load(shard) as stored:
            known.update(zip(stored["keys"].tolist(), stored["features"], strict=True))
    missing = {key: row for row, key in enumerate(keys) if key not in known}
    runtime.wait()  # all processes have now seen the same cache
    if missing:
        backbone.eval().to(runtime.device)
        pixels = Pixels.of(manifest.iloc[list(missing.values())], backbone.preprocessing)
        features = torch.cat(_map(lambda x: backbone(x)[0].flatten(1).cpu(), pixels, runtime))
        known.update(zip(missing, features.numpy(), strict=True))
        if runtime.is_first:
            with atomic(folder / f"{digest(*missing)}.npz") as partial:
                np.savez(partial, keys=list(missing), features=features.numpy())
    return torch.from_numpy(np.stack([known[key] for key in keys]))


def in_batches(inputs: Inputs, runtime: Runtime, name: str) -> Iterable[tuple[np.ndarray, Tensor]]:
    """This process's share of the inputs, in order: each batch's rows, and the batch."""
    batches = runtime.own_batches(len(inputs), _BATCH_SIZE)
    loaded = load_batches(inputs, batches, runtime.device, runtime.workers)
    return runtime.progress(zip(batches, loaded, strict=True), name, len(batches))


def _map(function: Callable[[Tensor], T], inputs: Inputs, runtime: Runtime) -> list[T]:
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        results = [function(batch) for _, batch in in_batches(inputs, runtime, "embedding")]
    return runtime.collect(results)


def _fingerprint(backbone: Backbone) -> str:
    """A name for all that decides the features: the weights, the preprocessing and their code."""
    hasher = hashlib.sha256(repr(backbone).encode())
    for tensor in backbone.state_dict().values():
        hasher.update(tensor.cpu().numpy().tobytes())
    for module in ("data/images.py", "data/transforms.py", "models/backbone.py"):
        hasher.update((Path(__file__).parents[1] / module).read_bytes())
    return digest(hasher.hexdigest(), asdict(backbone.preprocessing))
