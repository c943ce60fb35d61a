"""Train the network, going on from an interrupted run of the same params, data and code."""

from pdml.core.files import write_json
from pdml.core.runtime import Runtime, launch
from pdml.images.manifest import write_table
from pdml.models.storage import save_network
from pdml.training.fit import fit
from pdml.training.validation import validation_metrics
from stages import paths
from stages.harness import stage


def main() -> None:
    with stage("train") as run:
        params, hardware = run.params, run.params.hardware
        if launch("stages.train", hardware.processes, hardware.machines, hardware.address):
            return
        runtime = Runtime.start(hardware.device, hardware.workers)
        progress = paths.CACHE / "progress" / f"{run.fingerprint()}.pt"
        model = params.model.model_copy(update={"weights": run.weights})
        located = params.model_copy(update={"model": model})
        network, history = fit(run.images(), located, runtime, paths.CACHE, progress)
        if not runtime.is_first:
            return
        recipe = params.model_dump(
            include=set(run.definition["params"]), exclude={"model": {"weights"}}
        )
        save_network(network, paths.CHECKPOINT, params=recipe)
        write_table(history, paths.HISTORY)
        write_json(paths.VALIDATION, validation_metrics(history))
    progress.unlink()


if __name__ == "__main__":
    main()
