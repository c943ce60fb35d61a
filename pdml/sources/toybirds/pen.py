"""Smooth shapes, and a pen that paints them on a picture and on its mask at once."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.typing import ArrayLike
from PIL import ImageColor, ImageDraw

from pdml.sources.toybirds.species import NOT_BIRD

# A point is the complex number x + yj, with y pointing down, so that a product turns and scales.
CIRCLE = np.exp(1j * np.linspace(0, 2 * np.pi, 40))
ALONG = np.linspace(0, 1, 16)


def turn(degrees: float) -> complex:
    """The factor that turns a point clockwise."""
    return complex(np.exp(1j * np.radians(degrees)))


@cache
def curve(*points: complex) -> np.ndarray:
    """Quadratic Bézier arcs, end to end, from points that alternate: anchor, control, anchor."""
    arcs = zip(points[:-1:2], points[1::2], points[2::2], strict=True)
    t = ALONG
    return np.concatenate([(1 - t) ** 2 * a + 2 * t * (1 - t) * b + t**2 * c for a, b, c in arcs])


LEAF = curve(0, 0.3 - 0.48j, 1, 0.3 + 0.48j, 0)


def mix(colour: str, other: str, share: float) -> str:
    """`colour` with a share of `other` stirred in."""
    pairs = zip(ImageColor.getrgb(colour), ImageColor.getrgb(other), strict=True)
    return "#" + "".join(f"{round(a + share * (b - a)):02x}" for a, b in pairs)


@dataclass(frozen=True)
class Pen:
    """Paints in its own coordinates, and writes `region` into the mask wherever it paints."""

    picture: ImageDraw.ImageDraw
    mask: ImageDraw.ImageDraw
    origin: complex
    unit: complex
    region: int = NOT_BIRD

    def at(self, origin: complex, degrees: float = 0, scale: float = 1) -> "Pen":
        """A pen whose coordinates start at `origin`, turned and scaled."""
        unit = self.unit * turn(degrees) * scale
        return replace(self, origin=self.origin + self.unit * origin, unit=unit)

    def marking(self, region: int) -> "Pen":
        return replace(self, region=region)

    def fill(self, outline: ArrayLike, colour: str) -> None:
        pixels = self.origin + self.unit * np.asarray(outline, dtype=complex)
        corners = pixels.view(float).tolist()
        self.picture.polygon(corners, fill=colour)
        self.mask.polygon(corners, fill=self.region)

    def dot(self, centre: complex, radius: float, colour: str) -> None:
        self.fill(centre + radius * CIRCLE, colour)

    def stroke(self, path: np.ndarray, start: float, end: float, colour: str) -> None:
        """A line whose half-width goes from `start` to `end`."""
        heading = np.exp(1j * np.angle(np.gradient(path)))
        side = 1j * heading * np.linspace(start, end, len(path))
        self.fill(np.concatenate([path + side, (path - side)[::-1]]), colour)
