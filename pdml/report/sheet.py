"""Figures made of pictures and words, which are placed in inches from the top left."""

import textwrap
import unicodedata
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Rectangle
from PIL import Image, ImageOps

from pdml.report.style import FAINT, INK, literal, titled

LINE = 0.145
"""The height of a line of small text, in inches."""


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
        square = ImageOps.pad(fitted, (pixels, pixels), color=FAINT)
        self.axes.imshow(np.asarray(square), extent=(x, x + side, y + side, y), aspect="auto")

    def box(self, x: float, y: float, width: float, height: float, **look: Any) -> None:
        self.axes.add_patch(Rectangle((x, y), width, height, **look))

    def chart(self, x: float, y: float, width: float, height: float) -> Axes:
        return self.axes.inset_axes((x, y, width, height), transform=self.axes.transData)


def one_line(text: str) -> str:
    """Text without line breaks, control characters or the bytes of an undecodable file name."""
    return "".join(c if c.isprintable() else "\ufffd" for c in " ".join(text.split()))


def fit(text: str, inches: float, lines: int = 2) -> str:
    """Wrap small text. What is too long loses its middle, since names differ at their ends."""
    text = one_line(text)
    width = max(4, int(inches / np.mean([_advance(c) for c in text or " "])))
    wrapped = textwrap.wrap(text, width)
    if len(wrapped) > lines:
        room = width * lines - 1
        if len(text) > room:
            text = f"{text[: room // 2]}…{text[room // 2 - room :]}"
        wrapped = [text[start : start + width] for start in range(0, len(text), width)]
    return "\n".join(wrapped)


def _advance(character: str) -> float:
    """About how many inches a character takes at 8 points."""
    if unicodedata.east_asian_width(character) in "WF":
        return 0.13
    return 0.11 if character in "mwMW@%" else 0.08 if character.isupper() else 0.068
