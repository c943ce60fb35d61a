"""Train the network, resuming an interrupted run of the same params, data and code."""

from pdml.pipeline.stage import stage
from pdml.pipeline.train import train
from stages import paths

if __name__ == "__main__":
    with stage("train", paths.WORKSPACE) as run:
        train(
            run,
            manifest=paths.MANIFEST,
            checkpoint=paths.CHECKPOINT,
            history=paths.HISTORY,
            validation=paths.VALIDATION,
        )
