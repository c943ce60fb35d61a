"""What every stage does around its work."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from pdml.console import plain_errors
from pdml.errors import PdmlError
from pdml.files import digest, file_digest
from pdml.params import Params, load_params, read_yaml
from stages import STARTED


class Stage:
    """A stage of dvc.yaml, with the params as they stood when it began."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.definition = read_yaml(Path("dvc.yaml"))["stages"][name]
        self.params = load_params(Path("params.yaml"))

    def fingerprint(self) -> str:
        """A name for all that the stage depends on: its params, its data and its code."""
        return digest(self._values(self.params), [file_digest(path) for path in self._files()])

    def require_unedited(self) -> None:
        """DVC hashes a stage's inputs after it ends, and would record an edit as used."""
        now = time.time()
        edited = [str(path) for path in self._files() if STARTED < path.stat().st_mtime <= now]
        if self._values(load_params(Path("params.yaml"))) != self._values(self.params):
            edited.append("params.yaml")
        if edited:
            raise PdmlError(f"{edited[0]} changed while {self.name} was running: run it again")

    def _values(self, params: Params) -> list[Any]:
        values = params.model_dump()
        return [
            reduce(getitem, key.split("."), values) for key in self.definition.get("params", [])
        ]

    def _files(self) -> Iterator[Path]:
        for name in self.definition["deps"]:
            dep = Path(name.replace("${dataset.path}", self.params.dataset.path))
            for path in sorted(dep.rglob("*")) if dep.is_dir() else [dep]:
                if path.is_file() and "__pycache__" not in path.parts and path.name != ".DS_Store":
                    yield path


@contextmanager
def stage(name: str) -> Iterator[Stage]:
    """Check the params, show a user's errors plainly, and fail if an input was edited meanwhile."""
    with plain_errors():
        current = Stage(name)
        current.require_unedited()
        yield current
        current.require_unedited()
