"""Write the model to use: the measured one, trained further on the held-out images."""

from pdml.pipeline.refit import refit
from pdml.pipeline.stage import stage
from stages import paths

if __name__ == "__main__":
    with stage("refit", paths.WORKSPACE) as run:
        refit(
            run,
            manifest=paths.MANIFEST,
            audit=paths.AUDIT,
            held_out_model=paths.HELD_OUT_MODEL,
            model=paths.MODEL,
        )
