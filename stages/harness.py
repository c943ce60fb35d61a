"""What every stage does around its work."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import pandas as pd

from pdml.console import plain_errors
from pdml.core.errors import PdmlError
from pdml.core.files import digest, file_digest, package_digest, read_json
from pdml.images.manifest import allow_any_file_name, read_table, with_root
from pdml.params import Params, load_params, read_yaml
from pdml.sources.hashes import file_digests
from stages import STARTED, paths


class Stage:
    """A stage of dvc.yaml, with the params as they stood when it began."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.definition = read_yaml(Path("dvc.yaml"))["stages"][name]
        self.params = load_params(Path("params.yaml"))
        weights = self.params.model.weights
        self.weights = weights and str(paths.PROJECT / weights)
        """The file that model.weights names, as this process can open it."""
        self._images = pd.DataFrame(columns=["path", "sha256"])

    def images(self, table: Path = paths.MANIFEST) -> pd.DataFrame:
        """A table of images, with paths that can be opened."""
        self._images = with_root(read_table(table), self.root())
        self.require_unedited()
        return self._images

    def root(self) -> Path:
        if not paths.ROOT.exists():
            raise PdmlError("the images have not been found yet: run `dvc repro download`")
        return Path(read_json(paths.ROOT))

    def weights_digest(self) -> str | None:
        if self.weights and not Path(self.weights).is_file():
            raise PdmlError(f"model.weights: there is no file {self.weights}")
        return self.weights and file_digests([self.weights], paths.CACHE)[0]

    def fingerprint(self) -> str:
        """A name for all that the stage depends on: its params, its data and its code."""
        return digest(self._values(self.params), [file_digest(path) for path in self._files()])

    def require_unedited(self) -> None:
        """DVC records a stage's inputs after it ends, and would take an edit as used."""
        if edited := next(self._edited(), None):
            raise PdmlError(f"{edited} changed while the pipeline ran: run `dvc repro` again")

    def _edited(self) -> Iterator[str]:
        if self._values(load_params(Path("params.yaml"))) != self._values(self.params):
            yield "params.yaml"
        for path in self._files():
            if path.parent == paths.CODE and read_json(path) != package_digest(path.name):
                yield f"pdml/{path.name}"
            if path == paths.WEIGHTS and read_json(path) != self.weights_digest():
                yield "model.weights"
            if STARTED < path.stat().st_mtime <= time.time():
                yield str(path)
        hashes = file_digests(self._images["path"], paths.CACHE)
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
def stage(name: str) -> Iterator[Stage]:
    """Check the params, show a user's errors plainly, and fail if an input was edited meanwhile."""
    with plain_errors():
        allow_any_file_name()
        current = Stage(name)
        current.require_unedited()
        yield current
        current.require_unedited()
