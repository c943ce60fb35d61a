"""From any depth, colour space and transparency to 8-bit sRGB."""

import io
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import IO, Any

import numpy as np
from PIL import Image, ImageCms

from pdml.core.errors import PdmlError

_DEPTHS = (8, 10, 12, 14, 16)
"""The bit depths of cameras and scanners, whose values are often stored in a wider integer."""
_STRIP = 2**21
"""The most pixels that are converted at once, so that intermediate copies stay small."""
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def to_srgb(image: Image.Image) -> Image.Image:
    """A new, opaque RGB image."""
    profile = image.info.get("icc_profile") or b""
    is_deep, is_transparent = image.mode.startswith(("I", "F")), image.has_transparency_data
    white = _white_level(np.asarray(_sample(image))) if is_deep else 255
    backdrop = _backdrop(image) if is_transparent and not is_deep else None
    mode = "CMYK" if image.mode == "CMYK" else "RGB"
    if profile[16:20] == b"GRAY" and Image.getmodebase(image.mode) == "L":
        mode = "L"
    transform = _transform(profile, mode) if profile else None

    def convert(strip: Image.Image) -> Image.Image:
        if is_deep:
            strip = Image.fromarray(_eight_bits(np.asarray(strip), white))
        if backdrop:
            behind = Image.new("RGBA", strip.size, backdrop)
            strip = Image.alpha_composite(behind, strip.convert("RGBA"))
        if transform:
            return transform.apply(strip.convert(mode))
        return strip if strip.mode == "RGB" else strip.convert("RGB")

    return _in_strips(convert, "RGB", image)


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
    if values.dtype != np.uint8:
        values = _eight_bits(values, _white_level(values))
    return Image.fromarray(values)


def with_low_bytes(image: Image.Image, tiles: list[Any], file: IO[bytes]) -> Image.Image:
    """Rescale 16-bit colour from both of its bytes. Any other image is returned as it is.

    Pillow keeps only the high byte, which for a 12-bit camera is nearly black.
    Decoding the file again in the other byte order gives the low bytes.
    """
    layouts = [tile.args if isinstance(tile.args, tuple) else (tile.args,) for tile in tiles]
    if not layouts or not str(layouts[0][0]).startswith(("RGB;16", "RGBA;16", "RGBX;16")):
        return image
    if image.format not in ("PNG", "TIFF"):
        return image
    again = Image.open(file, formats=[image.format])
    again.tile = [
        tile._replace(args=(mode[:-1] + _OTHER_ORDER[mode[-1]], *rest))
        for tile, (mode, *rest) in zip(tiles, layouts, strict=True)
    ]

    def colours(high: Image.Image, low: Image.Image) -> np.ndarray:
        return np.asarray(high)[..., :3].astype(np.uint16) * 256 + np.asarray(low)[..., :3]

    def convert(high: Image.Image, low: Image.Image) -> Image.Image:
        pixels = np.array(high)
        pixels[..., :3] = _eight_bits(colours(high, low), white)
        return Image.fromarray(pixels)

    white = _white_level(colours(_sample(image), _sample(again)))
    whole = _in_strips(convert, image.mode, image, again)
    whole.info = image.info
    return whole


def _in_strips(convert: Callable[..., Image.Image], mode: str, *images: Image.Image) -> Image.Image:
    """Apply `convert` to copies of the images, a few rows at a time, and join its results."""
    width, height = images[0].size
    if (rows := _STRIP // width) >= height:
        return convert(*(image.copy() for image in images))
    result = Image.new(mode, (width, height), None)
    for top in range(0, height, rows):
        box = 0, top, width, min(top + rows, height)
        result.paste(convert(*(image.crop(box) for image in images)), box)
    return result


def _sample(image: Image.Image) -> Image.Image:
    """At most 1024 × 1024 evenly spaced pixels."""
    return image.resize((min(image.width, 1024), min(image.height, 1024)), Image.Resampling.NEAREST)


def _backdrop(image: Image.Image) -> tuple[int, ...]:
    """White, or grey if nearly all visible pixels are white and would vanish on it."""
    sample = _sample(image).convert("RGBA")
    counts = sample.convert("L").histogram(mask=sample.getchannel("A"))
    white_share = sum(counts[245:]) / max(1, sum(counts))
    return (round(np.interp(white_share, [0.8, 0.95], [255, 128])),) * 3


def _white_level(values: np.ndarray) -> float:
    """The value that is shown as white. For floats it is 1, or the maximum if that is higher.

    Integers whose peak (ignoring a few hot pixels) is in the upper half of one of `_DEPTHS` have
    that depth's range. Between those halves the level is interpolated, so brightness never jumps.
    """
    if values.dtype.kind == "f":
        return max(1.0, np.nan_to_num(values).max())
    peak = float(np.quantile(values, 0.9999, method="lower"))
    peaks = [2**bits * share - 1 for bits in _DEPTHS for share in (0.5, 1)]
    return max(peak, float(np.interp(peak, peaks, np.repeat(np.exp2(_DEPTHS) - 1, 2))))


def _eight_bits(values: np.ndarray, white: float) -> np.ndarray:
    scaled = np.nan_to_num(values.astype(np.float32)) * (255 / white)
    return scaled.clip(0, 255).round().astype(np.uint8)


@lru_cache(maxsize=16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """The transform to sRGB, or None if the profile is sRGB, broken, or for another mode."""
    try:
        source = ImageCms.getOpenProfile(io.BytesIO(profile))
        if ImageCms.getProfileDescription(source).startswith("sRGB IEC"):
            return None
        return ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except ImageCms.PyCMSError:
        return None
