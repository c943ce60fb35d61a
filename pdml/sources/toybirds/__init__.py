"""`toybirds`: synthetic birds drawn from a seed, with masks that say where each part is."""

from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from pdml.core.errors import PdmlError
from pdml.core.files import atomic, digest, package_digest
from pdml.core.progress import progress
from pdml.images.manifest import read_table, with_root, without_root, write_table
from pdml.sources.toybirds.scene import draw_scene
from pdml.sources.toybirds.species import NOT_BIRD, PARTS, choose_species

__all__ = ["PARTS", "differing_regions", "draw_toybirds", "read_mask", "toybirds_in"]


def draw_toybirds(folder: Path, species: int, images: int, seed: int) -> pd.DataFrame:
    """Draw `images` pictures of each species under `folder`, and list them one a row.

    The columns are `path`, `label`, `mask`, `hidden` (the share of the bird behind leaves) and
    `parts` (the variants in `PARTS` order, joined by spaces). A mask holds what is visible:
    0 is not bird, 1 to 5 are `PARTS`, and 6 is the rest of the bird.
    """
    if images < 1:
        raise PdmlError(f"toybirds needs at least 1 image of each species, not {images}.")
    jobs = list(product(enumerate(choose_species(species, seed)), range(images)))
    rows = []
    for (number, variants), index in progress(jobs, desc="Drawing toybirds", unit="image"):
        scene = draw_scene(variants, np.random.default_rng([seed, number, index]))
        label = "-".join(variants)
        path = folder / "images" / label / f"{index:03d}.jpg"
        mask = folder / "masks" / label / f"{index:03d}.png"
        for file in (path, mask):
            file.parent.mkdir(parents=True, exist_ok=True)
        scene.picture.save(path, quality=92, subsampling=0)
        scene.mask.save(mask)
        rows.append((path.as_posix(), label, mask.as_posix(), scene.hidden, " ".join(variants)))
    return pd.DataFrame(rows, columns=["path", "label", "mask", "hidden", "parts"])


def toybirds_in(cache: Path, species: int, images: int, seed: int) -> pd.DataFrame:
    """`draw_toybirds`, in a folder under `cache` that later calls find finished."""
    folder = cache / "toybirds" / digest(species, images, seed, package_digest("sources.toybirds"))
    if not folder.is_dir():
        with atomic(folder) as partial:
            listing = draw_toybirds(partial, species, images, seed)
            write_table(without_root(listing)[1], partial / "listing.csv")
    return with_root(read_table(folder / "listing.csv"), folder / "images")


def read_mask(path: Path) -> np.ndarray:
    with Image.open(path) as image:
        return np.asarray(image)


def differing_regions(mask: np.ndarray, parts: str, others: str) -> tuple[np.ndarray, np.ndarray]:
    """Boolean (H, W): the visible parts in which two species differ, and all the visible bird."""
    pairs = zip(parts.split(), others.split(), strict=True)
    differing = [region for region, (ours, theirs) in enumerate(pairs, 1) if ours != theirs]
    return np.isin(mask, differing), mask != NOT_BIRD
