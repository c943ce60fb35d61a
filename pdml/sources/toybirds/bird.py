"""The bird. It faces right, and fits in about [-1, 1] both ways around its middle."""

import numpy as np

from pdml.sources.toybirds.pen import ALONG, CIRCLE, LEAF, Pen, curve, mix
from pdml.sources.toybirds.species import BEAK, BODY, BREAST, CREST, TAIL, WING, Species

INK, CREAM, RED, ORANGE = "#2b3252", "#fff6e4", "#e2483d", "#f5892f"
GOLD, TEAL, BLUE, PLUM = "#fbc53c", "#159a9c", "#3568c4", "#93449b"
PINK, ICE, MINT, BROWN = "#e8457c", "#c9e6ff", "#8fe0cc", "#80463a"
FEET = 0.05 + 0.82j

BELLY = curve(0.5 - 0.22j, 0.7 + 0.12j, 0.47 + 0.42j, 0.24 + 0.7j, -0.16 + 0.58j)
BACK = curve(-0.16 + 0.58j, -0.5 + 0.47j, -0.6 + 0.08j, -0.2 + 0.02j, -0.04 - 0.36j)
BREAST_EDGE = curve(0.5 - 0.22j, 0.1 - 0.1j, 0.02 + 0.14j, -0.1 + 0.35j, -0.16 + 0.58j)
WING_TOP = curve(0, -0.01 - 0.23j, -0.25 - 0.23j, -0.53 - 0.21j, -0.8 - 0.02j)
WING_BOTTOM = curve(0, -0.01 + 0.23j, -0.27 + 0.24j, -0.59 + 0.24j, -0.8 - 0.02j)


def draw_bird(
    pen: Pen, species: Species, colour: str, head_angle: float, tail_angle: float
) -> None:
    """Paint a bird whose body has `colour`, from back to front. Angles are in degrees."""
    beak, crest, wing, breast, tail = species
    body = pen.marking(BODY)
    head = body.at(0.26 - 0.33j, head_angle)
    draw_tail(pen.marking(TAIL).at(-0.42 + 0.2j, 190 + tail_angle), tail)
    draw_legs(body)
    draw_crest(head.marking(CREST).at(-0.04 - 0.22j), crest)
    body.fill(np.concatenate([BELLY, BACK]), colour)
    draw_breast(pen.marking(BREAST), breast)
    draw_wing(pen.marking(WING).at(0.17 + 0.08j, -20), wing)
    draw_head(head, colour)
    draw_beak(head.marking(BEAK).at(0.26 + 0.02j), beak)


def draw_legs(pen: Pen) -> None:
    for x in (-0.1, 0.12):
        pen.stroke(curve(x + 0.5j, x - 0.05 + 0.68j, FEET + x - 0.04), 0.022, 0.018, INK)
        pen.fill(FEET + x - 0.02 + 0.08 * CIRCLE.real + 0.025j * CIRCLE.imag, INK)


def draw_head(pen: Pen, colour: str) -> None:
    pen.dot(0, 0.31, colour)
    pen.dot(0.02 + 0.13j, 0.07, mix(colour, "#ff8f85", 0.55))
    pen.dot(0.09 - 0.05j, 0.09, CREAM)
    pen.dot(0.105 - 0.05j, 0.06, INK)
    pen.dot(0.125 - 0.075j, 0.02, CREAM)


def draw_beak(pen: Pen, variant: str) -> None:
    match variant:
        case "cone":
            pen.fill(curve(-0.15j, 0.19 - 0.13j, 0.35, 0.19 + 0.14j, 0.15j, -0.07, -0.15j), ORANGE)
            pen.fill(curve(-0.035, 0.1 + 0.02j, 0.35, 0.19 + 0.14j, 0.15j), mix(ORANGE, RED, 0.6))
        case "hook":
            pen.fill(curve(0, 0.2, 0.28 + 0.06j, 0.16 + 0.2j, -0.03 + 0.15j), mix(GOLD, RED, 0.35))
            top = curve(-0.02 - 0.18j, 0.5 - 0.26j, 0.42 + 0.25j, 0.28 + 0.02j, -0.04 + 0.05j)
            pen.fill(top, GOLD)
        case "spear":
            pen.fill(curve(-0.09j, 0.25 - 0.07j, 0.52 + 0.02j, 0.25 + 0.06j, -0.01 + 0.09j), INK)
        case "sickle":
            pen.stroke(curve(0, 0.36 - 0.04j, 0.49 + 0.3j), 0.095, 0.012, PINK)
            pen.dot(0, 0.095, PINK)


def draw_crest(pen: Pen, variant: str) -> None:
    match variant:
        case "spiky":
            for angle, length in ((-165, 0.42), (-130, 0.48), (-95, 0.44), (-62, 0.34)):
                pen.at(0.03j, angle, length).fill(LEAF.real + 0.7j * LEAF.imag, RED)
        case "plume":
            pen.fill(curve(0.18, 0.17 - 0.53j, -0.46 - 0.3j, -0.1 - 0.25j, -0.08), GOLD)
            pen.fill(curve(0.08, -0.12 - 0.36j, -0.5 - 0.07j, -0.25 - 0.08j, -0.15 + 0.1j), ORANGE)
        case "cap":
            for centre in (-0.19 - 0.01j, -0.11 - 0.16j, 0.06 - 0.2j, 0.18 - 0.08j, -0.05j):
                pen.dot(centre, 0.125, PLUM)
        case "pins":
            for angle in (-140, -103, -66):
                pin = pen.at(0, angle)
                pin.stroke(0.3 * ALONG, 0.022, 0.016, INK)
                pin.dot(0.32, 0.085, BLUE)


def between(edge: np.ndarray, other: np.ndarray, near: float = 0, far: float = 1) -> np.ndarray:
    """The outline of a strip that runs between two edges, from `near` to `far` of the way over."""
    gap = other - edge
    return np.concatenate([edge + near * gap, (edge + far * gap)[::-1]])


def draw_wing(pen: Pen, variant: str) -> None:
    ground = {"barred": INK, "dotted": TEAL, "striped": BROWN, "dipped": ICE}[variant]
    pen.fill(between(WING_TOP, WING_BOTTOM), ground)
    match variant:
        case "barred":
            for bar in (slice(10, 14), slice(17, 20), slice(22, 25)):
                pen.fill(between(WING_TOP[bar], WING_BOTTOM[bar]), CREAM)
        case "dotted":
            for centre in (-0.11, -0.26 - 0.12j, -0.27 + 0.12j, -0.41, -0.6 + 0.01j):
                pen.dot(centre, 0.06, CREAM)
        case "striped":
            for near in (0.2, 0.6):
                pen.fill(between(WING_TOP, WING_BOTTOM, near, near + 0.2), GOLD)
        case "dipped":
            pen.fill(between(WING_TOP[18:], WING_BOTTOM[18:]), BLUE)
            for y in (-0.135, 0.005, 0.145):
                pen.dot(-0.32 + y * 1j, 0.08, ICE)


def draw_breast(pen: Pen, variant: str) -> None:
    ground = {"ruby": RED, "gold": GOLD, "speckled": CREAM, "banded": MINT}[variant]
    pen.fill(between(BELLY, BREAST_EDGE), ground)
    pen.fill(between(BELLY, BREAST_EDGE, far=0.14), mix(ground, BROWN, 0.18))
    match variant:
        case "speckled":
            spots = (0.49 + 0.06j, 0.31 + 0.09j, 0.43 + 0.25j, 0.25 + 0.28j, 0.3 + 0.45j)
            for centre in (*spots, 0.09 + 0.49j):
                pen.dot(centre, 0.047, BROWN)
        case "banded":
            for band in (slice(8, 12), slice(15, 20), slice(23, 26)):
                pen.fill(between(BELLY[band], BREAST_EDGE[band]), PLUM)


def draw_tail(pen: Pen, variant: str) -> None:
    """The pen points away from the body."""
    match variant:
        case "fork":
            for angle, colour in ((-20, INK), (22, mix(INK, BLUE, 0.4))):
                pen.at(-0.06, angle, 0.74).fill(LEAF.real + 0.55j * LEAF.imag, colour)
        case "fan":
            for angle, colour in ((-46, RED), (46, RED), (-23, ORANGE), (23, ORANGE), (0, RED)):
                feather = pen.at(0, angle)
                feather.stroke(0.44 * ALONG, 0.04, 0.1, colour)
                feather.dot(0.44, 0.1, colour)
        case "curl":
            t = np.linspace(0, 1, 48)
            spiral = 0.36 + 0.17j + (0.27 - 0.2 * t) * np.exp(1j * (7.5 * t - 1.7))
            pen.stroke(curve(-0.02, 0.15 - 0.07j, spiral[1]), 0.12, 0.078, PLUM)
            pen.stroke(spiral, 0.08, 0.025, PLUM)
        case "eyed":
            pen.stroke(0.38 * ALONG, 0.06, 0.18, TEAL)
            for radius, colour in ((0.205, TEAL), (0.135, GOLD), (0.075, INK)):
                pen.dot(0.44, radius, colour)
