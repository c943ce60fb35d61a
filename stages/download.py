"""Draw, fetch or find the images, and hash all the inputs that DVC cannot see.

This stage always runs. When it writes the same bytes again, DVC skips the others.
"""

from pdml.pipeline.download import download
from pdml.pipeline.stage import stage
from stages import paths

if __name__ == "__main__":
    with stage("download", paths.WORKSPACE) as run:
        download(run, listing=paths.LISTING)
