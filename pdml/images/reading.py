"""The one image reader, which training, search and explanation share."""

import io
import os
import struct
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageFile, PngImagePlugin, UnidentifiedImageError
from pillow_heif import HeifImageFile, is_supported

from pdml.core.errors import PdmlError
from pdml.images.colour import from_array, to_srgb, with_low_bytes

Source = str | os.PathLike[str] | bytes | BinaryIO | Image.Image | np.ndarray
"""A path, a file's bytes, an open binary file, a PIL image, or an array or tensor of pixels."""
Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels of the upright image."""

MAX_PIXELS = 150_000_000
_LARGE = 4_000_000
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
_TEXT_LIMIT, _TEXT_LOCK = 2**24, threading.Lock()


def read_image(source: Source, box: Box | None = None, side: int | None = None) -> Image.Image:
    """An image as a viewer shows it: upright, in sRGB, on white, and cut to `box` if given.

    With a `side`, a whole JPEG of over 4 megapixels is decoded at as little as an eighth, which is
    far faster, if both of its sides then keep that many pixels.
    """
    image = read_with_exif(source, side if box is None else None)[0]
    try:
        return image if box is None else image.crop(fit_box(box, image.size))
    except PdmlError as error:
        raise PdmlError(f"{name_of(source)}: {error}") from None


def read_with_exif(source: Source, side: int | None = None) -> tuple[Image.Image, dict[int, Any]]:
    """The whole image as `read_image` gives it, and its EXIF tags."""
    try:
        image = _load(source, side)
        tags = _exif(image)
        turn = _UPRIGHT.get(tags.get(ExifTags.Base.Orientation, 1))
        upright = to_srgb(image.copy() if turn is None else image.transpose(turn))
    except MemoryError:
        raise PdmlError(f"{name_of(source)}: there is not enough memory to read it.") from None
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files.
        raise PdmlError(f"{name_of(source)}: {_explain(error)}") from error
    upright.info = {}  # or reading it again would turn it again
    return upright, tags


def as_sources(images: Source | Iterable[Source]) -> list[Any]:
    """One image or many, as a list. An array with 2 or 3 axes is one image."""
    is_one = getattr(images, "ndim", 0) in (2, 3) or hasattr(images, "read")
    if is_one or isinstance(images, str | bytes | bytearray | memoryview):
        return [images]
    return list(images) if isinstance(images, Iterable) else [images]


def name_of(source: Source) -> str:
    """What a message calls an image."""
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


def _load(source: Any, side: int | None) -> Image.Image:
    if isinstance(source, Image.Image):
        # Given a file's name, Pillow maps it into memory, which scrambles a turned TIFF.
        is_unread_tiff = source.format == "TIFF" and getattr(source, "tile", None)
        if is_unread_tiff:
            source.filename = ""  # type: ignore[attr-defined]
        return _decoded(source)
    if isinstance(source, str | os.PathLike):
        with Path(source).open("rb") as file:
            return _from_file(file, side, Path(source).suffix.lower())
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_file(io.BytesIO(source), side)
    if isinstance(source, io.TextIOBase):
        raise PdmlError('its file was opened as text. Open it with the mode "rb".')
    if hasattr(source, "read"):
        return _from_file(source, side)
    if hasattr(source, "__array__"):
        return from_array(source.numpy(force=True) if hasattr(source, "detach") else source)
    raise PdmlError(
        f"expected a path, bytes, a file, a PIL image or an array, not {type(source).__name__}."
    )


def open_image(file: BinaryIO) -> ImageFile.ImageFile:
    """Read a file's header. HEIC is opened without registering a plugin in the host's Pillow."""
    try:
        return Image.open(file)
    except UnidentifiedImageError:
        file.seek(0)
        if not is_supported(file.read(64)):
            raise
        file.seek(0)
        return HeifImageFile(file)


def _from_file(file: BinaryIO, side: int | None, suffix: str = "") -> Image.Image:
    """Photo editors write more text into a PNG than Pillow allows, so a refusal is tried again."""
    try:
        return _decode_file(file, side, suffix)
    except ValueError:
        with _TEXT_LOCK:
            limit, PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_CHUNK, _TEXT_LIMIT
            try:
                return _decode_file(file, side, suffix)
            finally:
                PngImagePlugin.MAX_TEXT_CHUNK = limit


def _decode_file(file: BinaryIO, side: int | None, suffix: str) -> Image.Image:
    image = open_image(file)
    if image.format == "TIFF" and suffix in CAMERA_RAW:  # of which Pillow reads the thumbnail
        raise UnidentifiedImageError
    is_large = _LARGE < image.width * image.height <= MAX_PIXELS
    if side and is_large and image.format in ("JPEG", "MPO"):
        image.draft(None, (side, side))
    tiles = list(image.tile)
    return with_low_bytes(_decoded(image), tiles, file)


def _decoded(image: Image.Image) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    image.load()
    return image


def _exif(image: Image.Image) -> dict[int, Any]:
    """Like a viewer, pass over tags that cannot be read."""
    tags: dict[int, Any] = {}
    try:
        exif = image.getexif()
        tags[ExifTags.Base.Orientation] = exif.get(ExifTags.Base.Orientation)
        tags |= exif.get_ifd(ExifTags.IFD.Exif)
    except (OSError, SyntaxError, TypeError, ValueError, struct.error):
        pass
    return tags


def _explain(error: Exception) -> str:
    match error:
        case PdmlError():
            return str(error)
        case FileNotFoundError():
            return "no such file."
        case Image.DecompressionBombError():
            return f"larger than the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down."
        case UnidentifiedImageError():
            return "not an image, or in a format that cannot be read. Convert it to JPEG or PNG."
        case OSError(strerror=str(reason)):
            return f"cannot be opened ({reason})."
        case ValueError() if "MAX_TEXT" in str(error):
            return "its colour profile or text is over the limit of 16 MB. Save it without them."
        case ValueError() if "closed" in str(error):
            return "its file has been closed."
        case _:
            return f"truncated or damaged ({error}). Replace it with a whole copy."
