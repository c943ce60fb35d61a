"""An explanation as a figure: the photographs, and the regions that decide their distance."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patheffects import withStroke
from PIL import Image
from scipy.ndimage import gaussian_filter

from pdml.explain.explanation import Explanation, Photograph
from pdml.explain.places import SIDE, Point
from pdml.explain.summary import SAME
from pdml.report.explanation import difference_masks
from pdml.report.sheet import Sheet, fit
from pdml.report.style import BLUE, GREEN, INK, MARGIN, MUTED, ORANGE, PURPLE, RED

_WIDTH, _TALLEST, _GAP, _TOP = 11.0, 4.3, 0.5, 1.6  # inches
_COLORS = BLUE, ORANGE, GREEN, PURPLE, INK
_SMALLEST_SHARE = 0.02  # of the likeness, for a pair of regions to be drawn


def places_figure(why: Explanation, names: Sequence[str], roles: Sequence[str]) -> Figure:
    """Two photographs, with their matching regions joined and their differences outlined."""
    verdict, _, text = why.summary.partition(". ")
    sheet, (a, b), y = _sheet(verdict, text, why.photographs, roles, names, 2.35)
    parts = [part for part in why.parts if part.share >= _SMALLEST_SHARE]
    step = min(2.6, (_WIDTH - 2 * MARGIN + 0.2) / max(1, len(parts)))
    x, side = (_WIDTH - step * len(parts) + 0.2) / 2, (step - 0.24) / 2
    for number, (part, color) in enumerate(zip(parts, _COLORS, strict=False), 1):
        _join(sheet, [(a, part.a), (b, part.b)], number, color)
        caption = f"{part.share:.0%} of the likeness"
        _close_ups(sheet, x, y + 0.6, side, [(a, part.a), (b, part.b)], number, color, caption)
        x += step
    key = "The numbered regions are the most alike." if parts else "No regions are alike."
    sheet.text(MARGIN, y + 0.25, key, 9.5, va="center")
    if _outline_differences(sheet, [a, b], why):
        sheet.axes.plot([8.3, 8.7], [y + 0.25] * 2, color=RED, lw=2, ls=(0, (2, 1)))
        sheet.text(8.8, y + 0.25, "Where they differ most", 9.5, va="center")
    else:
        sheet.text(
            _WIDTH - MARGIN, y + 0.25, "No region differs clearly.", 9.5, va="center", ha="right"
        )
    return sheet.figure


def clues_figure(why: Explanation, names: Sequence[str], roles: Sequence[str]) -> Figure:
    """A query between two images, with the regions in it that favour each."""
    assert why.rival is not None
    query, first, second = (role if len(role) == 1 else f"the {role.lower()}" for role in roles)
    nearer, farther = (first, second)[:: 1 if why.distance <= why.rival.distance else -1]
    title = f"Why {query} is nearer to {nearer} than to {farther}"
    if abs(why.distance - why.rival.distance) < SAME:
        title = f"Why {query} is about as near to {first} as to {second}"
    text = why.summary.partition(". ")[2].replace("The distance", f"The distance to {first}", 1)
    text += f" The distance to {second} is {why.rival.distance:.2f}."
    photographs = [*why.photographs[::-1], why.rival.photographs[1]]
    roles, names = ([each[1], each[0], each[2]] for each in (roles, names))
    sheet, (b, a, c), y = _sheet(title, text, photographs, roles, names, room=2.3)
    key = f"The regions of {query} that count most, each between the most similar in the others."
    sheet.text(MARGIN, y + 0.25, key, 9.5, va="center")
    for number, clue in enumerate(why.clues, 1):
        regions = [(b, clue.b), (a, clue.a), (c, clue.c)]
        color, favoured = (BLUE, first) if clue.share > 0 else (ORANGE, second)
        _join(sheet, regions[:2] if clue.share > 0 else regions[1:], number, color)
        x, caption = MARGIN + 3.55 * (number - 1), f"favours {favoured}: {abs(clue.share):.0%}"
        _close_ups(sheet, x, y + 0.6, 1.07, regions, number, color, caption)
    return sheet.figure


@dataclass(frozen=True)
class _Frame:
    """A photograph on the sheet, in inches."""

    photograph: Photograph
    role: str
    corner: np.ndarray
    size: np.ndarray

    @property
    def image(self) -> Image.Image:
        return Image.fromarray(self.photograph.pixels.numpy())

    def square(self, point: Point) -> tuple[np.ndarray, float]:
        """The corner and side of a region: a square of the same area, moved into the photograph."""
        side = min(SIDE * np.sqrt(np.prod(self.size * self.photograph.seen)), *self.size)
        return self.corner + (self.size * point - side / 2).clip(0, self.size - side), side

    def close_up(self, point: Point) -> Image.Image:
        (corner, side), image = self.square(point), self.image
        start, reach = (corner - self.corner) / self.size, side / self.size
        box = np.concatenate([start, start + reach]).clip(0, 1) * (image.size * 2)
        return image.resize((240, 240), Image.Resampling.BICUBIC, tuple(box))


def _sheet(
    title: str,
    text: str,
    photographs: Sequence[Photograph],
    roles: Sequence[str],
    names: Sequence[str],
    room: float,
) -> tuple[Sheet, list[_Frame], float]:
    """Draw the photographs in a row. Returns the sheet, their frames and their bottom edge."""
    cell = (_WIDTH - 2 * MARGIN + _GAP) / len(photographs) - _GAP
    shapes = [np.array(each.pixels.shape[1::-1], float) for each in photographs]
    sizes = [shape * min(cell / shape[0], _TALLEST / shape[1]) for shape in shapes]
    height = max(size[1] for size in sizes)
    sheet, frames = Sheet(_WIDTH, _TOP + height + room, title, ""), []
    sheet.text(MARGIN, 0.54, textwrap.fill(text, 132), 10, linespacing=1.35)
    for number, (photograph, size) in enumerate(zip(photographs, sizes, strict=True)):
        middle = MARGIN + number * (cell + _GAP) + cell / 2
        corner = np.array([middle, _TOP + height / 2]) - size / 2
        frames.append(_Frame(photograph, roles[number], corner, size))
        (left, top), (width, depth) = corner, size
        sheet.place(left, top, width, depth, frames[-1].image)
        sheet.box(left, top, width, depth, fill=False, color=MUTED, lw=0.4)
        sheet.text(middle, _TOP - 0.42, roles[number], 10.5, weight="bold", ha="center")
        name = fit(names[number], cell * 8 / 9, lines=1)
        sheet.text(middle, _TOP - 0.22, name, 9, MUTED, ha="center")
    return sheet, frames, _TOP + height


def _join(sheet: Sheet, regions: list[tuple[_Frame, Point]], number: int, color: str) -> None:
    """Frame a region in each of two photographs, left and right, and draw a line between them."""
    look = {"color": color, "path_effects": _halo(3.6)}
    (left, a), (right, b) = squares = [frame.square(point) for frame, point in regions]
    ends = [left[0] + a, right[0]], [left[1] + a / 2, right[1] + b / 2]
    sheet.axes.plot(*ends, color=color, lw=1.2, path_effects=_halo(2.2))
    for corner, side in squares:
        sheet.box(corner[0], corner[1], side, side, fill=False, lw=2, zorder=3, **look)
        _badge(sheet, corner[0], corner[1], number, color)


def _halo(width: float) -> list[withStroke]:
    """White around a line, so that it shows on any photograph."""
    return [withStroke(linewidth=width, foreground="white")]


def _close_ups(
    sheet: Sheet,
    x: float,
    y: float,
    side: float,
    regions: list[tuple[_Frame, Point]],
    number: int,
    color: str,
    caption: str,
) -> None:
    _badge(sheet, x + 0.1, y + 0.02, number, color)
    sheet.text(x + 0.27, y + 0.03, caption, 9, weight="bold", va="center")
    for column, (frame, point) in enumerate(regions):
        left = x + column * (side + 0.04)
        sheet.picture(left, y + 0.2, side, frame.close_up(point))
        sheet.box(left, y + 0.2, side, side, fill=False, color=color, lw=1.5)
        sheet.text(left + side / 2, y + 0.26 + side, frame.role, 8.5, MUTED, ha="center")


def _badge(sheet: Sheet, x: float, y: float, number: int, color: str) -> None:
    disc = {"boxstyle": "circle,pad=0.2", "fc": color, "ec": "white", "lw": 1}
    look = {"weight": "bold", "ha": "center", "va": "center", "zorder": 5}
    sheet.text(x, y, str(number), 9, "white", bbox=disc, **look)


def _outline_differences(sheet: Sheet, frames: list[_Frame], why: Explanation) -> bool:
    """Outline each image's strongest difference. Returns False if neither has a clear one."""
    clear = [(f, mask) for f, mask in zip(frames, difference_masks(why), strict=True) if mask.any()]
    for frame, mask in clear:
        steps = np.linspace(-0.5, 0.5, len(mask) + 2)[:, None] * frame.photograph.seen + 0.5
        smooth = gaussian_filter(np.pad(mask, 1).astype(float), len(mask) / 200, mode="constant")
        grid = (*(frame.corner + steps * frame.size).T, smooth, [0.5])
        sheet.axes.contour(*grid, colors="white", linewidths=3.6, zorder=2.5)
        sheet.axes.contour(*grid, colors=RED, linewidths=2, linestyles=[(0, (2, 1))], zorder=2.6)
    return bool(clear)
