"""Small copies of large photographs, so that training does not decode them in full every epoch."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd

from pdml.core.files import atomic, digest, package_digest
from pdml.core.runtime import Runtime
from pdml.images.manifest import BOX_COLUMNS, boxes
from pdml.images.reading import READERS, Box, read_image


def with_small_copies(
    manifest: pd.DataFrame, side: int, cache: Path, runtime: Runtime
) -> pd.DataFrame:
    """The manifest, with images whose short side is over twice `side` replaced by copies.

    A copy is cropped to its box, reduced to a short side of `side` to 2 `side`, and named by a
    hash. That hash replaces its `sha256`, so that the cache tells the copy from the original.
    """
    manifest = manifest.reset_index(drop=True)
    large = manifest[manifest[["width", "height"]].min(axis=1) > 2 * side]
    if large.empty:
        return manifest
    code = package_digest("images")

    def copy(path: str, sha256: str, box: Box | None) -> str:
        target = cache / f"{digest(sha256, box, side, code)}.jpg"
        if not target.exists():
            image = read_image(path, box)
            with atomic(target) as partial:
                factor = max(1, math.floor(min(image.size) / side))
                image.reduce(factor).save(partial, quality=98, subsampling=0, exif=b"")
        return str(target)

    with ThreadPoolExecutor(READERS) as pool:
        own = large.iloc[runtime.own_rows(len(large))]
        copies = pool.map(copy, own["path"], own["sha256"], boxes(own))
        paths = list(runtime.progress(copies, "resizing large images", len(own)))
    manifest.loc[large.index, "path"] = runtime.collect(paths)
    manifest.loc[large.index, "sha256"] = [
        Path(path).stem for path in manifest["path"][large.index]
    ]
    manifest.loc[large.index, manifest.columns.intersection(BOX_COLUMNS)] = pd.NA
    return manifest
