"""Hash and decode every image of a listing, so that training never meets a bad one."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from PIL.ExifTags import Base

from pdml.core.errors import PdmlError
from pdml.core.files import file_digest
from pdml.core.progress import progress
from pdml.images.manifest import boxes
from pdml.images.reading import READERS, Box, fit_box, read_with_exif
from pdml.splitting.copies import thumbnail


class Facts(NamedTuple):
    sha256: str
    width: int
    height: int
    taken: str
    """When the photograph was taken, by its EXIF tags, or "" if they do not say."""
    thumbnail: np.ndarray
    """A small version of the image, or of its box, by which copies are found."""


def verify_images(
    listing: pd.DataFrame,
    skip_unreadable: bool,
    way_to_skip: str = "set dataset.skip_unreadable to true",
    root: Path = Path(),
) -> tuple[pd.DataFrame, list[str]]:
    """The usable rows with their `Facts`, and a message for each row that is not usable.

    Args:
        root: the folder from which the listing's paths start.
    """
    wanted: dict[str, list[Box | None]] = {}
    for path, box in zip(listing["path"], boxes(listing), strict=True):
        wanted.setdefault(path, []).append(box)
    with ThreadPoolExecutor(READERS) as pool:
        found = pool.map(lambda path: iter(_inspect(root, path, wanted[path])), wanted)
        by_path = dict(zip(wanted, progress(found, "checking images", len(wanted)), strict=True))
    results = [next(by_path[path]) for path in listing["path"]]
    problems = [result for result in results if isinstance(result, str)]
    if problems and not skip_unreadable:
        where = "" if root == Path() else f" in {root}"
        raise PdmlError(
            f"{len(problems)} of {len(listing)} images{where} cannot be used. Repair or remove "
            f"them, or {way_to_skip}.\n  " + "\n  ".join(problems)
        )
    facts = [result for result in results if isinstance(result, Facts)]
    usable = listing[[isinstance(result, Facts) for result in results]].reset_index(drop=True)
    return usable.assign(**pd.DataFrame(facts, columns=Facts._fields)), problems


def _inspect(root: Path, path: str, boxes: list[Box | None]) -> list[Facts | str]:
    """For each box in one file, its facts, or a message if it cannot be used."""
    try:
        image, tags = read_with_exif(root / path)
    except PdmlError as error:
        return [str(error).replace(str(root / path), path, 1)] * len(boxes)
    whole = file_digest(root / path), *image.size, str(tags.get(Base.DateTimeOriginal, ""))

    def facts(box: Box | None) -> Facts | str:
        try:
            part = image if box is None else image.crop(fit_box(box, image.size))
        except PdmlError as error:
            return f"{path}: {error}"
        return Facts(*whole, thumbnail(part))

    return list(map(facts, boxes))
