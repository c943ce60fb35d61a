"""Rows of images: queries with their matches, and the least and most certain ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from matplotlib.figure import Figure
from PIL import Image

from pdml.report.sheet import LINE, Sheet, fit
from pdml.report.style import GREEN, HEADER, MARGIN, MUTED, RED

_SIDE, _STEP, _GAP = 1.35, 1.47, 0.3  # inches: a tile, from one to the next, between groups


@dataclass(frozen=True)
class Tile:
    image: Image.Image
    caption: str
    """Each line is wrapped, and shortened if it is too long."""
    right: bool | None = None
    """Whether it has the query's class, where that is known."""


@dataclass(frozen=True)
class Row:
    query: Tile
    matches: list[Tile]


def matches_figure(
    rows: Sequence[Row], caption: str = "Each row is a query and its matches, nearest first."
) -> Figure:
    """Each query beside its matches. Right and wrong ones get a sign as well as a colour."""
    heights = [_height([row.query, *row.matches]) for row in rows]
    columns = max((len(row.matches) for row in rows), default=0)
    width = 2 * MARGIN + max(_SIDE + _GAP + columns * _STEP, 0.07 * len(caption), 6.6)
    y = HEADER + 0.25
    sheet = Sheet(width, y + sum(heights), "Queries and their nearest images", caption)
    lefts = [MARGIN, *(MARGIN + _GAP + _STEP * rank for rank in range(1, columns + 1))]
    for rank, x in enumerate(lefts):
        sheet.text(x, HEADER, f"Match {rank}" if rank else "Query", 9, weight="bold")
    for row, height in zip(rows, heights, strict=True):
        for x, tile in zip(lefts, [row.query, *row.matches], strict=False):
            _draw(sheet, x, y, tile)
        y += height
    return sheet.figure


def certainty_figure(groups: Mapping[str, tuple[list[Tile], list[Tile]]]) -> Figure:
    """Under each group's name, its least certain images beside its most certain ones."""
    heights = [0.26 + _height([*least, *most]) for least, most in groups.values()]
    half = max(3, *(len(tiles) for ends in groups.values() for tiles in ends)) * _STEP
    caption = "κ is how clear the model finds an image by itself, before any search."
    width, y = 2 * (MARGIN + half) + _GAP, HEADER + 0.3
    sheet = Sheet(width, y + sum(heights), "The least and most certain images", caption)
    starts = MARGIN, MARGIN + half + _GAP
    for x, heading in zip(starts, ["Least certain", "Most certain"], strict=True):
        sheet.text(x, HEADER, heading, 10, weight="bold")
    for (name, ends), height in zip(groups.items(), heights, strict=True):
        sheet.text(MARGIN, y, fit(name, 1.5 * half, lines=1), 9, MUTED)
        for x, tiles in zip(starts, ends, strict=True):
            for column, tile in enumerate(tiles):
                _draw(sheet, x + column * _STEP, y + 0.22, tile)
        y += height
    return sheet.figure


def _draw(sheet: Sheet, x: float, y: float, tile: Tile) -> None:
    sheet.picture(x, y, _SIDE, tile.image)
    sheet.text(x, y + _SIDE + 0.07, _caption(tile))
    if tile.right is not None:
        sign, color = ("✓", GREEN) if tile.right else ("✗ wrong", RED)
        sheet.box(x, y, _SIDE, _SIDE, fill=False, color=color, lw=1.5 if tile.right else 3)
        badge = {"color": color, "pad": 2}
        sheet.text(x + 0.04, y + 0.04, sign, 9, "white", weight="bold", bbox=badge)


def _caption(tile: Tile) -> str:
    return "\n".join(fit(line, _SIDE) for line in tile.caption.splitlines())


def _height(tiles: list[Tile]) -> float:
    return _SIDE + 0.24 + LINE * max(len(_caption(tile).splitlines()) for tile in tiles)
