"""Content hashes, and outputs that are written whole or not at all."""

import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


def file_digest(path: Path) -> str:
    """The SHA-256 of a file's bytes."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def digest(*values: Any) -> str:
    """A short hash of values that JSON can hold."""
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or folder, and move it to `path` if the block succeeds.

    A file replaces an older one in one step. A folder must not exist yet, or be empty.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=path.parent))
    try:
        yield scratch / path.name
        (scratch / path.name).replace(path)
    finally:
        shutil.rmtree(scratch)


def write_json(path: Path, value: Any) -> None:
    with atomic(path) as partial:
        partial.write_text(json.dumps(value, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def package_digest(name: str) -> str:
    """A hash of the code of a package or module of pdml, such as `pipeline.train`."""
    path = Path(__file__).parents[1].joinpath(*name.split("."))
    if not path.is_dir():
        return digest(file_digest(path.with_suffix(".py")))
    files = sorted(file for file in path.rglob("[!.]*.*") if "__pycache__" not in file.parts)
    return digest([(file.relative_to(path).as_posix(), file_digest(file)) for file in files])
