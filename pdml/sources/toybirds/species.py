"""What a species is: one variant of each of five visible parts."""

from itertools import product

import numpy as np

from pdml.core.errors import PdmlError

VARIANTS = {
    "beak": ("cone", "hook", "spear", "sickle"),
    "crest": ("spiky", "plume", "cap", "pins"),
    "wing": ("barred", "dotted", "striped", "dipped"),
    "breast": ("ruby", "gold", "speckled", "banded"),
    "tail": ("fork", "fan", "curl", "eyed"),
}
PARTS = tuple(VARIANTS)

# The values in a mask.
NOT_BIRD, BEAK, CREST, WING, BREAST, TAIL, BODY = range(7)

Species = tuple[str, ...]


def choose_species(count: int, seed: int) -> list[Species]:
    """Distinct species, each in `PARTS` order. A larger count extends the same list.

    With four variants a part, over a third of all pairs differ in three parts or fewer.
    """
    every = list(product(*VARIANTS.values()))
    if not 1 <= count <= len(every):
        raise PdmlError(f"toybirds has 1 to {len(every)} species, but {count} were asked for.")
    return [every[index] for index in np.random.default_rng(seed).permutation(len(every))[:count]]
