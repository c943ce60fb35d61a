"""Reading a stored gallery into memory."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from pdml.core.errors import PdmlError
from pdml.gallery.approximate import Shortlists
from pdml.gallery.calibration import Calibration
from pdml.gallery.database import damaged, reading
from pdml.gallery.gallery import Gallery
from pdml.gallery.store import Store
from pdml.model.model import Model, load
from pdml.network.embeddings import Embeddings


def load_gallery(folder: str | Path, device: str = "auto", exact: bool = False) -> Gallery:
    """Load what `pdml index` wrote. With `exact`, its approximate index is not used."""
    gallery = read_gallery(Path(folder), device, exact)
    if gallery.calibration:
        gallery.calibration.warn_if_outgrown(Counter(gallery.table["label"]))
    return gallery


def read_gallery(folder: Path, device: str, exact: bool = False) -> Gallery:
    with reading(folder) as store:
        model = load(folder / "model", device)
        store.run("BEGIN")  # so that no writer comes between the reads
        if store.fact("model") != model.identity:
            raise damaged(folder, "its model was replaced")
        if not len(store):
            raise PdmlError(f"the gallery in {folder} holds no images: add some with `pdml index`")
        try:
            items, table = _read_items(store, model)
            calibration = Calibration.stored_in(store)
        except ValueError as error:
            raise damaged(folder, error) from error
        sources, is_approximate = list(store.sources()), store.fact("approximate") and not exact
    shortlists = None
    if is_approximate:
        shortlists = Shortlists.read(folder, model.metric, items, table["vector"].to_numpy())
    return Gallery(folder, items, table, model, calibration, sources, shortlists)


def _read_items(store: Store, model: Model) -> tuple[Embeddings, pd.DataFrame]:
    """A batch at a time, so that the vectors are in memory only once."""
    count, start, (levels, size) = len(store), 0, model.shape
    floats = np.empty((count, (2 * levels - 1) * size + 1), np.float32)
    table = {name: np.empty(count, object) for name in ("path", "label", "box")}
    table |= {name: np.empty(count, np.int64) for name in ("id", "vector")}
    for columns, batch in store.batches():
        rows, start = slice(start, start + len(batch)), start + len(batch)
        floats[rows] = batch
        for name, values in columns.items():
            table[name][rows] = np.fromiter(values, table[name].dtype)
    if start < count:
        raise ValueError("vectors are missing")
    series = {name: pd.Series(values, dtype=values.dtype) for name, values in table.items()}
    items = replace(Embeddings.from_floats(floats, model.shape), maker=model.identity)
    return items, pd.DataFrame(series)
