"""Embed the test images, with and without training, and fit the confidence on validation."""

from dataclasses import asdict

import pandas as pd

from pdml.data.manifest import read_table, rows_of
from pdml.models.embeddings import Embeddings
from pdml.models.inference import embed_rows, untrained_features
from pdml.models.storage import load_network, save_network
from pdml.retrieval.confidence import calibrate, calibration_rows
from pdml.retrieval.scores import Task
from pdml.runtime import Runtime, launch
from stages import paths
from stages.harness import stage


def main() -> None:
    with stage("embed") as run:
        params, hardware = run.params, run.params.hardware
        if launch("stages.embed", hardware.processes):
            return
        runtime = Runtime.start(hardware.device, hardware.workers)
        manifest, cache = read_table(paths.MANIFEST), paths.CACHE / "features"
        test, held_out = rows_of(manifest, "test"), calibration_rows(manifest)
        network, description = load_network(paths.CHECKPOINT)
        network.to(runtime.device)
        items = embed_rows(network, pd.concat([test, held_out]), runtime, cache)
        untrained = untrained_features(network, params.model.weights, test, runtime, cache)
        if not runtime.is_first:
            return
        calibration = calibrate(
            network.graph.metric(),
            items[len(test) :],
            Task.of(held_out),
            **params.confidence.model_dump(),
        )
        items[: len(test)].save(paths.EMBEDDINGS)
        Embeddings.from_vectors(untrained).save(paths.UNTRAINED)
        confidence = calibration and asdict(calibration)
        save_network(network, paths.MODEL, params=description["params"], confidence=confidence)


if __name__ == "__main__":
    main()
