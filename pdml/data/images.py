"""Finding images, and the one reader that training, search and explanation share."""

import io
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageCms, ImageOps, UnidentifiedImageError

from pdml.errors import PdmlError

Box = tuple[int, int, int, int]
"""Left, top, right and bottom, in pixels of the upright image."""

MAX_PIXELS = 150_000_000
READERS = min(8, os.cpu_count() or 1)
"""The most threads that read images at once. Each may hold a whole decoded photograph."""
BOX_OVERHANG = 0.05
"""How far a box may reach past an edge, as a share of that side. Drawn boxes often do, a little."""

READABLE = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".gif", ".bmp"}
READABLE |= {".tif", ".tiff", ".jp2", ".ppm", ".pgm", ".pbm", ".pnm"}
# Refused by name, since Pillow would open most raw files and return only their thumbnail.
UNREADABLE = {".heic", ".heif", ".hif", ".jxl"}
UNREADABLE |= {".dng", ".cr2", ".cr3", ".nef", ".arw", ".orf", ".raf", ".rw2", ".pef", ".srw"}
SYSTEM_FOLDERS = {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"}

# Pillow warns from 89 megapixels, which phones exceed. MAX_PIXELS is the limit here.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def read_image(source: str | Path | Image.Image, box: Box | None = None) -> Image.Image:
    """An image as a viewer shows it: upright, in RGB, on white, and cut to `box` if given."""
    name = "The image" if isinstance(source, Image.Image) else str(source)
    try:
        if isinstance(source, Image.Image):
            image = _decode(source)
        else:
            with _open(Path(source)) as opened:
                image = _decode(opened)
        return image if box is None else image.crop(fit_box(box, image.size))
    except Exception as error:  # Pillow's decoders raise many kinds on damaged files.
        raise PdmlError(f"{name}: {_explain(error)}") from error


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


def find_images(folder: Path) -> list[Path]:
    """Every image under `folder`, sorted, with those that `read_image` will refuse."""
    return sorted(_walk(folder, frozenset()), key=lambda path: path.parts)


def visible_entries(folder: Path) -> list[Path]:
    """A folder's files and folders, sorted, without hidden ones and operating systems' litter."""
    try:
        names = sorted(entry.name for entry in folder.iterdir())
    except OSError as error:
        raise PdmlError(f"Cannot open the folder {folder}: {error.strerror}.") from error
    return [folder / name for name in names if name[0] != "." and name not in SYSTEM_FOLDERS]


def _walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    target = folder.resolve()
    if target in ancestors:
        return
    for entry in visible_entries(folder):
        if entry.is_dir():
            yield from _walk(entry, ancestors | {target})
        elif (suffix := entry.suffix.lower()) in READABLE or suffix in UNREADABLE:
            yield entry


def _open(path: Path) -> Image.Image:
    if path.suffix.lower() in UNREADABLE:
        raise PdmlError(f"{path.suffix} files cannot be read. Convert it to JPEG or PNG.")
    return Image.open(path)


def _decode(image: Image.Image) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    upright = ImageOps.exif_transpose(image)
    return _to_rgb(upright)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith(("I", "F")):
        image = _to_eight_bits(image)
    if image.mode == "CMYK" and (profile := image.info.get("icc_profile")):
        image = _apply_profile(image, profile)
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _to_eight_bits(image: Image.Image) -> Image.Image:
    """Scale 16-bit or floating-point grey, which Pillow's own conversion would clip."""
    values = np.nan_to_num(np.asarray(image, dtype=np.float32)).clip(min=0)
    white = max(1.0 if image.mode == "F" else 65535.0, values.max())
    return Image.fromarray((values * (255 / white)).round().astype(np.uint8))


def _apply_profile(image: Image.Image, profile: bytes) -> Image.Image:
    """Turn inks into sRGB by the file's own colour profile. Like viewers, ignore a broken one."""
    srgb = ImageCms.createProfile("sRGB")
    try:
        return (
            ImageCms.profileToProfile(image, io.BytesIO(profile), srgb, outputMode="RGB") or image
        )
    except ImageCms.PyCMSError:
        return image


def _explain(error: Exception) -> str:
    match error:
        case PdmlError():
            return str(error)
        case FileNotFoundError():
            return "no such file."
        case Image.DecompressionBombError():
            return f"larger than the limit of {MAX_PIXELS // 10**6} megapixels. Scale it down."
        case UnidentifiedImageError():
            return "not an image, or in a format that cannot be read. Save it as JPEG or PNG."
        case OSError(strerror=str(reason)):
            return f"cannot be opened ({reason})."
        case _:
            return f"truncated or damaged ({error}). Replace it with a whole copy."
