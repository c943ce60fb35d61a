"""The image files under a folder."""

from collections.abc import Callable, Iterator
from pathlib import Path

from PIL import Image

from pdml.core.errors import PdmlError
from pdml.images.decoding import open_image
from pdml.images.reading import CAMERA_RAW

_READABLE = {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".avif", ".gif"}
_READABLE |= {".heic", ".heif", ".hif", ".bmp", ".tif", ".tiff", ".jp2"}
_READABLE |= {".ppm", ".pgm", ".pbm", ".pnm"}
SUFFIXES = {*_READABLE, ".jxl", *CAMERA_RAW}  # the others are listed, so that they are reported
SYSTEM_FOLDERS = {"__macosx", "@eadir", "@__thumb", "system volume information", "lost+found"}
SYSTEM_FOLDERS |= {"$recycle.bin", "#recycle", "@recycle", "recycler", "network trash folder"}
SYSTEM_FOLDERS |= {"#snapshot", "~snapshot", "@recently-snapshot", "@sharesnap"}
"""The recycle bins, snapshots and thumbnails of operating systems and file servers."""

Skip = Callable[[Path], bool]


class NoImages(PdmlError):
    """A source does not exist, or none of its images do."""


def find_images(folder: Path) -> list[Path]:
    """Every image under `folder`, sorted, including those that `read_image` will refuse."""
    return list(filter(is_image, find_files(folder)))


def find_files(
    folder: Path, skip: Skip | None = None, ancestors: frozenset[Path] = frozenset()
) -> Iterator[Path]:
    """Every file in sorted order, following links.

    It leaves out hidden files, system folders, a camera's raw file beside its JPEG, and any file or
    folder for which `skip` is true.
    """
    target = folder.resolve()
    if target in ancestors:
        return
    try:
        names = sorted(entry.name for entry in folder.iterdir() if not is_hidden(entry.name))
    except OSError as error:
        raise PdmlError(f"Cannot open the folder {folder}: {error.strerror}.") from error
    parts = [name.lower().rpartition(".") for name in names]
    developed = {stem for stem, dot, end in parts if dot + end in _READABLE}
    for name, (stem, dot, end) in zip(names, parts, strict=True):
        entry = folder / name
        if skip and skip(entry):
            continue
        if entry.is_dir():
            yield from find_files(entry, skip, ancestors | {target})
        elif not (dot + end in CAMERA_RAW and stem in developed):
            yield entry


def is_hidden(name: str) -> bool:
    return name.startswith(".") or name.lower() in SYSTEM_FOLDERS


def is_image(path: Path) -> bool:
    """Whether a file is an image, by its extension, or by its content if it has no extension."""
    if path.suffix[1:2].isalpha() or not path.is_file():
        return path.suffix.lower() in SUFFIXES
    try:
        with path.open("rb") as file, open_image(file):
            return True
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False
