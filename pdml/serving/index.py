"""Making a gallery, and bringing it up to date."""

import logging
from pathlib import Path

import pandas as pd

from pdml.core.errors import PdmlError
from pdml.core.files import digest, file_digest
from pdml.images.loading import Pixels
from pdml.images.manifest import boxes
from pdml.models.embeddings import Embeddings
from pdml.models.inference import embed
from pdml.serving.gallery import Gallery, read_gallery, save_gallery
from pdml.serving.model import Model
from pdml.sources.custom import list_images
from pdml.splitting.verify import verify_images

log = logging.getLogger(__name__)


def index(source: Path, folder: Path, model: Model, skip_unreadable: bool = False) -> Gallery:
    """Embed a folder or CSV into the gallery in `folder`, reusing all that has not changed.

    The source's images replace those that it gave before. Other sources' images stay.
    """
    table = _list(source.resolve())
    old = read_gallery(folder, "cpu") if folder.exists() and any(folder.iterdir()) else None
    if old is not None and old.model.identity != model.identity:
        raise PdmlError(
            f"the gallery in {folder} was made by another model: leave out --model to use its own, "
            "or give another --out"
        )
    known = pd.Series([] if old is None else old.table["content"], dtype=object)
    fresh = table[~table["content"].isin(known)]
    parts: list[Embeddings] = [] if old is None else [old]
    if len(fresh):
        fresh, skipped = verify_images(fresh, skip_unreadable, "pass --skip-unreadable")
        for message in skipped:
            log.warning("skipped %s", message)
        fresh = fresh.drop_duplicates("content")
    if len(fresh):
        parts.append(
            embed(model.network, Pixels.of(fresh, model.network.preprocessing), model.runtime)
        )
    places = {content: place for place, content in enumerate([*known, *fresh["content"]])}
    table = table[table["content"].isin(list(places))]
    if table.empty:
        raise PdmlError(f"none of the images in {source} could be read")
    dropped = 0
    if old is not None:
        table = pd.concat([_from_other_sources(old.table, table), table], ignore_index=True)
        dropped = int((~old.table["path"].isin(table["path"])).sum())
    items = Embeddings.concatenate(parts)[table["content"].map(places).tolist()]
    table, calibration = table.reset_index(drop=True), old.calibration if old else None
    gallery = Gallery(**items.tensors(), table=table, model=model, calibration=calibration)
    save_gallery(gallery, folder)
    log.info("%s holds %d images: %d embedded, %d dropped", folder, len(table), len(fresh), dropped)
    gallery.warn_if_changed()
    return gallery


def _list(source: Path) -> pd.DataFrame:
    try:
        table = list_images(source)
    except PdmlError as error:
        raise PdmlError(f"{error}\nThe gallery is left as it was.") from None
    contents = list(map(_content, table["path"], boxes(table)))
    return table.assign(box=boxes(table), content=contents, source=str(source))


def _content(path: str, box: object) -> str:
    try:
        return digest(file_digest(Path(path)), box)
    except OSError:
        return ""  # never known, so `verify_images` will report it


def _from_other_sources(old: pd.DataFrame, new: pd.DataFrame) -> pd.DataFrame:
    """The old rows of other sources, but for files that this one lists or that have moved to it."""
    others = old[(old["source"] != new["source"].iloc[0]) & ~old["path"].isin(new["path"])]
    copies = others[others["content"].isin(new["content"])]
    return others.drop([row for row, path in copies["path"].items() if not Path(path).exists()])
