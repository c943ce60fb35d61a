"""An unreliable node of AVSL's graph, and the lower nodes that replaced it."""

from collections.abc import Sequence

from matplotlib.figure import Figure
from torch import Tensor

from pdml.explain.pair import Node
from pdml.report.overlays import FEATURE, draw_key, overlays, photograph
from pdml.report.sheet import Sheet, fit
from pdml.report.style import FAINT, GREY, HEADER, MARGIN, MUTED

_WIDTH, _SIDE, _CARD, _LEVEL = 11.0, 1.15, 1.78, 2.5  # inches
_CAPTION = (
    "A node is one learned feature. The less reliable it is for two images, "
    "the more the model uses related, simpler nodes in its place."
)


def graph_figure(node: Node, images: Tensor, names: Sequence[str]) -> Figure:
    """The tree under `node`, with each node's maps on a pair's images (2, 3, S, S)."""
    bottom = HEADER + 0.1 + _LEVEL * _depth(node) + _CARD
    sheet = Sheet(_WIDTH, bottom + 0.6, "The nodes that replaced an unreliable one", _CAPTION)
    for column, (image, name) in enumerate(zip(images, names, strict=True)):
        x = MARGIN + 1.45 * column
        sheet.picture(x, HEADER + 0.1, 1.35, photograph(image))
        sheet.text(x, HEADER + 1.52, fit(name, 1.35))
    _tree(sheet, node, images, _WIDTH / 2, HEADER + 0.1, _WIDTH - 2 * MARGIN + 0.16)
    draw_key(sheet, MARGIN, bottom + 0.23, FEATURE)
    note = "An arrow gives a node's weight in the replacement. Only the heaviest are drawn."
    sheet.text(_WIDTH - MARGIN, bottom + 0.3, note, 8.5, MUTED, ha="right", va="center")
    return sheet.figure


def _tree(sheet: Sheet, node: Node, images: Tensor, x: float, y: float, room: float) -> None:
    """Draw a node centred on `x`, and its stand-ins in the `room` beneath it."""
    sheet.box(x - _SIDE - 0.09, y, 2 * _SIDE + 0.18, _CARD, color=FAINT, alpha=0.6, lw=0, zorder=-1)
    name = f"Level {node.level + 1}, node {node.index}"
    sheet.text(x, y + 0.09, name, 9, weight="bold", ha="center")
    for side, picture in enumerate(overlays(images, node.maps, FEATURE)):
        sheet.picture(x - _SIDE - 0.02 + side * (_SIDE + 0.04), y + 0.32, _SIDE, picture)
    facts = f"reliability {node.reliability:.0%}, difference {node.difference:.2g}"
    sheet.text(x, y + _SIDE + 0.41, facts, color=MUTED, ha="center")
    for column, (weight, lower) in enumerate(node.stand_ins):
        share = room / len(node.stand_ins)
        below = x - room / 2 + share * (column + 0.5)
        start, end = (x + (below - x) / 4, y + _CARD), (below, y + _LEVEL)
        arrow = {"arrowstyle": "-|>", "color": GREY, "lw": 1.2 + 4 * weight}
        sheet.axes.annotate("", end, start, arrowprops=arrow)
        middle = (start[0] + end[0]) / 2, (start[1] + end[1]) / 2
        label = {"color": "white", "pad": 2}
        sheet.text(
            *middle, f"weight {weight:.1%}", 8.5, MUTED, ha="center", va="center", bbox=label
        )
        _tree(sheet, lower, images, below, y + _LEVEL, share)


def _depth(node: Node) -> int:
    return max((1 + _depth(lower) for _, lower in node.stand_ins), default=0)
