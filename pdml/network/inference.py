"""Running a network over many images."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch
from torch import Tensor

from pdml.core.runtime import Runtime, full_precision
from pdml.images.loading import Pixels, load_batches
from pdml.network.backbone import Backbone
from pdml.network.embeddings import Embeddings
from pdml.network.network import Network
from pdml.network.trunk import Trunk


@torch.no_grad()
def embed(network: Network, pixels: Pixels, runtime: Runtime) -> Embeddings:
    """Each image's embedding, in order, on the CPU. The processes share the work.

    It is computed in float32, so that no batch changes an embedding.
    """
    network.eval()
    batches = runtime.own_batches(len(pixels))
    loaded = load_batches(pixels, batches, runtime.device, runtime.workers)
    with full_precision():
        parts = [network(x).to("cpu") for x in runtime.progress(loaded, "embedding", len(batches))]
    return Embeddings.concatenate(runtime.collect(parts))


def embed_rows(network: Network, trunk: Trunk, rows: pd.DataFrame) -> Embeddings:
    """`embed` for rows of a manifest, from the output of the network's trunk."""
    parts = trunk.map(lambda features: network.embed(features).to("cpu"), rows, "embedding")
    return Embeddings.concatenate(parts)


def untrained_backbone(network: Network, weights: str | None) -> Backbone:
    """The network's backbone as it was pretrained, with its own pooling and the same trunk."""
    architecture = replace(network.architecture, pooling="native")
    return Backbone(architecture, network.preprocessing, Path(weights) if weights else True)


def pooled_features(trunk: Trunk, rows: pd.DataFrame) -> Tensor:
    """The features (n, C) of a backbone with `native` pooling."""
    return torch.cat(trunk.map(lambda features: features[0].flatten(1).cpu(), rows, "untrained"))
