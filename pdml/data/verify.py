"""Hash and decode every image of a listing, so that training never meets a bad one."""

from pathlib import Path
from typing import NamedTuple

import pandas as pd
from tqdm.contrib.concurrent import thread_map

from pdml.data.images import READERS, Box, fit_box, read_image
from pdml.data.manifest import boxes
from pdml.errors import PdmlError
from pdml.files import file_digest


class Facts(NamedTuple):
    sha256: str
    width: int
    height: int


def verify_images(
    listing: pd.DataFrame,
    skip_unreadable: bool,
    way_to_skip: str = "set dataset.skip_unreadable to true",
) -> tuple[pd.DataFrame, list[str]]:
    """The usable rows with `sha256`, `width` and `height`, and what is wrong with each other."""
    paths = listing["path"].unique().tolist()
    found = thread_map(_inspect, paths, max_workers=READERS, desc="Checking images", unit="image")
    by_path = dict(zip(paths, found, strict=True))
    results = [
        _check_box(path, by_path[path], box)
        for path, box in zip(listing["path"], boxes(listing), strict=True)
    ]
    problems = [result for result in results if isinstance(result, str)]
    if problems and not skip_unreadable:
        raise PdmlError(
            f"{len(problems)} of {len(listing)} images cannot be used. Repair or remove them, "
            f"or {way_to_skip}.\n  " + "\n  ".join(problems)
        )
    facts = [result for result in results if isinstance(result, Facts)]
    usable = listing[[isinstance(result, Facts) for result in results]].reset_index(drop=True)
    return usable.assign(**pd.DataFrame(facts, columns=Facts._fields)), problems


def _inspect(path: str) -> Facts | str:
    try:
        width, height = read_image(path).size
    except PdmlError as error:
        return str(error)
    return Facts(file_digest(Path(path)), width, height)


def _check_box(path: str, facts: Facts | str, box: Box | None) -> Facts | str:
    if isinstance(facts, Facts) and box is not None:
        try:
            fit_box(box, (facts.width, facts.height))
        except PdmlError as error:
            return f"{path}: {error}"
    return facts
