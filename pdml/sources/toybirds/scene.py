"""One picture of a bird. All that is chosen here is a nuisance: none of it shows the species."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageColor, ImageDraw, ImageFilter, ImageOps

from pdml.sources.toybirds.bird import FEET, draw_bird
from pdml.sources.toybirds.pen import ALONG, LEAF, Pen, mix, turn
from pdml.sources.toybirds.species import Species

SIZE = 128
SUPERSAMPLING = 4
CANVAS = SIZE * SUPERSAMPLING
HIDDEN_CHANCE, BLURRED_CHANCE = 1 / 3, 0.15

BODY_COLOURS = (
    *("#6f9bd1", "#d98c7a", "#8fae6b", "#a58bc9", "#c9a063"),
    *("#62aaa8", "#d487a6", "#8790a8", "#a9826c", "#7f86cf"),
)
# The top of the sky, the horizon, the land and the leaves.
LANDSCAPES = (
    ("#a5d8ee", "#f1f8ea", "#8cc7a1", "#3f8f66"),
    ("#f8c5b4", "#fff0d2", "#dba69c", "#6d8f58"),
    ("#c8c2ee", "#fde3e0", "#a5a3d6", "#4b7f80"),
    ("#bfe6d9", "#fbf7d8", "#a9cc8a", "#58964e"),
    ("#fbe7bd", "#fff6e0", "#e2b77f", "#b5763a"),
    ("#bccfe3", "#eef2f5", "#97b4c6", "#47796b"),
)


@dataclass(frozen=True)
class Scene:
    """A picture, the mask of what it shows, and the share of the bird behind leaves."""

    picture: Image.Image
    mask: Image.Image
    hidden: float


def draw_scene(species: Species, rng: Generator) -> Scene:
    """A bird on a branch, in a pose, a place and a light that `rng` chooses."""
    sky, horizon, land, green = LANDSCAPES[rng.integers(len(LANDSCAPES))]
    picture = draw_backdrop(rng, sky, horizon, land)
    mask = Image.new("L", picture.size)
    frame = frame_pen(picture, mask)

    middle = complex(rng.uniform(-0.04, 0.09), rng.uniform(0, 0.12))
    perch = frame.at(middle, rng.uniform(-16, 16), rng.uniform(0.72, 0.9))
    draw_branch(perch.at(FEET), rng, mix(green, horizon, 0.3))
    colour = BODY_COLOURS[rng.integers(len(BODY_COLOURS))]
    draw_bird(perch, species, colour, rng.uniform(-22, 18), rng.uniform(-14, 14))

    facing_left = rng.random() < 0.5
    brightness, warmth = rng.uniform(0.92, 1.04), rng.uniform(-0.04, 0.05)
    blur = rng.uniform(0.8, 1.8) if rng.random() < BLURRED_CHANCE else 0
    hidden = 0.0
    if rng.random() < HIDDEN_CHANCE:
        hidden = hide_bird(frame, mask, rng, green, share=rng.uniform(0.05, 0.6))

    picture = relight(picture.reduce(SUPERSAMPLING), brightness, warmth)
    picture, mask = picture.filter(ImageFilter.GaussianBlur(blur)), shrink(mask)
    if facing_left:
        picture, mask = ImageOps.mirror(picture), ImageOps.mirror(mask)
    return Scene(picture, mask, hidden)


def frame_pen(picture: Image.Image, mask: Image.Image) -> Pen:
    """A pen for which the picture spans [-1, 1] both ways."""
    half = picture.width / 2
    return Pen(ImageDraw.Draw(picture), ImageDraw.Draw(mask), complex(half, half), half)


def draw_backdrop(rng: Generator, sky: str, horizon: str, land: str) -> Image.Image:
    """Sky, sun or bokeh, hills and far foliage: out of focus, so drawn small and enlarged."""
    shades = np.linspace(ImageColor.getrgb(sky), ImageColor.getrgb(horizon), SIZE)
    picture = Image.fromarray(shades.astype(np.uint8)[:, None]).resize((SIZE, SIZE))
    pen = frame_pen(picture, Image.new("L", picture.size))
    if rng.random() < 0.55:
        sun, radius = (
            complex(rng.uniform(-0.8, 0.8), rng.uniform(-0.8, -0.3)),
            rng.uniform(0.15, 0.3),
        )
        pen.dot(sun, 1.5 * radius, mix(sky, "#fffbe8", 0.6))
        pen.dot(sun, radius, "#fffbe8")
    else:
        for x, y in rng.uniform(-1, 1, (10, 2)):
            pen.dot(
                complex(x, y), rng.uniform(0.08, 0.24), mix(sky, "#ffffff", rng.uniform(0.4, 0.8))
            )
    x = np.linspace(-1.1, 1.1, 32)
    for height, haze in ((0.2, 0.65), (0.5, 0.35), (0.8, 0)):
        ridge = height + rng.uniform(0.06, 0.2) * np.sin(
            rng.uniform(1.5, 3.5) * x + rng.uniform(0, 7)
        )
        pen.fill([*(x + 1j * ridge), 1.1 + 1.1j, -1.1 + 1.1j], mix(land, horizon, haze))
    for angle in rng.uniform(150, 390, rng.integers(4)):
        for spread in (-45, 0, 45):
            leaf = pen.at(1.3 * turn(angle), angle + 180 + spread, rng.uniform(0.5, 0.75))
            leaf.fill(LEAF, mix(land, sky, rng.uniform(0, 0.5)))
    picture = picture.filter(ImageFilter.GaussianBlur(rng.uniform(0.7, 1.8)))
    return picture.resize((CANVAS, CANVAS), Image.Resampling.NEAREST)


def draw_branch(pen: Pen, rng: Generator, green: str) -> None:
    x = np.linspace(-2, 2, 25)
    path = x + 1j * (0.05 + rng.uniform(-0.08, 0.12) * x**2)
    for root in rng.choice(path[[5, 6, 7, 8, 16, 17, 18, 19]], 4, replace=False):
        angle = (0 if root.real > 0 else 180) + rng.choice([-1, 1]) * rng.uniform(30, 60)
        draw_leaf(pen.at(root, angle, rng.uniform(0.28, 0.42)), green)
    pen.stroke(path, 0.075, 0.03, mix("#6e4b3c", "#a88462", rng.random()))


def draw_leaf(pen: Pen, green: str) -> None:
    pen.fill(LEAF, green)
    pen.fill(LEAF[: len(LEAF) // 2], mix(green, "#f4f7c0", 0.22))


def hide_bird(pen: Pen, mask: Image.Image, rng: Generator, green: str, share: float) -> float:
    """Grow leafy twigs in from the edge until they cover `share` of the bird, or a leaf more."""
    whole = visible_area(mask)
    angle = rng.uniform(0, 360)
    while True:
        angle += rng.uniform(35, 75)
        twig = pen.at(1.35 * turn(angle), angle + 180 + rng.uniform(-14, 14))
        for step in range(9):
            node = 0.16 * (step + 1)
            twig.stroke(node * ALONG, 0.018, 0.01, mix(green, "#2b3226", 0.45))
            leaf = twig.at(node, (-1) ** step * rng.uniform(28, 52), rng.uniform(0.45, 0.62))
            draw_leaf(leaf, mix(green, "#24483c", rng.uniform(0, 0.35)))
            hidden = 1 - visible_area(mask) / whole
            if hidden >= share:
                return hidden


def visible_area(mask: Image.Image) -> int:
    return int(np.count_nonzero(np.asarray(shrink(mask))))


def shrink(mask: Image.Image) -> Image.Image:
    return mask.resize((SIZE, SIZE), Image.Resampling.NEAREST)


def relight(picture: Image.Image, brightness: float, warmth: float) -> Image.Image:
    gains = brightness * np.array([1 + warmth, 1, 1 - warmth])
    return picture.point(np.outer(gains, np.arange(256)).clip(0, 255).astype(int).ravel().tolist())
