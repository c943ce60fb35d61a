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
from pdml.network.inference import (
    embed_rows,
    measure_bfloat16_shift,
    pooled_features,
    untrained_backbone,
)
from pdml.network.precision import inference_dtype
from pdml.network.storage import load_network, notes_in, save_network
from pdml.network.trunk import Trunk
from pdml.pipeline.stage import Stage
from pdml.retrieval.task import Task

_SHIFT_SAMPLE = 32  # images on which 16 bits are compared with float32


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
    network.to(runtime.device)
    test, seen = rows_of(table, "test"), development_rows(table)
    small = with_small_copies(seen, network.decode_side, run.cache / "images", runtime)

    notes = notes_in(description)
    if runtime.has_bfloat16:
        sample = small.iloc[:: 1 + len(small) // _SHIFT_SAMPLE]
        notes["bfloat16_shift"] = measure_bfloat16_shift(network, sample, runtime)
    dtype = inference_dtype(network, runtime, notes)

    def trunk_of(backbone: Backbone) -> Trunk:
        cut = cut_backbone(backbone.to(runtime.device))
        return Trunk(cut, runtime, run.cache, hardware.cache_gb, dtype)

    known, items = (embed_rows(network, trunk_of(network.backbone), rows) for rows in (small, test))
    features = pooled_features(trunk_of(untrained_backbone(network, run.weights)), test)
    if not runtime.is_first:
        return
    metric, settings = network.metric(), params.confidence.model_dump()
    posterior = fit_on_validation(metric, known, Task.of(seen), **settings)
    items.save(embeddings)
    Embeddings.from_vectors(features).save(untrained)
    reference = Reference.of(metric, known, Task.of(seen))
    notes |= {"confidence": asdict(posterior), "reference": reference and asdict(reference)}
    save_network(network, model, **notes)

    stored = read_table(manifest)  # its relative paths are the same on every machine
    sets = [(known, development_rows(stored)), (items, rows_of(stored, "test"))]
    found = pd.concat(find_suspects(metric, *each, posterior) for each in sets)
    found = found.sort_values("odds", ascending=False).drop_duplicates(["path", "label"])
    write_table(found, suspects)
