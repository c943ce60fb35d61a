"""AVSL's own figure: the ranked nodes of a pair of images, or of a query's two pairs."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from pdml.explain.explanation import Explanation
from pdml.report.overlays import DIFFERENCE, FEATURE, draw_key, overlays, photograph
from pdml.report.sheet import Sheet, fit
from pdml.report.style import BLUE, FAINT, HEADER, MARGIN, MUTED, ORANGE, legend, restrain

_WIDTH, _TOP, _BAND = 11.0, 2.65, 4.0  # inches: the figure, its row of photographs, a pair's maps
_SIDE, _STEP = 1.3, 1.36
_COLUMNS = 0.55, 2.35, 6.68  # where the difference maps, alike nodes and different nodes begin
_CAPTION = (
    "The model compares two images on many learned features, called nodes. "
    "The distance is a weighted sum of their differences."
)


def nodes_figure(explanation: Explanation, names: Sequence[str], roles: Sequence[str]) -> Figure:
    """The nodes in which a query is most and least like each of the other one or two images."""
    explained = [each for each in (explanation, explanation.rival) if each]
    pairs = {
        f"{roles[0]} and {role}": each for role, each in zip(roles[1:], explained, strict=True)
    }
    sheet = _sheet("The nodes behind the distance", pairs, roles, names)
    images, maps = (torch.cat([getattr(e, name) for e in explained]) for name in ("images", "maps"))
    painted = overlays(images, maps, DIFFERENCE)
    for row, each in enumerate(explained):
        y, both = HEADER + _TOP + _BAND * row, (roles[0], roles[row + 1])
        _band(sheet, y, each, both, painted[2 * row : 2 * row + 2])
    return sheet.figure


def _sheet(
    title: str, pairs: Mapping[str, Explanation], roles: Sequence[str], names: Sequence[str]
) -> Sheet:
    """A sheet with the photographs, the nodes' distribution and the keys, and room for the maps."""
    bottom = HEADER + _TOP + _BAND * len(pairs)
    sheet = Sheet(_WIDTH, bottom + 0.4, title, _CAPTION)
    first, *others = pairs.values()
    images = [*first.images, *(pair.images[1] for pair in others)]
    for index, (role, name, image) in enumerate(zip(roles, names, images, strict=True)):
        x = MARGIN + 1.95 * index
        sheet.text(x, HEADER, role, 10, weight="bold")
        sheet.picture(x, HEADER + 0.24, 1.8, photograph(image))
        sheet.text(x, HEADER + 2.11, fit(name, 1.8))
    x = _COLUMNS[2]
    sheet.text(x, HEADER, "How much the nodes differ", 10, weight="bold")
    _distribution(sheet.chart(x + 0.2, HEADER + 0.5, 3.8, 1.5), pairs)
    draw_key(sheet, _COLUMNS[0], bottom + 0.03, DIFFERENCE)
    draw_key(sheet, _COLUMNS[2], bottom + 0.03, FEATURE)
    return sheet


def _distribution(axes: Axes, pairs: Mapping[str, Explanation]) -> None:
    top = max(1e-6, *(pair.differences.max().item() for pair in pairs.values())) * 1.01
    edges = np.geomspace(top / 1e5, top, 26)
    for (label, pair), color in zip(pairs.items(), [BLUE, ORANGE], strict=False):
        counts = np.histogram(pair.differences.numpy().clip(edges[0] * 1.01), edges)[0]
        axes.stairs(counts, edges, color=color, fill=True, alpha=0.15)
        axes.stairs(counts, edges, color=color, lw=1.5, label=label)
    axes.set_xscale("log")
    axes.minorticks_off()
    legend(restrain(axes, "← alike        a node's difference        different →", "Nodes"))


def _band(
    sheet: Sheet, y: float, pair: Explanation, roles: tuple[str, str], maps: list[Image.Image]
) -> None:
    """A row for each image of the pair, and a column for each map."""

    def column(x: float, pictures: list[Image.Image], caption: str) -> None:
        for row, picture in enumerate(pictures):
            sheet.picture(x, y + 0.85 + _STEP * row, _SIDE, picture)
        sheet.text(x, y + 0.86 + 2 * _STEP, caption, color=MUTED)

    sheet.box(MARGIN, y, _WIDTH - 2 * MARGIN, 0.3, color=FAINT, lw=0)
    heading = f"{roles[0]} and {roles[1]}: distance {pair.distance:.3f}"
    sheet.text(MARGIN + 0.1, y + 0.16, heading, 10, weight="bold", va="center")
    for row, role in enumerate(roles):
        sheet.text(MARGIN, y + 0.85 + _STEP * row + _SIDE / 2, role, 9, va="center", rotation=90)
    headings = [
        ("Where they differ", "All nodes together"),
        ("Most alike", "Reliable nodes that both images show strongly and equally"),
        ("Most different", "Reliable nodes on which the images disagree most"),
    ]
    for x, (heading, meaning) in zip(_COLUMNS, headings, strict=True):
        sheet.text(x, y + 0.42, heading, 9.5, weight="bold")
        sheet.text(x, y + 0.62, meaning, 8.5, MUTED)
    column(_COLUMNS[0], maps, "")
    assert pair.nodes is not None
    for x, nodes in zip(_COLUMNS[1:], [pair.nodes.alike, pair.nodes.different], strict=True):
        for index, node in enumerate(nodes[:3]):
            share = node.contribution / max(pair.distance, 1e-12)
            caption = f"node {node.index}\n{share:.1%} of the distance"
            column(x + _STEP * index, overlays(pair.images, node.maps, FEATURE), caption)
