"""An explanation's numbers, in plain sentences."""

import numpy as np
from torch import Tensor

from pdml.confidence.reference import Reference

SAME = 0.005
"""Below this distance, two images are reported as the same picture."""
_VERDICTS = {  # keyed by the minimum `_support`
    0.85: "This looks like a match.",
    0.5: "This may be a match.",
    0.03: "These are somewhat alike, but probably not a match.",
    0: "This does not look like a match.",
}
_LEVELS = {
    0: "The lowest level, with the simplest features,",
    1: "The middle level",
    2: "The top level, with the most abstract features,",
}


def summary(distance: float, contributions: Tensor, reference: Reference | None) -> str:
    """Whether the pair looks like a match, in the first sentence, and then the numbers."""
    if distance < SAME:
        return f"These look like the same picture. The distance is {distance:.2f}."
    if reference:
        support = _support(distance, reference)
        scale = (
            f"a typical true match has {np.median(reference.true):.2f} and the closest wrong one "
            f"about {np.median(reference.false):.2f}"
        )
    else:
        # Matched patches stretch the scale, so judge by the embeddings' own distance.
        support = float(np.interp(contributions.sum().item(), [0.3, 1.5], [1, 0]))
        scale = "0 is the same image and about 2 an unrelated one"
    verdict = next(text for least, text in _VERDICTS.items() if support >= least)
    text = f"{verdict} The distance is {distance:.2f}, where {scale}."
    share, level = (contributions.sum(1) / contributions.sum()).max(0)
    if share > 0.995:
        return text
    return f"{text} {_LEVELS[int(level)]} carries {share:.0%} of it."


def _support(distance: float, reference: Reference) -> float:
    """T / (T + F), for T true matches in validation that are farther, and F false ones nearer.

    Both counts start at 1, so that a distance in a gap between the two kinds gives a half.
    """
    true = 1 + sum(each > distance for each in reference.true)
    false = 1 + sum(each < distance for each in reference.false)
    return true / (true + false)
