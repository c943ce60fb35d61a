"""Reading a stored gallery into memory, and following its changes."""

import hashlib
import logging
import secrets
import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from pdml.core.errors import PdmlError
from pdml.gallery.approximate import Shortlists
from pdml.gallery.calibration import Calibration
from pdml.gallery.database import reading, revision
from pdml.gallery.folder import FORMAT_1_FILE, damaged, incoming_model, model_in
from pdml.gallery.gallery import Gallery
from pdml.gallery.items import Item, content_numbers
from pdml.gallery.sql import as_box, as_text
from pdml.gallery.store import Store
from pdml.gallery.vectors import patch_bytes, read_floats, read_patches
from pdml.model.model import Model, load
from pdml.network.embeddings import Embeddings, Patches

log = logging.getLogger(__name__)

_ROOM = 1.25  # for new vectors, as a multiple of those loaded; it takes no memory until it is used


def load_gallery(folder: str | Path, device: str = "auto", exact: bool = False) -> Gallery:
    """Load what `pdml index` wrote. With `exact`, its approximate index is not used."""
    gallery = read_gallery(Path(folder), device, exact)
    for warning in gallery.warnings:
        log.warning(warning)
    return gallery


def read_gallery(folder: Path, device: str, exact: bool = False) -> Gallery:
    """`load_gallery`, without its warnings."""
    return Follower(folder, device, exact).current()


class Follower:
    """Gives the gallery as it is now, and reads only what has changed since the last time.

    A snapshot never changes, so other threads may go on using it. New vectors are written behind
    the old ones, into memory that no earlier snapshot covers.
    """

    def __init__(
        self,
        folder: Path,
        device: str = "auto",
        exact: bool = False,
        allow_empty: bool = False,
        model: Model | None = None,
    ) -> None:
        self.folder, self.device, self.exact, self.allow_empty = folder, device, exact, allow_empty
        self._lock = threading.Lock()
        self._gallery: Gallery | None = None
        self._model = model
        self._revision: tuple = ()
        self._floats = np.empty((0, 0), np.float32)

    def current(self) -> Gallery:
        with self._lock:
            while self._gallery is None or revision(self.folder) != self._revision:
                before = self._state()
                try:
                    with reading(self.folder) as store:
                        is_format_1 = (self.folder / FORMAT_1_FILE).exists()
                        latest = before[0] if is_format_1 else store.revision()
                        self._gallery, self._revision = self._read(store), latest
                    break
                except PdmlError:
                    if self._state() == before:  # else a change of model came between the reads
                        raise
            if not len(self._gallery) and not self.allow_empty:
                raise PdmlError(
                    f"the gallery in {self.folder} holds no images: add some with `pdml index`"
                )
            return self._gallery

    def _state(self) -> tuple:
        return revision(self.folder), list(self.folder.glob(incoming_model(Path(), "*").name))

    def _read(self, store: Store) -> Gallery:
        model = self._model = stored_model(store, self.device, self._model)
        is_logged = "SELECT 1 FROM changes WHERE number = ? AND token = ?"
        old, self._gallery = self._gallery, None
        if (
            old is not None
            and old.model.identity == model.identity
            and store.value(is_logged, *self._revision[:2])
        ):
            table, start = self._updated(store, old)
        else:
            old, self._floats = None, np.empty((0, 0), np.float32)  # free them before reading more
            table, start = read_table(store), 0
            self._make_room(np.arange(0), len(table), model)
        _fill(store, table[start:], self._floats[start : len(table)], model)
        numbers = table["vector"].to_numpy()
        items = stored_embeddings(store, model, self._floats[: len(table)], numbers)
        if old is not None:
            _carry_spread_range(old.embeddings, items, start)
        shortlists = None
        if not self.exact and len(table) and store.approximate():
            earlier = None if old is None else old.shortlists
            shortlists = Shortlists.read(store, model.metric, items, numbers, earlier)
        try:
            calibration = Calibration.stored_in(store)
        except ValueError as error:
            raise damaged(self.folder, error) from error
        sources = list(store.sources())
        return Gallery(self.folder, items, table, model, calibration, sources, shortlists)

    def _updated(self, store: Store, old: Gallery) -> tuple[pd.DataFrame, int]:
        """The new table, and how many of its first rows have their vectors in memory."""
        logged, since = "SELECT item FROM changes WHERE number > ? AND item", self._revision[0]
        changed, table = read_table(store, f"id IN ({logged})", since), old.table.copy()
        rows = np.flatnonzero(table["id"].isin([number for (number,) in store.run(logged, since)]))
        keys = [
            pd.MultiIndex.from_frame(each[["id", "vector"]]) for each in (changed, table.iloc[rows])
        ]
        matches = keys[0].get_indexer(keys[1])  # −1 for a row that has gone, or has a new vector
        same = matches[matches >= 0]
        for name in ("path", "label", "sequence"):
            table.loc[rows[matches >= 0], name] = changed[name].to_numpy()[same]
        kept, added = np.delete(np.arange(len(table)), rows[matches < 0]), changed.drop(index=same)
        if len(kept) < len(table) or len(kept) + len(added) > len(self._floats):
            self._make_room(kept, len(kept) + len(added), old.model)
            table = table.iloc[kept]
        return pd.concat([table, added], ignore_index=True), len(kept)

    def _make_room(self, kept: np.ndarray, count: int, model: Model) -> None:
        """Move to new memory, for `count` vectors and more, that starts with the rows `kept`."""
        levels, size = model.shape
        floats = np.empty((int(_ROOM * count) + 256, (2 * levels - 1) * size + 1), np.float32)
        if len(kept):
            self._floats.take(kept, axis=0, out=floats[: len(kept)], mode="clip")
        self._floats = floats


def stored_model(store: Store, device: str, loaded: Model | None = None) -> Model:
    """The gallery's own model. One that is already `loaded` is used if it is still the same."""
    identity, checksum = store.fact("model"), store.fact("description")
    if (
        loaded
        and loaded.identity == identity
        and checksum in (None, loaded.description["checksum"])
    ):
        return loaded
    model = load(model_in(store.folder, identity), device)
    if model.identity != identity:
        raise damaged(store.folder, "its model was replaced")
    return model


def read_table(store: Store, condition: str = "1", *values: object) -> pd.DataFrame:
    """The gallery's images in the order in which they came, as `Gallery.table` holds them."""
    secret = (store.fact("secret") or store.fact("revision") or secrets.token_hex(16)).encode()
    cursor = store.raw(
        "SELECT id, coalesce(vector, 0), path, label, sequence, box, content, stamp FROM items"
        f" WHERE +label IS NOT NULL AND {condition} ORDER BY id",
        *values,
    )
    names = ("path", "label", "box", "sequence", "public_id", "content", "id", "vector")
    columns: dict[str, list] = {name: [] for name in names}
    labels: dict[bytes, str] = {}  # so that the images of a class share one string
    for number, vector, path, label, sequence, box, content, stamp in cursor:
        path, box = as_text(path), as_box(box)
        if store.move:
            path = store.move.located(
                Item(path, box, content=as_text(content), stamp=as_text(stamp))
            )
        public_id = hashlib.blake2s(b"%d %s" % (number, content), digest_size=16, key=secret)
        label = labels.setdefault(label, as_text(label))
        row = path, label, box, as_text(sequence), public_id.hexdigest(), content, number, vector
        for column, value in zip(columns.values(), row, strict=True):
            column.append(value)
    series = {name: pd.Series(columns[name], dtype=object) for name in names[:5]}
    series |= {name: pd.Series(columns[name], dtype=np.int64) for name in names[6:]}
    return pd.DataFrame(series).assign(content=content_numbers(columns["content"]))


def _fill(store: Store, table: pd.DataFrame, out: np.ndarray, model: Model) -> None:
    """Fill `out` with the vectors of the table's rows, each of which is checked."""
    for row, number in enumerate(table["vector"].tolist()):
        if (floats := read_floats(store, number, model.shape)) is None:
            raise PdmlError(
                f"the gallery in {store.folder} has a damaged vector, for {table['path'].iloc[row]}"
                f": run `pdml reindex --gallery {store.folder}`, which embeds such images again"
            )
        out[row] = floats


def stored_embeddings(
    store: Store, model: Model, floats: np.ndarray, numbers: np.ndarray
) -> Embeddings:
    """Embeddings over the floats of the vectors `numbers`, whose patches stay on disk."""
    folder, secret = store.folder.absolute(), store.fact("secret")
    size = patch_bytes(store, int(numbers[0])) if len(numbers) else 0

    def fetch(keys: torch.Tensor) -> torch.Tensor:
        with reading(folder) as now:
            if (now.fact("secret"), now.fact("model")) != (secret, model.identity):
                raise PdmlError(f"the gallery in {folder} was replaced while in use: load it again")
            return torch.from_numpy(read_patches(now, keys.tolist(), size))

    patches = Patches(torch.tensor(numbers), fetch) if size else None
    return replace(
        Embeddings.from_floats(floats, model.shape), patches=patches, maker=model.identity
    )


def _carry_spread_range(old: Embeddings, new: Embeddings, start: int) -> None:
    """Widen the range by the rows from `start` on, so that a search need not read all spreads."""
    if bounds := vars(old).get("spread_range"):
        spreads = torch.cat([torch.stack(bounds), new.spreads[start:]])
        vars(new)["spread_range"] = spreads.amin(0), spreads.amax(0)
