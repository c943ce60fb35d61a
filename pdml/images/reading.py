"""The one image reader, which training, search and explanation share."""

import io
import os
import struct
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from pdml.core.errors import PdmlError
from pdml.images.colour import from_array, to_srgb
from pdml.images.decoding import MAX_PIXELS, MAX_SIDE, decode, require_size
from pdml.images.decoding import open_image as open_image

Source = str | os.PathLike[str] | bytes | BinaryIO | Image.Image | np.ndarray
"""A path, a file's bytes, an open binary file, a PIL image, or an array or tensor of pixels."""
Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels of the upright image."""

READERS = min(8, os.cpu_count() or 1)
"""The most threads that read images at once. Each may hold a whole decoded photograph."""
BOX_OVERHANG = 0.05
"""How far a box may reach past an edge, as a share of that side. Drawn boxes often do, a little."""
CAMERA_RAW = {".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".pef", ".srw"}

_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def read_image(
    source: Source, box: Box | None = None, side: int | None = None, max_pixels: int = MAX_PIXELS
) -> Image.Image:
    """An image as a viewer shows it: upright, in sRGB, opaque, and cropped to `box` if given.

    Args:
        side: lets a JPEG of over 4 megapixels be decoded at as little as an eighth of its size,
            which is far faster, while both sides keep this many pixels. Ignored with a `box`.
        max_pixels: a larger image is refused from its header, before it is decoded.
    """
    image = read_with_exif(source, side if box is None else None, max_pixels)[0]
    try:
        return image if box is None else image.crop(fit_box(box, image.size))
    except PdmlError as error:
        raise PdmlError(f"{name_of(source)}: {error}") from None


def read_with_exif(
    source: Source, side: int | None = None, max_pixels: int = MAX_PIXELS
) -> tuple[Image.Image, dict[int, Any]]:
    """The whole image as `read_image` gives it, and its EXIF tags."""
    try:
        image = _load(source, side, max_pixels)
        tags = _exif(image)
        image = to_srgb(image)
        if (turn := _UPRIGHT.get(tags.get(ExifTags.Base.Orientation, 1))) is not None:
            image = image.transpose(turn)
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files.
        raise PdmlError(f"{name_of(source)}: {_cause(error, max_pixels)}") from error
    image.info = {}  # Otherwise a second reading would apply the orientation again.
    return image, tags


def as_sources(images: Source | Iterable[Source]) -> list[Any]:
    """One image or many, as a list. An array with 2 or 3 axes is one image."""
    is_one = getattr(images, "ndim", 0) in (2, 3) or hasattr(images, "read")
    if is_one or isinstance(images, str | bytes | bytearray | memoryview):
        return [images]
    return list(images) if isinstance(images, Iterable) else [images]


def name_of(source: Source) -> str:
    """The name of an image in an error message."""
    return str(source) if isinstance(source, str | os.PathLike) else "The image"


def fit_box(box: Box, size: tuple[int, int]) -> Box:
    """The part of `box` inside an image of `size`. An empty or far-off box is refused."""
    width, height = size
    left, top, right, bottom = box
    inside = max(left, 0), max(top, 0), min(right, width), min(bottom, height)
    overhang = max(-left / width, -top / height, right / width - 1, bottom / height - 1)
    if overhang > BOX_OVERHANG or inside[0] >= inside[2] or inside[1] >= inside[3]:
        raise PdmlError(
            f"the box (left {left}, right {right}, top {top}, bottom {bottom}) is empty or "
            f"outside the {width}×{height} image. Give it in pixels of the upright image."
        )
    return inside


def _load(source: Any, side: int | None, max_pixels: int) -> Image.Image:
    if isinstance(source, Image.Image):
        # Given a file's name, Pillow maps it into memory, which scrambles a turned TIFF.
        is_unread_tiff = source.format == "TIFF" and getattr(source, "tile", None)
        if is_unread_tiff:
            source.filename = ""  # type: ignore[attr-defined]
        require_size(source, max_pixels)
        source.load()
        return source
    if isinstance(source, str | os.PathLike):
        with Path(source).open("rb") as file:
            return decode(file, side, max_pixels, Path(source).suffix.lower() in CAMERA_RAW)
    if isinstance(source, bytes | bytearray | memoryview):
        return decode(io.BytesIO(source), side, max_pixels)
    if isinstance(source, io.TextIOBase):
        raise PdmlError('its file was opened as text. Open it with the mode "rb".')
    if getattr(source, "closed", False):
        raise PdmlError("its file has been closed.")
    if hasattr(source, "read"):
        is_seekable = hasattr(source, "seekable") and source.seekable()
        return decode(source if is_seekable else io.BytesIO(source.read()), side, max_pixels)
    if hasattr(source, "__array__"):
        return from_array(source.numpy(force=True) if hasattr(source, "detach") else source)
    raise PdmlError(
        f"expected a path, bytes, a file, a PIL image or an array, not {type(source).__name__}."
    )


def _exif(image: Image.Image) -> dict[int, Any]:
    """The orientation and the camera's tags. As in a viewer, unreadable tags are skipped."""
    tags: dict[int, Any] = {}
    try:
        exif = image.getexif()
        tags[ExifTags.Base.Orientation] = exif.get(ExifTags.Base.Orientation)
        tags |= exif.get_ifd(ExifTags.IFD.Exif)
    except (OSError, SyntaxError, TypeError, ValueError, struct.error):
        pass
    return tags


def _cause(error: Exception, max_pixels: int) -> str:
    match error:
        case PdmlError():
            return str(error)
        case FileNotFoundError():
            return "no such file."
        case MemoryError():
            return "there is not enough memory to read it."
        case Image.DecompressionBombError():
            return (
                f"larger than the limit of {max_pixels / 1e6:g} megapixels, or of {MAX_SIDE:,} "
                "pixels a side. Scale it down."
            )
        case UnidentifiedImageError():
            return "not an image, or in a format that cannot be read. Convert it to JPEG or PNG."
        case OSError(strerror=str(reason)):
            return f"cannot be opened ({reason})."
        case _:
            return f"truncated or damaged ({error}). Replace it with a whole copy."
