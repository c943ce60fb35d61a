"""What every stage does around its work: read the params, and notice an edit to its inputs."""

import pkgutil
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from importlib import import_module
from operator import getitem
from pathlib import Path
from typing import Any

import pandas as pd

from pdml.core.console import plain_errors
from pdml.core.errors import PdmlError
from pdml.core.files import digest, file_digest, package_digest, read_json
from pdml.images.manifest import any_file_name, read_table, with_root
from pdml.pipeline import STARTED
from pdml.project.params import Params, load_params, read_yaml
from pdml.sources.hashes import file_digests


@dataclass(frozen=True)
class Workspace:
    """The paths that all stages share."""

    project: Path
    """The base of the params' relative paths, even in an experiment's temporary copy."""
    cache: Path
    """A folder that outlives a run, and is shared with experiments."""
    custom: Path
    """The package with the user's own losses and backbones."""
    root: Path
    """The file that records the base folder of the images' paths."""
    code: Path
    """The folder with a hash of each part of pdml."""
    weights: Path
    """The file with the hash of `model.weights`."""


class Stage:
    """A stage of dvc.yaml, with the params as they were when it began."""

    def __init__(self, name: str, workspace: Workspace) -> None:
        self.workspace, self.cache = workspace, workspace.cache
        self.definition = read_yaml(Path("dvc.yaml"))["stages"][name]
        self.params = load_params(Path("params.yaml"))
        weights = self.params.model.weights
        self.weights = weights and str(workspace.project / weights)
        """The path of model.weights, resolved against the project."""
        self._images = pd.DataFrame(columns=["path", "sha256"])

    @property
    def module(self) -> str:
        """The name under which `python -m` runs this stage's script."""
        return sys.modules["__main__"].__spec__.name  # type: ignore[union-attr]

    def images(self, table: Path) -> pd.DataFrame:
        """A table of images, with paths that can be opened. The files must not change meanwhile."""
        self._images = with_root(read_table(table), self.root())
        self.require_unedited()
        return self._images

    def import_custom_code(self) -> None:
        """Run the project's own files, which may register a backbone with timm."""
        folder, loss = self.workspace.custom, self.params.loss
        top = Path(loss.base.partition(".")[0])
        is_in_project = top.exists() or top.with_suffix(".py").exists()
        if loss.is_custom and is_in_project and top not in (folder, Path("pdml")):
            raise PdmlError(
                f"loss.base: move {top} into {folder}/, where git and DVC see an edit to it, and "
                f"name the loss {folder}.{loss.base}"
            )
        for module in pkgutil.iter_modules([str(folder)], f"{folder}."):
            import_module(module.name)

    def root(self) -> Path:
        if not self.workspace.root.exists():
            raise PdmlError("the images have not been found yet: run `dvc repro download`")
        return Path(read_json(self.workspace.root))

    def weights_digest(self) -> str | None:
        if self.weights and not Path(self.weights).is_file():
            raise PdmlError(f"model.weights: there is no file {self.weights}")
        return self.weights and file_digests([self.weights], self.cache)[0]

    def progress_file(self) -> Path:
        """The file to resume from. Its name is a hash of the stage's params and dependencies."""
        name = digest(self._values(self.params), [file_digest(path) for path in self._files()])
        return self.cache / "progress" / f"{name}.pt"

    def require_unedited(self) -> None:
        """Fail if an input was edited, since DVC hashes the inputs only after the stage ends."""
        if edited := next(self._edited(), None):
            raise PdmlError(f"{edited} changed while the pipeline ran: run `dvc repro` again")

    def _edited(self) -> Iterator[str]:
        if self._values(load_params(Path("params.yaml"))) != self._values(self.params):
            yield "params.yaml"
        for path in self._files():
            if path.parent == self.workspace.code and read_json(path) != package_digest(path.name):
                yield f"pdml.{path.name}"
            if path == self.workspace.weights and read_json(path) != self.weights_digest():
                yield "model.weights"
            if STARTED < path.stat().st_mtime <= time.time():
                yield str(path)
        hashes = file_digests(self._images["path"], self.cache)
        yield from self._images["path"][self._images["sha256"] != hashes]

    def _values(self, params: Params) -> list[Any]:
        values = params.model_dump()
        return [
            reduce(getitem, key.split("."), values) for key in self.definition.get("params", [])
        ]

    def _files(self) -> Iterator[Path]:
        for dep in map(Path, self.definition.get("deps", [])):
            for path in sorted(dep.rglob("*")) if dep.is_dir() else [dep]:
                if path.is_file() and "__pycache__" not in path.parts and path.name != ".DS_Store":
                    yield path


@contextmanager
def stage(name: str, workspace: Workspace) -> Iterator[Stage]:
    """Check the params, show a user's errors plainly, and fail if an input was edited meanwhile."""
    with plain_errors(), any_file_name():
        current = Stage(name, workspace)
        current.require_unedited()
        if str(workspace.custom) in current.definition.get("deps", []):
            current.import_custom_code()
        yield current
        current.require_unedited()
