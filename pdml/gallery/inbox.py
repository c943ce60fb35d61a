"""What a gallery remembers of the photographs under review, so that a restart embeds none again."""

import json
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pdml.core.errors import PdmlError
from pdml.gallery.database import reading, writing
from pdml.gallery.embedding import embed_into
from pdml.gallery.items import Item, identified
from pdml.gallery.listing import Listing, list_moved_boxes
from pdml.gallery.loading import stored_embeddings
from pdml.gallery.rescan import Rescan
from pdml.gallery.store import Store
from pdml.gallery.vectors import Vectors, read_floats
from pdml.model.model import Model
from pdml.network.embeddings import Embeddings


class Inbox:
    """Only `recover` changes the gallery's answers. Threads may share one."""

    def __init__(self, folder: Path, model: Model) -> None:
        self.folder, self.model = folder, model

    def identify(self, items: list[Item]) -> list[Item]:
        """The items with their `content`. A file whose size and times are known is not read."""
        with reading(self.folder) as store:
            known = {item: _entry(store, item) or store.find(item) for item in items}
        return identified(items, known.get)

    def embed(self, items: Sequence[Item]) -> dict[Item, PdmlError]:
        """Embed and keep the items that the gallery has no vector for. Return those that failed."""
        with reading(self.folder) as store:
            vectors = Vectors(store, self.model.identity)
            missing = [i for i in items if vectors.read(i.content, self.model.shape) is None]
        if not missing:
            return {}
        distinct = {item.key[:2]: item for item in missing}.values()
        errors = dict(embed_into(self.folder, list(distinct), self.model))
        with writing(self.folder) as store:
            vectors = Vectors(store, self.model.identity)
            for item in missing:
                if vectors.find(item.content):
                    _enter(store, item)
                elif item not in errors:
                    errors[item] = PdmlError(f"{item.path} has changed since it was first read")
        return errors

    def embeddings(self, items: Sequence[Item]) -> Embeddings:
        """Of one or more items. Those with a new box, or after a change of model, are embedded."""
        for error in self.embed(items).values():
            raise error
        with reading(self.folder) as store:
            numbers = np.array([Vectors(store, self.model.identity).find(i.content) for i in items])
            floats = [read_floats(store, number, self.model.shape) for number in numbers.tolist()]
            if len(found := [each for each in floats if each is not None]) < len(items):
                raise PdmlError("the gallery has just moved to another model: try again")
            return stored_embeddings(store, self.model, np.stack(found), numbers)

    def recover(self, items: list[Item]) -> int:
        """Point the gallery at the items that were labelled in another place, and count them."""
        elsewhere = "content = ? AND (path != ? OR vector IS NULL)"
        with reading(self.folder) as store:
            moved = [item for item in items if store.reviewed(elsewhere, item.content, item.path)]
            moved += list_moved_boxes(store, items)
        if moved and not self.embed(moved):
            with writing(self.folder) as store:
                if store.fact("model") == self.model.identity:
                    rescan = Rescan(store, store.disk(), moved, newest=0, drop_missing=False)
                    rescan.apply([Listing(None, None, moved)])
        return len(moved)

    def skip(self, items: list[Item], skipped: bool = True) -> None:
        with writing(self.folder) as store:
            for item in items:
                _enter(store, item)
                store.run("UPDATE inbox SET skipped = ? WHERE content = ?", skipped, item.content)

    def skipped(self) -> set[str]:
        """The contents of the photographs that the user has skipped."""
        with reading(self.folder) as store:
            return {content for (content,) in store.run("SELECT content FROM inbox WHERE skipped")}


def _entry(store: Store, item: Item) -> Item | None:
    """The file as the inbox remembers it."""
    sql = "SELECT content, stamp FROM inbox WHERE path = ? AND box = ?"
    for content, stamp in store.run(sql, item.path, json.dumps(item.box)):
        return item._replace(content=content, stamp=stamp)
    return None


def _enter(store: Store, item: Item) -> None:
    """Remember a file. A photograph that was skipped stays so."""
    key, vector = (item.path, json.dumps(item.box)), store.vectors.find(item.content)
    skipped = store.value("SELECT max(skipped) FROM inbox WHERE content = ?", item.content)
    store.run("DELETE FROM inbox WHERE path = ? AND box = ?", *key)
    sql = "INSERT INTO inbox VALUES (?, ?, ?, ?, ?, ?)"
    store.run(sql, *key, item.content, item.stamp, vector, skipped)
