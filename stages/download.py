"""Draw, fetch or find the images, and hash all the inputs that DVC cannot see.

This stage always runs. When it writes the same bytes again, DVC skips the others.
"""

from pathlib import Path

import pdml
from pdml.core.errors import PdmlError
from pdml.core.files import package_digest, write_json
from pdml.images.manifest import without_root, write_table
from pdml.sources.benchmarks import list_benchmark
from pdml.sources.custom import list_custom
from pdml.sources.hashes import file_digests
from pdml.toybirds import toybirds_in
from stages import paths
from stages.harness import stage

with stage("download") as run:
    dataset, toybirds = run.params.dataset, run.params.toybirds
    source = paths.PROJECT / dataset.path
    if dataset.name == "toybirds":
        listing = toybirds_in(paths.CACHE, toybirds.species, toybirds.images, dataset.seed)
    elif dataset.name != "custom":
        listing = list_benchmark(dataset.name, source if dataset.path_is_set else None, paths.CACHE)
    elif paths.PROJECT.resolve().is_relative_to(source.resolve()):
        raise PdmlError(
            "dataset.path holds the project itself, whose figures would pass for a class. Put the "
            "classes in a folder of their own, and set dataset.path to that."
        )
    else:
        listing = list_custom(source, paths.CACHE)
    root, listing = without_root(listing.assign(sha256=file_digests(listing["path"], paths.CACHE)))
    write_json(paths.ROOT, str(root))
    write_table(listing, paths.LISTING)
    write_json(paths.WEIGHTS, run.weights_digest())
    for package in Path(pdml.__file__).parent.glob("*/__init__.py"):
        write_json(paths.CODE / package.parent.name, package_digest(package.parent.name))
