"""The `embed` stage."""

from dataclasses import asdict
from pathlib import Path

import pandas as pd

from pdml.confidence.fitting import development_rows, fit_on_validation
from pdml.confidence.reference import Reference
from pdml.core.runtime import Runtime, launch
from pdml.evaluation.wrong_labels import find_suspects
from pdml.images.manifest import read_table, rows_of, write_table
from pdml.images.shrink import with_small_copies
from pdml.network.backbone import Backbone
from pdml.network.cut import cut_backbone
from pdml.network.embeddings import Embeddings
from pdml.network.inference import embed_rows, pooled_features, untrained_backbone
from pdml.network.storage import load_network, save_network
from pdml.network.trunk import Trunk
from pdml.pipeline.stage import Stage
from pdml.retrieval.task import Task


def embed(
    run: Stage,
    *,
    manifest: Path,
    checkpoint: Path,
    model: Path,
    embeddings: Path,
    untrained: Path,
    suspects: Path,
) -> None:
    """Embed the images, fit the confidence on validation, and look for wrong labels."""
    params, hardware = run.params, run.params.hardware
    if launch(run.module, hardware.processes):
        return
    runtime = Runtime.start(hardware.device, hardware.workers)
    table = run.images(manifest)
    network, description = load_network(checkpoint)
    test, seen = rows_of(table, "test"), development_rows(table)
    small = with_small_copies(seen, 2 * network.preprocessing.size, run.cache / "images", runtime)

    def trunk_of(backbone: Backbone, precision: str = "fp32") -> Trunk:
        cut = cut_backbone(backbone.to(runtime.device))
        return Trunk(cut, runtime, run.cache, hardware.cache_gb, runtime.dtype(precision))

    backbone = network.to(runtime.device).backbone
    as_in_training = trunk_of(backbone, description["params"]["train"]["precision"])
    known = embed_rows(network, as_in_training, small)
    items = embed_rows(network, trunk_of(backbone), test)
    features = pooled_features(trunk_of(untrained_backbone(network, run.weights)), test)
    if not runtime.is_first:
        return
    metric, settings = network.graph.metric(), params.confidence.model_dump()
    posterior = fit_on_validation(metric, known, Task.of(seen), **settings)
    items.save(embeddings)
    Embeddings.from_vectors(features).save(untrained)
    fitted = {"confidence": posterior, "reference": Reference.of(metric, known, Task.of(seen))}
    notes = {name: value and asdict(value) for name, value in fitted.items()}
    save_network(network, model, params=description["params"], **notes)

    stored = read_table(manifest)  # whose paths are the same on every machine
    sets = [(known, development_rows(stored)), (items, rows_of(stored, "test"))]
    found = pd.concat(find_suspects(metric, *each, posterior) for each in sets)
    found = found.sort_values("odds", ascending=False).drop_duplicates(["path", "label"])
    write_table(found, suspects)
