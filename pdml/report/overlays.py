"""Signed maps, painted over the images that they belong to."""

import numpy as np
from matplotlib.colors import to_rgb
from PIL import Image
from torch import Tensor

from pdml.report.sheet import Sheet
from pdml.report.style import BLUE, GREEN, MUTED, PURPLE, RED

Palette = dict[str, str]
"""The colour of positive values and that of negative ones, each with its meaning."""

DIFFERENCE = {RED: "pushes the images apart", BLUE: "pulls them together"}
FEATURE = {GREEN: "shows the node's feature", PURPLE: "shows its opposite"}


def photograph(pixels: Tensor) -> Image.Image:
    """An image from its pixels (3, S, S), from 0 to 1."""
    return Image.fromarray((pixels.permute(1, 2, 0).clamp(0, 1) * 255).round().byte().numpy())


def overlays(images: Tensor, maps: Tensor, palette: Palette) -> list[Image.Image]:
    """Images (n, 3, S, S) in grey under their maps (n, S, S), which share one scale."""
    full = max(np.quantile(maps.abs(), 0.995), 1e-12)  # so that one spike does not fade the rest
    values = (maps.numpy()[..., None] / full).clip(-1, 1)
    grey = 0.25 + 0.75 * images.mean(1).numpy()[..., None]
    color = np.where(values > 0, *map(to_rgb, palette))
    painted = grey + 0.8 * np.abs(values) * (color - grey)
    return [Image.fromarray((one.clip(0, 1) * 255).astype(np.uint8)) for one in painted]


def draw_key(sheet: Sheet, x: float, y: float, palette: Palette) -> None:
    for index, (color, meaning) in enumerate(palette.items()):
        sheet.box(x + 2.1 * index, y, 0.22, 0.13, color=color, alpha=0.8, lw=0)
        sheet.text(x + 2.1 * index + 0.29, y + 0.07, meaning, 8.5, MUTED, va="center")
