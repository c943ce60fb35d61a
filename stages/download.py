"""Draw, fetch or find the images, and list them."""

from pathlib import Path

import pdml
from pdml.data.benchmarks import list_benchmark
from pdml.data.manifest import write_table
from pdml.data.sources import list_custom
from pdml.data.toybirds import draw_toybirds
from pdml.files import write_json
from pdml.project.watch import keep_out_of_git, link, place_to_watch
from stages import paths
from stages.harness import stage

with stage("download") as run:
    dataset, toybirds, weights = run.params.dataset, run.params.toybirds, run.params.model.weights
    source = Path(dataset.path)
    keep_out_of_git(source, Path.cwd())
    paths.SOURCE.mkdir(parents=True, exist_ok=True)
    if dataset.name == "toybirds":
        listing = draw_toybirds(paths.SOURCE, toybirds.species, toybirds.images, dataset.seed)
    elif dataset.name == "custom":
        listing = list_custom(source, paths.SOURCE)
    else:
        on_disk = source if dataset.path_is_set else None
        listing = list_benchmark(dataset.name, on_disk, paths.CACHE.resolve() / "benchmarks")
    write_table(listing, paths.LISTING)
    # DVC cannot restore the links. This uncached record of them makes it rerun the stage instead.
    write_json(paths.SOURCE / "links.json", [dataset.name, dataset.path, weights])
    link(paths.LINKS / "images", place_to_watch(listing["path"].tolist()))
    link(paths.LINKS / "weights", Path(weights) if weights else None)
    link(paths.LINKS / "pdml", Path(pdml.__file__).parent)
