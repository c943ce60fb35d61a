"""The `train` stage."""

from pathlib import Path

from pdml.core.files import write_json
from pdml.core.runtime import Runtime, launch
from pdml.images.manifest import write_table
from pdml.network.storage import save_network
from pdml.pipeline.stage import Stage
from pdml.training.fit import fit
from pdml.training.validation import validation_metrics


def train(run: Stage, *, manifest: Path, checkpoint: Path, history: Path, validation: Path) -> None:
    """Train the network, resuming an interrupted run of the same params, data and code."""
    params, hardware = run.params, run.params.hardware
    if launch(run.module, hardware.processes, hardware.machines, hardware.address):
        return
    runtime = Runtime.start(hardware.device, hardware.workers)
    progress = run.progress_file()
    model = params.model.model_copy(update={"weights": run.weights})
    located = params.model_copy(update={"model": model})
    network, epochs = fit(run.images(manifest), located, runtime, run.cache, progress)
    if not runtime.is_first:
        return
    run.require_unedited()
    recipe = params.model_dump(
        include=set(run.definition["params"]), exclude={"model": {"weights"}}
    )
    save_network(network, checkpoint, params=recipe)
    write_table(epochs, history)
    write_json(validation, validation_metrics(epochs))
    progress.unlink()
