"""Embed the test images, with and without training, and fit the confidence on validation."""

from dataclasses import asdict

from pdml.confidence.calibration import calibrate, calibration_rows
from pdml.core.runtime import Runtime, launch
from pdml.images.manifest import rows_of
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
        test, side = rows_of(manifest, "test"), 2 * network.preprocessing.size
        held_out = with_small_copies(
            calibration_rows(manifest), side, paths.CACHE / "images", runtime
        )

        def trunk_of(backbone: Backbone, precision: str = "fp32") -> Trunk:
            cut = cut_backbone(backbone.to(runtime.device))
            return Trunk(cut, runtime, paths.CACHE, hardware.cache_gb, runtime.dtype(precision))

        backbone = network.to(runtime.device).backbone
        as_in_training = trunk_of(backbone, description["params"]["train"]["precision"])
        known = embed_rows(network, as_in_training, held_out) if len(held_out) else None
        items = embed_rows(network, trunk_of(backbone), test)
        pretrained = untrained_backbone(network, run.weights)
        untrained = pooled_features(trunk_of(pretrained), test)
        if not runtime.is_first:
            return
        calibration = calibrate(
            network.graph.metric(),
            items[:0] if known is None else known,
            Task.of(held_out),
            **params.confidence.model_dump(),
        )
        items.save(paths.EMBEDDINGS)
        Embeddings.from_vectors(untrained).save(paths.UNTRAINED)
        confidence = calibration and asdict(calibration)
        save_network(network, paths.MODEL, params=description["params"], confidence=confidence)


if __name__ == "__main__":
    main()
