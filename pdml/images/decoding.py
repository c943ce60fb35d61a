"""Decoding an image file: the formats that are allowed, their limits, and their common defects."""

import io
import struct
import zlib
from typing import IO

from PIL import Image, ImageChops, ImageFile, UnidentifiedImageError
from pillow_heif import HeifImageFile, is_supported

from pdml.images.colour import with_low_bytes

FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "TIFF", "WEBP", "AVIF", "JPEG2000")
"""Pillow's names; its JPEG includes MPO. Other decoders never see a file: EPS's runs a program."""
MAX_PIXELS, MAX_SIDE = 150_000_000, 100_000
_LARGE = 4_000_000  # pixels, above which a JPEG may be decoded at a reduced size
_MAX_PROFILE = 2**24  # bytes
_END_OF_JPEG = b"\xff\xd9"
_JPEG_NOISE = b"".join(bytes(range(170, 100, -1)) + bytes([0xFF, 0xD0 + n]) for n in range(8))
"""Arbitrary scan data, with each of the eight restart markers in case the decoder expects one."""


def open_image(file: IO[bytes]) -> ImageFile.ImageFile:
    """Read a file's header. HEIC is opened without registering a plugin in the host's Pillow."""
    try:
        return Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:
        file.seek(0)
        if not is_supported(file.read(64)):
            raise
        file.seek(0)
        return HeifImageFile(file)


def require_size(image: Image.Image, max_pixels: int) -> None:
    if image.width * image.height > max_pixels or max(image.size) > MAX_SIDE:
        raise Image.DecompressionBombError


def decode(file: IO[bytes], side: int | None, max_pixels: int, is_raw: bool = False) -> Image.Image:
    """The file's first frame. See `read_image` for `side` and `max_pixels`."""

    def load(file: IO[bytes]) -> Image.Image:
        image = open_image(file)
        if is_raw and image.format == "TIFF":  # Pillow would read only the raw file's thumbnail.
            raise UnidentifiedImageError
        require_size(image, max_pixels)
        if side and image.width * image.height > _LARGE and image.format in ("JPEG", "MPO"):
            image.draft(None, (side, side))
        tiles = list(image.tile)
        image.load()
        return with_low_bytes(image, tiles, file)

    try:
        return load(file)
    except (OSError, ValueError) as error:
        file.seek(0)
        signature = file.read(3)
        if signature == b"\x89PN" and isinstance(error, ValueError):
            data, profile = _without_png_text(signature + file.read())
            image = load(io.BytesIO(data))
            image.info["icc_profile"] = profile
            return image
        if signature == b"\xff\xd8\xff":
            # If the JPEG lacks only its end marker, then what we append changes no pixel.
            data = signature + file.read()
            image = load(io.BytesIO(data + _END_OF_JPEG))
            noisy = load(io.BytesIO(data + _JPEG_NOISE + _END_OF_JPEG))
            if not ImageChops.difference(image, noisy).getbbox():
                return image
        raise


def _without_png_text(data: bytes) -> tuple[bytes, bytes]:
    """The PNG without its compressed text (except EXIF) and colour profile, and that profile.

    Photo editors write more of both than Pillow accepts, and Pillow's limit is a global setting.
    """
    kept, profile, start = [data[:8]], b"", 8
    while start + 12 <= len(data):
        length, kind = struct.unpack_from(">I4s", data, start)
        chunk, start = data[start : start + length + 12], start + length + 12
        if kind == b"iCCP":
            profile = chunk[8:-4].partition(b"\0")[2][1:]
        elif kind not in (b"zTXt", b"iTXt") or chunk.startswith(b"Raw profile type exif", 8):
            kept.append(chunk)
    return b"".join(kept), zlib.decompressobj().decompress(profile, _MAX_PROFILE)
