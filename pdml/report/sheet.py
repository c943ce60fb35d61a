"""Figures made of pictures and text, positioned in inches from the top left."""

import re
import unicodedata
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from PIL import Image, ImageOps

from pdml.report.style import FAINT, INK, literal, titled

LINE = 0.145
"""The height of a line of small text, in inches."""
_WORD = re.compile(r"[^ _/\-\u2e80-\ud7af]+[ _/-]*|.")  # in East Asian scripts, each character


class Sheet:
    def __init__(self, width: float, height: float, title: str, caption: str) -> None:
        self.figure = titled(width, height, title, caption)
        self.axes = self.figure.add_axes((0, 0, 1, 1), xlim=(0, width), ylim=(height, 0))
        self.axes.set_axis_off()

    def text(
        self, x: float, y: float, text: str, size: float = 8, color: str = INK, **look: Any
    ) -> None:
        self.axes.text(x, y, text, **literal(size, color), **{"va": "top", **look})

    def picture(self, x: float, y: float, side: float, image: Image.Image) -> None:
        """Show all of an image in a square."""
        pixels = round(side * self.figure.dpi * 1.5)
        scale = pixels / max(image.size)
        fitted = image.convert("RGB").resize([max(1, round(n * scale)) for n in image.size])
        self.place(x, y, side, side, ImageOps.pad(fitted, (pixels, pixels), color=FAINT))

    def place(self, x: float, y: float, width: float, height: float, image: Image.Image) -> None:
        """Stretch an image over a rectangle."""
        size = [max(1, round(side * self.figure.dpi * 1.5)) for side in (width, height)]
        pixels = np.asarray(image.resize((size[0], size[1])))
        self.axes.imshow(pixels, extent=(x, x + width, y + height, y), aspect="auto")

    def box(self, x: float, y: float, width: float, height: float, **look: Any) -> None:
        self.axes.add_patch(Rectangle((x, y), width, height, **look))

    def chart(self, x: float, y: float, width: float, height: float) -> Axes:
        return self.axes.inset_axes((x, y, width, height), transform=self.axes.transData)


def one_line(text: str) -> str:
    """Text without line breaks, control characters or the bytes of an undecodable file name."""
    return "".join(c if c.isprintable() else "\ufffd" for c in " ".join(text.split()))


def fit(text: str, inches: float, lines: int = 2) -> str:
    """Wrap small text between its words. Text that is too long loses its middle."""
    rows = [""]
    for word in _WORD.findall(one_line(text)):
        if rows[-1] and len(rows) < lines and _width((rows[-1] + word).rstrip()) > inches:
            rows.append("")
        rows[-1] += word
    return "\n".join(_shortened(row.rstrip(), inches) for row in rows)


def _shortened(text: str, inches: float) -> str:
    """Leave out whole words from the middle, or letters if that is not enough."""
    for pieces in (_WORD.findall(text), list(text)):
        for kept in range(min(len(pieces), 200), 1, -1):
            gap = "…" * (kept < len(pieces))
            short = "".join([*pieces[: kept // 2], gap, *pieces[kept // 2 - kept :]])
            if _width(short) <= inches:
                return short
    return text


def _width(text: str) -> float:
    return sum(map(_advance, text))


def _advance(character: str) -> float:
    """About how many inches a character takes at 8 points."""
    if unicodedata.east_asian_width(character) in "WF":
        return 0.13
    return 0.11 if character in "mwMW@%" else 0.08 if character.isupper() else 0.068
