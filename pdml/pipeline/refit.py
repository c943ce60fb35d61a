"""The `refit` stage."""

import shutil
from dataclasses import asdict
from pathlib import Path

from pdml.confidence.posterior import Posterior
from pdml.core.files import atomic, read_json
from pdml.core.runtime import Runtime, launch
from pdml.network.storage import load_network, notes_in, save_network
from pdml.pipeline.stage import Stage
from pdml.training.refit import refit_network


def refit(run: Stage, *, manifest: Path, audit: Path, held_out_model: Path, model: Path) -> None:
    """Write the model to use: the measured one, trained further on the held-out images."""
    params, hardware = run.params, run.params.hardware
    if not params.is_refitted(read_json(audit)):
        with atomic(model) as partial:
            shutil.copytree(held_out_model, partial)
        return
    if launch(run.module, hardware.processes):
        return
    runtime, rows = Runtime.start(hardware.device, hardware.workers), run.images(manifest)
    network, description = load_network(held_out_model)
    progress = run.progress_file()
    network = refit_network(
        network, rows, params, params.refit.epochs, runtime, run.cache, progress
    )
    if runtime.is_first:
        run.require_unedited()
        posterior = Posterior.stored_in(description).for_learned_classes()
        save_network(network, model, **notes_in(description) | {"confidence": asdict(posterior)})
        progress.unlink()
        print(f"{model} has learned all {rows['label'].nunique():,} classes.")
