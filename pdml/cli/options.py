"""Arguments and options that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated

from typer import Option

from pdml.core.errors import PdmlError

ModelFolder = Annotated[Path, Option(help="The model's folder.")]
GalleryFolder = Annotated[Path, Option(help="What `pdml index` wrote.")]
Skip = Annotated[bool, Option("--skip-unreadable", help="Go on past images that cannot be read.")]
Device = Annotated[str, Option(help="auto (CUDA, else MPS, else the CPU), cpu, cuda or mps.")]


def require_paths(*paths: Path) -> None:
    """Name a wrong path before the slow imports."""
    for path in paths:
        if not path.exists():
            raise PdmlError(f"{path} does not exist")


def refuse_to_overwrite(out: Path | None, inputs: Iterable[str | Path]) -> None:
    if out and out.exists() and any(Path(each).resolve() == out.resolve() for each in inputs):
        raise PdmlError(f"{out} is one of the inputs, and writing there would overwrite it")
