"""Embed the images, fit the confidence on validation, and look for wrong labels."""

from dataclasses import asdict

import pandas as pd

from pdml.confidence.fitting import development_rows, fit_on_validation
from pdml.confidence.reference import Reference
from pdml.confidence.suspects import find_suspects
from pdml.core.runtime import Runtime, launch
from pdml.images.manifest import read_table, rows_of, write_table
from pdml.images.shrink import with_small_copies
from pdml.models.backbone import Backbone
from pdml.models.cut import cut_backbone
from pdml.models.embeddings import Embeddings
from pdml.models.inference import embed_rows, pooled_features, untrained_backbone
from pdml.models.storage import load_network, save_network
from pdml.models.trunk import Trunk
from pdml.retrieval.scores import Task
from stages import paths
from stages.harness import stage


def main() -> None:
    with stage("embed") as run:
        params, hardware = run.params, run.params.hardware
        if launch("stages.embed", hardware.processes):
            return
        runtime = Runtime.start(hardware.device, hardware.workers)
        manifest = run.images()
        network, description = load_network(paths.CHECKPOINT)
        test, seen = rows_of(manifest, "test"), development_rows(manifest)
        small = with_small_copies(
            seen, 2 * network.preprocessing.size, paths.CACHE / "images", runtime
        )

        def trunk_of(backbone: Backbone, precision: str = "fp32") -> Trunk:
            cut = cut_backbone(backbone.to(runtime.device))
            return Trunk(cut, runtime, paths.CACHE, hardware.cache_gb, runtime.dtype(precision))

        backbone = network.to(runtime.device).backbone
        as_in_training = trunk_of(backbone, description["params"]["train"]["precision"])
        known = embed_rows(network, as_in_training, small)
        items = embed_rows(network, trunk_of(backbone), test)
        pretrained = untrained_backbone(network, run.weights)
        untrained = pooled_features(trunk_of(pretrained), test)
        if not runtime.is_first:
            return
        metric, settings = network.graph.metric(), params.confidence.model_dump()
        posterior = fit_on_validation(metric, known, Task.of(seen), **settings)
        items.save(paths.EMBEDDINGS)
        Embeddings.from_vectors(untrained).save(paths.UNTRAINED)
        fitted = {"confidence": posterior, "reference": Reference.of(metric, known, Task.of(seen))}
        notes = {name: value and asdict(value) for name, value in fitted.items()}
        save_network(network, paths.MODEL, params=description["params"], **notes)

        stored = read_table(paths.MANIFEST)  # whose paths are the same on every machine
        sets = [(known, development_rows(stored)), (items, rows_of(stored, "test"))]
        suspects = pd.concat(find_suspects(metric, *each, posterior) for each in sets)
        suspects = suspects.sort_values("odds", ascending=False).drop_duplicates(["path", "label"])
        write_table(suspects, paths.SUSPECTS)


if __name__ == "__main__":
    main()
