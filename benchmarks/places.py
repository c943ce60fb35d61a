"""Whether paired places are the same place, in a photograph and a shifted, shrunk copy of it."""

from pathlib import Path

import numpy as np
from PIL import Image

import pdml
from pdml.explain.places import SIDE
from pdml.images.reading import read_image
from pdml.sources.walk import find_images

IMAGES = 50


def places(folder: Path, images: Path) -> str:
    """A pair is right if its true centre lies within a third of a place's side of the found one."""
    model, rng, errors = pdml.load(folder), np.random.default_rng(0), []
    for path in rng.permutation(find_images(images))[:IMAGES]:
        image, scale = read_image(path), rng.uniform(0.6, 0.85)
        shift, size = rng.random(2) * (1 - scale), np.array(image.size)
        copy = Image.new("RGB", image.size, "grey")
        copy.paste(
            image.resize((size * scale).round().astype(int).tolist()),
            (size * shift).astype(int).tolist(),
        )
        parts = model.explain(image, copy).parts
        errors += [np.hypot(*(np.multiply(part.a, scale) + shift - part.b)) for part in parts]
    return f"{np.mean(np.less(errors, SIDE / 3)):.0%} of {len(errors)} pairs"
