"""Running a network over many images: from their files, or from its trunk's cached output."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pdml.core.errors import PdmlError
from pdml.core.runtime import Runtime, full_precision
from pdml.images.loading import Pixels, as_floats, load_batches
from pdml.network.backbone import Backbone
from pdml.network.embeddings import Embeddings, Patches
from pdml.network.network import Network
from pdml.network.patches import PatchHead
from pdml.network.precision import fast_backbone, for_inference
from pdml.network.trunk import Trunk


def embed_batches(
    network: Network, pixels: Pixels, runtime: Runtime, activity: str = "embedding"
) -> Iterator[tuple[list[int], Embeddings | PdmlError]]:
    """This process's share of the images, in order: row numbers, and their embeddings on the CPU.

    An unreadable image comes alone, with its error. The next batch is decoded meanwhile.
    """
    batches = runtime.own_batches(len(pixels))
    network.eval()
    with ThreadPoolExecutor(1) as reader:
        reads = (reader.submit(pixels.take(rows).read_each, network.views) for rows in batches)
        ahead = next(reads, None)
        for rows in runtime.progress(batches, activity, len(batches)):
            assert ahead is not None
            results, ahead = (
                dict(zip(rows.tolist(), ahead.result(), strict=True)),
                next(reads, None),
            )
            errors = {row: each for row, each in results.items() if isinstance(each, PdmlError)}
            for error, group in groupby(results, errors.get):
                numbers = list(group)
                yield numbers, error or _embed_squares(network, [results[n] for n in numbers])


@torch.no_grad()
@full_precision()
def _embed_squares(network: Network, squares: list) -> Embeddings:
    views = (as_floats(np.stack(view), network.device) for view in zip(*squares, strict=True))
    return network(*views).to("cpu")


def embed(network: Network, pixels: Pixels, runtime: Runtime) -> Embeddings:
    """Every image's embedding, from all the processes. An unreadable image is an error."""
    parts = []
    for _, result in embed_batches(network, pixels, runtime):
        if isinstance(result, PdmlError):
            raise result
        parts.append(result)
    return Embeddings.concatenate(runtime.collect(parts))


def embed_rows(network: Network, trunk: Trunk, rows: pd.DataFrame) -> Embeddings:
    """`embed` for rows of a manifest, from the output of the network's trunk."""
    items, foreground = embed_globally(network, trunk, rows)
    if (head := network.patch_head) is None:
        return items
    batches = patch_tokens(network, head, trunk, rows, foreground)
    packed = [head.pack(tokens, keep, trunk.dtype).cpu() for tokens, keep in batches]
    return replace(items, patches=Patches.of(torch.cat(trunk.runtime.collect(packed))))


def embed_globally(network: Network, trunk: Trunk, rows: pd.DataFrame) -> tuple[Embeddings, Tensor]:
    """The embeddings without patches, and the maps (n, h, w) by which patches are chosen."""
    has_tokens = network.architecture.pooling == "token_avg"

    def read(features: list[Tensor]) -> tuple[Embeddings, Tensor]:
        return network.embed(features).to("cpu"), PatchHead.foreground(
            features[-1]
        ).cpu() if has_tokens else torch.empty(0)

    items, foreground = zip(*trunk.map(read, rows, "embedding"), strict=True)
    return Embeddings.concatenate(items), torch.cat(foreground)


@torch.no_grad()
def patch_tokens(
    network: Network, head: PatchHead, trunk: Trunk, rows: pd.DataFrame, foreground: Tensor
) -> Iterator[tuple[Tensor, Tensor]]:
    """For each of this process's batches, the chosen patches' tokens and their numbers."""
    runtime, pixels = trunk.runtime, Pixels.of(rows, head.view(network.preprocessing))
    batches, fast = runtime.own_batches(len(rows)), fast_backbone(network.backbone, trunk.dtype)
    loaded = zip(
        batches, load_batches(pixels, batches, runtime.device, runtime.workers), strict=True
    )
    for numbers, images in runtime.progress(loaded, "reading patches", len(batches)):
        keep = head.choose(foreground[numbers].to(runtime.device))
        yield head.tokens(fast, images, keep, trunk.dtype), keep


def measure_bfloat16_shift(network: Network, rows: pd.DataFrame, runtime: Runtime) -> float:
    """The largest distance between an image's embeddings in bfloat16 and in float32."""
    pixels = Pixels.of(rows, network.preprocessing)
    exact, fast = (
        embed(for_inference(network, dtype), pixels, runtime).to(network.device)
        for dtype in (torch.float32, torch.bfloat16)
    )
    return network.graph.metric().distance(exact, fast).max().item()


def untrained_backbone(network: Network, weights: str | None) -> Backbone:
    """The network's backbone as it was pretrained, with its own pooling and the same trunk."""
    architecture = replace(network.architecture, pooling="native")
    return Backbone(architecture, network.preprocessing, Path(weights) if weights else True)


def pooled_features(trunk: Trunk, rows: pd.DataFrame) -> Tensor:
    """The features (n, C) of a backbone with `native` pooling."""
    return torch.cat(trunk.map(lambda features: features[0].flatten(1).cpu(), rows, "untrained"))
