"""An explanation's numbers, in plain sentences."""

import numpy as np
from torch import Tensor

from pdml.confidence.reference import Reference

SAME = 0.005
"""A distance that is too small to take apart."""
_LEVELS = {
    0: "The lowest level, with the simplest features,",
    1: "The middle level",
    2: "The top level, with the most abstract features,",
}


def summary(distance: float, contributions: Tensor, reference: Reference | None) -> str:
    """How a distance compares with validation's, and which level carries it."""
    text = f"The distance is {distance:.2f}"
    if reference:
        text += (
            f": {_standing(distance, reference.true)} true matches in validation, and "
            f"{_standing(distance, reference.false)} closest false ones."
        )
    else:
        text += ", where 0 is the same image and about 2 an unrelated one."
    if len(contributions) == 1 or distance < SAME:
        return text
    share, level = (contributions.sum(1) / contributions.sum()).max(0)
    amount = "all" if share > 0.995 else f"{share:.0%}"
    return f"{text} {_LEVELS[int(level)]} carries {amount} of it."


def _standing(distance: float, percentiles: list[float]) -> str:
    below = int(np.searchsorted(percentiles, distance))
    way, percent = ("farther", below) if below > 50 else ("nearer", 100 - below)
    return f"{way} than {'nearly all' if percent > 99 else f'{percent}%'} of the"
