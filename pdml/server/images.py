"""The images that the server takes in, and those that it sends out."""

import io
from pathlib import Path

import numpy as np
from fastapi import HTTPException, Response, UploadFile
from PIL import Image

from pdml.core.errors import PdmlError
from pdml.gallery.gallery import Gallery
from pdml.images.decoding import MAX_SIDE, open_image, require_size
from pdml.images.reading import Box, read_image

MAX_UPLOAD, MAX_UPLOAD_PIXELS = 50_000_000, 64_000_000
"""Bytes in one request, and pixels in one of its images."""


def require_small(*uploads: UploadFile) -> None:
    """Refuse a huge image from its header. Any other fault is reported when it is decoded."""
    for upload in uploads:
        try:
            require_size(open_image(upload.file), MAX_UPLOAD_PIXELS)
        except Image.DecompressionBombError:
            limit = f"{MAX_UPLOAD_PIXELS // 10**6} megapixels, or {MAX_SIDE:,} pixels a side"
            raise HTTPException(413, f"The image has more than {limit}. Scale it down.") from None
        except Exception:  # Pillow raises many kinds for a damaged header.
            pass
        upload.file.seek(0)


def parse_box(text: str) -> Box | None:
    """A box from "left,top,right,bottom", or None from an empty field."""
    if not text:
        return None
    try:
        left, top, right, bottom = map(int, text.split(","))
    except ValueError:
        raise PdmlError("a box is four whole numbers of pixels: left,top,right,bottom") from None
    return left, top, right, bottom


def stored_image(gallery: Gallery, public_id: str, side: int) -> tuple[Image.Image, str]:
    """A gallery's image, decoded to at least `side` pixels if it has them, and what to call it."""
    rows = np.flatnonzero(gallery.table["public_id"].to_numpy() == public_id)
    if not len(rows):
        raise HTTPException(404, "the gallery has no such image")
    path, label, box = gallery.table.iloc[rows[0]][["path", "label", "box"]]
    try:
        return read_image(path, box, side), label or Path(path).name
    except PdmlError as error:
        raise HTTPException(404, "this image's file is no longer where it was indexed") from error


def jpeg_response(image: Image.Image, side: int) -> Response:
    """The image, scaled down in place to fit `side`. The JPEG has none of the file's EXIF."""
    image.thumbnail((side, side))
    image.save(jpeg := io.BytesIO(), "JPEG", quality=88)
    return Response(jpeg.getvalue(), media_type="image/jpeg", headers={"Cache-Control": "private"})
