"""The `download` stage."""

from pathlib import Path

import pandas as pd

from pdml.core.errors import PdmlError
from pdml.core.files import package_digest, write_json
from pdml.images.manifest import without_root, write_table
from pdml.pipeline.stage import Stage
from pdml.sources.benchmarks import list_benchmark
from pdml.sources.custom import list_custom
from pdml.sources.hashes import file_digests
from pdml.sources.toybirds import toybirds_in


def download(run: Stage, *, listing: Path) -> None:
    """Draw, fetch or find the images, and hash all the inputs that DVC cannot see."""
    table, workspace = _list_images(run), run.workspace
    root, table = without_root(table.assign(sha256=file_digests(table["path"], run.cache)))
    write_json(workspace.root, str(root))
    write_table(table, listing)
    write_json(workspace.weights, run.weights_digest())
    for name in _parts_of_pdml():
        write_json(workspace.code / name, package_digest(name))


def _list_images(run: Stage) -> pd.DataFrame:
    dataset, toybirds, project = run.params.dataset, run.params.toybirds, run.workspace.project
    source = project / dataset.path
    if dataset.name == "toybirds":
        return toybirds_in(run.cache, toybirds.species, toybirds.images, dataset.seed)
    if dataset.name != "custom":
        return list_benchmark(dataset.name, source if dataset.path_is_set else None, run.cache)
    if project.resolve().is_relative_to(source.resolve()):
        raise PdmlError(
            "dataset.path holds the project itself, whose figures would be taken for a class. Put "
            "the classes in a folder of their own, and set dataset.path to that."
        )
    return list_custom(source, run.cache)


def _parts_of_pdml() -> list[str]:
    """Every package, and each stage's module, so that editing one stage reruns no other."""
    here = Path(__file__).parent
    packages = [file.parent.name for file in here.parent.glob("*/__init__.py")]
    return [*packages, *(f"pipeline.{file.stem}" for file in here.glob("[a-z]*.py"))]
