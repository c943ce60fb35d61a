"""The style that all figures share, and saving them."""

import warnings
from functools import cache
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import get_font_names

from pdml.core.errors import PdmlError
from pdml.core.files import atomic

INK, MUTED, FAINT = "#1f2933", "#616e7c", "#e4e7eb"
BLUE, ORANGE, GREY = "#1f6fb2", "#dd7a12", "#9aa5b1"
GREEN, RED, PURPLE = "#12805c", "#d1242f", "#8250df"

MARGIN, HEADER = 0.3, 0.9
"""Inches around a figure, and above its content for the title and the caption."""

_FORMATS = (".png", ".jpg", ".jpeg", ".webp", ".pdf", ".svg")
_CJK_FONTS = ("Noto Sans CJK JP", "Microsoft YaHei", "Malgun Gothic", "Arial Unicode MS")


def literal(size: float, color: str = INK) -> dict[str, Any]:
    """Arguments for text that is drawn as it is written, and never read as mathematics."""
    return {"size": size, "color": color, "family": _fonts(), "parse_math": False, "usetex": False}


def titled(width: float, height: float, title: str, caption: str) -> Figure:
    """An empty figure, in inches, with a title and a caption."""
    figure = Figure((width, height), dpi=130, facecolor="white")
    figure.text(MARGIN / width, 1 - 0.38 / height, title, weight="bold", **literal(12.5))
    figure.text(MARGIN / width, 1 - 0.52 / height, caption, va="top", **literal(9, MUTED))
    return figure


def with_caveat(figure: Figure, caveat: str) -> Figure:
    """Add a warning about the data to the title of a `titled` figure."""
    if caveat:
        title = figure.texts[0]
        title.set_text(f"{title.get_text()} ({caveat})")
    return figure


def restrain(axes: Axes, x: str, y: str) -> Axes:
    """Label a chart's axes, and draw its frame and grid in light colours."""
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(GREY)
    axes.tick_params(which="both", color=GREY, labelcolor=MUTED, labelsize=8.5)
    axes.grid(axis="y", color=FAINT)
    axes.set_axisbelow(True)
    axes.set_xlabel(x, **literal(9))
    axes.set_ylabel(y, **literal(9))
    return axes


def legend(axes: Axes) -> None:
    """A legend in one row above the chart, where it cannot cover the data."""
    look = {"frameon": False, "fontsize": 8.5, "labelcolor": INK, "columnspacing": 1.4}
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, borderaxespad=0.1, **look)


def save_figure(figure: Figure, path: Path) -> None:
    """Write a figure in the format that the path's extension names."""
    if path.suffix.lower() not in _FORMATS:
        raise PdmlError(f"{path}: a figure's name must end in one of {', '.join(_FORMATS)}.")
    with atomic(path) as partial, warnings.catch_warnings():
        # A character that no installed font has is drawn as a box, which is warning enough.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure.savefig(partial, dpi="figure")


@cache
def _fonts() -> list[str]:
    return ["DejaVu Sans", *sorted(set(_CJK_FONTS) & set(get_font_names()))]
