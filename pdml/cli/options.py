"""Arguments and options that several commands share."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from pdml.core.errors import PdmlError
from pdml.gallery import folder

if TYPE_CHECKING:
    from pdml.gallery.gallery import Gallery

ModelFolder = Annotated[Path, Option(help="The model's folder.")]
GalleryFolder = Annotated[Path, Option(help="What `pdml index` wrote.")]
Skip = Annotated[
    bool, Option("--skip-unreadable", help="Continue past images that cannot be read.")
]
Device = Annotated[str, Option(help="auto (CUDA, else MPS, else the CPU), cpu, cuda or mps.")]


def require_paths(*paths: Path) -> None:
    """Report a wrong path before the slow imports."""
    for path in paths:
        if not path.exists():
            raise PdmlError(f"{path} does not exist")


def refuse_to_overwrite(
    out: Path | None, inputs: Iterable[str | Path], gallery: "Gallery | None" = None
) -> None:
    """Refuse an output that would replace an input, or a gallery's files, sources or images."""
    folder.refuse_to_overwrite(out, inputs)
    if gallery is not None:
        folder.refuse_to_overwrite(out, [*gallery.sources, *gallery.paths])
