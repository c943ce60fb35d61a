"""The image files under a folder."""

from collections.abc import Iterator
from pathlib import Path

from PIL import Image

from pdml.core.errors import PdmlError
from pdml.images.reading import CAMERA_RAW, open_image

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo", ".png", ".apng", ".webp", ".avif", ".gif"}
SUFFIXES |= {".heic", ".heif", ".hif", ".bmp", ".tif", ".tiff", ".jp2"}
SUFFIXES |= {".ppm", ".pgm", ".pbm", ".pnm"}
SUFFIXES |= {".jxl", *CAMERA_RAW}  # which cannot be read, and must not go missing unnoticed
SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}


def find_images(folder: Path) -> list[Path]:
    """Every image under `folder`, sorted, with those that `read_image` will refuse."""
    return list(filter(is_image, find_files(folder)))


def find_files(folder: Path, ancestors: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Every file in sorted order, through links, but for hidden ones and systems' litter."""
    target = folder.resolve()
    if target in ancestors:
        return
    try:
        names = sorted(entry.name for entry in folder.iterdir())
    except OSError as error:
        raise PdmlError(f"Cannot open the folder {folder}: {error.strerror}.") from error
    for entry in (folder / name for name in names if name[0] != "." and name not in SYSTEM_FOLDERS):
        if entry.is_dir():
            yield from find_files(entry, ancestors | {target})
        else:
            yield entry


def is_image(path: Path) -> bool:
    """By its extension, or by its content if it has none."""
    if path.suffix[1:2].isalpha() or not path.is_file():
        return path.suffix.lower() in SUFFIXES
    try:
        with path.open("rb") as file, open_image(file):
            return True
    except Image.DecompressionBombError:
        return True
    except (OSError, ValueError):
        return False
