"""Embed the images, fit the confidence on validation, and look for wrong labels."""

from pdml.pipeline.embed import embed
from pdml.pipeline.stage import stage
from stages import paths

if __name__ == "__main__":
    with stage("embed", paths.WORKSPACE) as run:
        embed(
            run,
            manifest=paths.MANIFEST,
            checkpoint=paths.CHECKPOINT,
            model=paths.HELD_OUT_MODEL,
            embeddings=paths.EMBEDDINGS,
            untrained=paths.UNTRAINED,
            suspects=paths.SUSPECTS,
        )
