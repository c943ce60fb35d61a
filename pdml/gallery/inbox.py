"""What a gallery remembers of the photographs under review, so that a restart embeds none again."""

import json
from pathlib import Path

import numpy as np

from pdml.gallery.database import reading, writing
from pdml.gallery.embedding import require_model, store_embeddings, thumbnails_of
from pdml.gallery.items import Item, identified
from pdml.gallery.loading import stored_embeddings
from pdml.gallery.store import Store
from pdml.gallery.vectors import Vectors
from pdml.model.model import Model
from pdml.network.embeddings import Embeddings


class Inbox:
    """Nothing here changes the gallery's answers. Threads may share one."""

    def __init__(self, folder: Path, model: Model) -> None:
        self.folder, self.model = folder, model

    def identify(self, items: list[Item]) -> list[Item]:
        """The items with their `content`. A file whose size and times are known is not read."""
        with reading(self.folder) as store:
            known = {item: _entry(store, item)[0] or store.find(item) for item in items}
        return identified(items, known.get)

    def embeddings(self, items: list[Item]) -> tuple[list[int], Embeddings | None]:
        """The row numbers of the items whose embeddings are stored, and those embeddings."""
        with reading(self.folder) as store:
            vectors = Vectors(store, self.model.identity)
            stored = [vectors.read(item.content, self.model.shape) for item in items]
            if not (rows := [row for row, floats in enumerate(stored) if floats is not None]):
                return [], None
            floats = np.stack([each for each in stored if each is not None])
            numbers = np.array([vectors.find(items[row].content) for row in rows])
            return rows, stored_embeddings(store, self.model, floats, numbers)

    def keep(self, items: list[Item], embeddings: Embeddings) -> None:
        thumbnails = thumbnails_of(items)
        with writing(self.folder) as store:
            require_model(store, self.model.identity)
            store_embeddings(store.vectors, items, embeddings, thumbnails)
            for item in items:
                old, skipped = _entry(store, item)
                _enter(store, item, bool(old and old.content == item.content and skipped))

    def skip(self, items: list[Item], skipped: bool = True) -> None:
        with writing(self.folder) as store:
            for item in items:
                _enter(store, item, skipped)
                store.run("UPDATE inbox SET skipped = ? WHERE content = ?", skipped, item.content)

    def skipped(self) -> set[str]:
        """The contents of the photographs that the user has skipped."""
        with reading(self.folder) as store:
            return {content for (content,) in store.run("SELECT content FROM inbox WHERE skipped")}


def _entry(store: Store, item: Item) -> tuple[Item | None, bool]:
    """The file as the inbox remembers it, and whether it was skipped."""
    sql = "SELECT content, stamp, skipped FROM inbox WHERE path = ? AND box = ?"
    for content, stamp, skipped in store.run(sql, item.path, json.dumps(item.box)):
        return item._replace(content=content, stamp=stamp), skipped
    return None, False


def _enter(store: Store, item: Item, skipped: bool) -> None:
    key, vector = (item.path, json.dumps(item.box)), store.vectors.find(item.content)
    store.run("DELETE FROM inbox WHERE path = ? AND box = ?", *key)
    sql = "INSERT INTO inbox VALUES (?, ?, ?, ?, ?, ?)"
    store.run(sql, *key, item.content, item.stamp, vector, skipped)
