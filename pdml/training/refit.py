"""Training the measured model further, so that the shipped one has learned every class."""

import math
from pathlib import Path

import pandas as pd

from pdml.core.runtime import Runtime
from pdml.network.network import Network
from pdml.training.fit import fit
from pdml.training.recipe import Recipe


def refit_network(
    network: Network,
    manifest: pd.DataFrame,
    params: Recipe,
    epochs: int,
    runtime: Runtime,
    cache: Path,
    progress: Path,
) -> Network:
    """Train for `epochs` more on all rows, with new proxies and validation's choices."""
    train = params.train
    min_steps = math.ceil(train.min_steps * epochs / max(1, train.epochs))
    length = {"epochs": epochs, "min_steps": min_steps}
    schedule = {"schedule": "cosine", "milestones": [], "warmup_epochs": 0}
    train = train.model_copy(update=length | schedule | {"blend": 1, "blend_choices": []})
    model = params.model.model_copy(update={"reliability_choices": []})
    patches = params.patches.model_copy(update={"steps": params.patches.steps // 2})
    recipe = params.model_copy(update={"train": train, "model": model, "patches": patches})
    # The reliabilities are frozen, since training would undo what validation chose for them.
    network.requires_grad_().graph.requires_grad_(False)
    return fit(manifest.assign(split="train"), recipe, runtime, cache, progress, network)[0]
