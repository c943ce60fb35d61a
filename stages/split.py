"""Check every image, and assign it to training, validation or test."""

from pdml.pipeline.split import split
from pdml.pipeline.stage import stage
from stages import paths

if __name__ == "__main__":
    with stage("split", paths.WORKSPACE) as run:
        split(run, listing=paths.LISTING, manifest=paths.MANIFEST, audit=paths.AUDIT)
