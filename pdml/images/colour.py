"""From any depth, colour space and transparency to 8-bit sRGB."""

import io
import sys
from functools import lru_cache
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageCms

from pdml.core.errors import PdmlError

_DEPTHS = (8, 10, 12, 14, 16)
"""The bits that cameras and scanners use, often in a wider number."""
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def to_srgb(image: Image.Image) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith(("I", "F")):
        image = Image.fromarray(_eight_bits(np.asarray(image)))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    if image.mode not in ("RGB", "CMYK"):
        image = image.convert("RGB")
    if profile and (transform := _transform(profile, image.mode)):
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


def from_array(array: Any) -> Image.Image:
    """Grey, RGB or RGBA pixels, with the channels last or first."""
    values = np.asarray(array)
    if values.ndim == 3 and values.shape[2] not in (1, 3, 4):
        values = values.transpose(1, 2, 0)
    is_shaped = values.ndim == 2 or (values.ndim == 3 and values.shape[2] in (1, 3, 4))
    if not is_shaped or not values.size or values.dtype.kind not in "buif":
        raise PdmlError(
            "an array must hold numbers shaped (H, W), (H, W, C) or (C, H, W), with 1, 3 or 4 "
            f"channels. This one is {np.shape(array)}, of {values.dtype}."
        )
    if values.dtype.kind in "bf":
        if not -0.1 <= values.min() <= values.max() <= 255:
            raise PdmlError("an array of floats must run from 0 to 1 or 255, not be normalised.")
        values = (values * (255.0 if values.max() < 2 else 1.0)).round().clip(0, 255)
        values = values.astype(np.uint8)
    values = values.reshape(values.shape[:2]) if values.shape[2:] == (1,) else values
    return Image.fromarray(values if values.dtype == np.uint8 else _eight_bits(values))


def with_low_bytes(image: Image.Image, tiles: list[Any], file: BinaryIO) -> Image.Image:
    """Pillow keeps only the high byte of 16-bit colour, which for a 12-bit camera is nearly black.

    Decoding the file again in the other byte order gives the low bytes.
    """
    layouts = [tile.args if isinstance(tile.args, tuple) else (tile.args,) for tile in tiles]
    if not layouts or not str(layouts[0][0]).startswith(("RGB;16", "RGBA;16", "RGBX;16")):
        return image
    if image.format not in ("PNG", "TIFF"):
        return image
    again = Image.open(file)
    again.tile = [
        tile._replace(args=(mode[:-1] + _OTHER_ORDER[mode[-1]], *rest))
        for tile, (mode, *rest) in zip(tiles, layouts, strict=True)
    ]
    pixels = np.array(image)
    colours = pixels[..., :3].astype(np.uint16) * 256 + np.asarray(again)[..., :3]
    pixels[..., :3] = _eight_bits(colours)
    whole = Image.fromarray(pixels)
    whole.info = image.info
    return whole


def _eight_bits(values: np.ndarray) -> np.ndarray:
    """White is the top of the least of `_DEPTHS` that holds the values, but for a few hot pixels.

    Floats run to 1, or to their maximum.
    """
    is_float = values.dtype.kind == "f"
    values = np.nan_to_num(values.astype(np.float32)).clip(min=0)
    if is_float:
        white = max(1.0, values.max())
    else:
        top = np.quantile(values, 0.9999, method="lower")
        white = next((2**bits - 1 for bits in _DEPTHS if top < 2**bits), top)
    return (values * (255 / white)).clip(max=255).round().astype(np.uint8)


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB itself, and, as in viewers, for a profile that is broken or does not fit."""
    try:
        source = ImageCms.getOpenProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB IEC"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
