"""A gallery's tables, and all the SQL that reads and changes them."""

import json
import os
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pdml.sources.hashes import size_in

_TABLES = """
CREATE TABLE facts (name PRIMARY KEY, json NOT NULL);

CREATE TABLE vectors (id INTEGER PRIMARY KEY AUTOINCREMENT, content UNIQUE, floats NOT NULL);

CREATE TABLE items (
    path, box, repeat, label, content NOT NULL REFERENCES vectors (content), stamp,
    id INTEGER PRIMARY KEY AUTOINCREMENT, UNIQUE (path, box, repeat));

CREATE INDEX items_by_content ON items (content);

CREATE INDEX items_by_label ON items (label);

CREATE TABLE sources (path PRIMARY KEY, root, has_labels);

CREATE TABLE listings (
    item INTEGER REFERENCES items ON DELETE CASCADE, source, label, PRIMARY KEY (item, source)
) WITHOUT ROWID;

CREATE INDEX listings_by_source ON listings (source);

CREATE TABLE maybe_unused (content PRIMARY KEY, keep_until);

CREATE TRIGGER on_delete AFTER DELETE ON items
BEGIN INSERT INTO maybe_unused VALUES (old.content, 0) ON CONFLICT DO NOTHING; END;

CREATE TRIGGER on_change AFTER UPDATE OF content ON items WHEN old.content != new.content
BEGIN INSERT INTO maybe_unused VALUES (old.content, 0) ON CONFLICT DO NOTHING; END
"""
_KEEP_UNFINISHED = 7 * 24 * 3600  # seconds for which an interrupted run's vectors wait for it
_BATCH = 2048


class Item(NamedTuple):
    """An image in the gallery. Its first three fields tell it from the others."""

    path: str
    box: str
    """As JSON."""
    repeat: int
    """How often its table had listed this path and box before."""
    label: str
    content: str
    """A hash of the file's bytes and the box, under which its vector is filed."""
    stamp: str = ""
    """The file's size and times when it was hashed, or "" if they cannot be trusted."""
    id: int | None = None

    @classmethod
    def listed(cls, paths: Iterable[str], boxes: Iterable[Any], *fields: Iterable[str]) -> "Items":
        seen: Counter[tuple[str, str]] = Counter()
        items = []
        for path, box, *others in zip(paths, map(json.dumps, boxes), *fields, strict=True):
            items.append(cls(path, box, seen[path, box], *others))
            seen[path, box] += 1
        return items


Items = list[Item]


class Source(NamedTuple):
    """A folder, table or file that was indexed."""

    path: str
    root: str | None = None
    """The folder from which its labels start, if they are its folders' names."""
    has_labels: bool | None = None
    """What the user said of it, if anything."""


class Store:
    """Text is stored as bytes, since a file's name need not be valid UTF-8."""

    def __init__(self, connection: sqlite3.Connection, folder: Path) -> None:
        self.connection, self.folder = connection, folder

    def run(self, sql: str, *values: Any) -> list[Any]:
        cursor = self.connection.execute(sql, list(map(_encoded, values)))
        return [tuple(map(_decoded, row)) for row in cursor]

    def make_tables(self) -> None:
        for statement in _TABLES.split(";\n\n"):
            self.run(statement)
        self.set_fact("home", str(self.folder.resolve()))

    def fact(self, name: str) -> Any:
        rows = self.run("SELECT json FROM facts WHERE name = ?", name)
        return json.loads(rows[0][0]) if rows else None

    def set_fact(self, name: str, value: Any) -> None:
        if self.fact(name) != value:
            self.run("REPLACE INTO facts VALUES (?, ?)", name, json.dumps(value))

    # Items

    def __len__(self) -> int:
        return self.run("SELECT count(*) FROM items")[0][0]

    def find(self, item: Item) -> Item | None:
        found = self._items("path = ? AND box = ? AND repeat = ?", *item[:3])
        return found[0] if found else None

    def under(self, path: str) -> Items:
        """The items of a file, or of all files under a folder."""
        start = path.rstrip("/")
        return self._items("path = ? OR path > ? AND path < ?", path, f"{start}/", f"{start}0")

    def listed_by(self, source: str) -> Items:
        return self._items("id IN (SELECT item FROM listings WHERE source = ?)", source)

    def with_content(self, content: str) -> Items:
        return self._items("content = ?", content)

    def _items(self, condition: str, *values: Any) -> Items:
        return [Item(*row) for row in self.run(f"SELECT * FROM items WHERE {condition}", *values)]

    def put(self, item: Item, source: str) -> None:
        """Add the item, or bring it up to date. Without a label, it keeps another source's."""
        if (old := self.find(item)) is None:
            [(number,)] = self.run("INSERT INTO items VALUES (?,?,?,?,?,?,?) RETURNING id", *item)
            self.run("INSERT INTO listings VALUES (?, ?, ?)", number, source, item.label)
            return
        labels = self.labels_by_source(old)
        if labels.get(source) != item.label:
            self.run("REPLACE INTO listings VALUES (?, ?, ?)", old.id, source, item.label)
        labels.pop(source, None)
        self._update(old, item._replace(label=item.label or _label_left(old, labels)))

    def unlist(self, item: Item, source: str) -> bool:
        """Note that the source no longer lists it, and delete it if no other does."""
        self.run("DELETE FROM listings WHERE item = ? AND source = ?", item.id, source)
        if labels := self.labels_by_source(item):
            self._update(item, item._replace(label=_label_left(item, labels)))
        return not labels and self.delete(item)

    def labels_by_source(self, item: Item) -> dict[str, str]:
        return dict(self.run("SELECT source, label FROM listings WHERE item = ?", item.id))

    def _update(self, old: Item, new: Item) -> None:
        if old[3:6] != new[3:6]:
            sql = "UPDATE items SET label = ?, content = ?, stamp = ? WHERE id = ?"
            self.run(sql, *new[3:6], old.id)

    def delete(self, item: Item) -> bool:
        return bool(self.run("DELETE FROM items WHERE id = ? RETURNING id", item.id))

    def label_counts(self) -> dict[str, int]:
        return dict(self.run("SELECT label, count(*) FROM items GROUP BY label"))

    # Sources

    def sources(self) -> dict[str, Source]:
        sources = {}
        for old, root, said in self.run("SELECT * FROM sources"):
            if (path := self._located_source(old)) != old:
                root = root and os.path.normpath(Path(path, os.path.relpath(root, old)))
            sources[path] = Source(path, root, said if said is None else bool(said))
        return sources

    def set_source(self, source: Source) -> None:
        if not self.run("SELECT 1 FROM sources WHERE (path, root, has_labels) IS (?,?,?)", *source):
            self.run("REPLACE INTO sources VALUES (?, ?, ?)", *source)

    def forget_source(self, path: str) -> None:
        self.run("DELETE FROM sources WHERE path = ?", path)

    # Vectors

    def has_vector(self, content: str) -> bool:
        return bool(self.run("SELECT 1 FROM vectors WHERE content = ?", content))

    def vectors_ever(self) -> int:
        """How many have been added, with those that were deleted since."""
        [(count,)] = self.run("SELECT total(seq) FROM sqlite_sequence WHERE name = 'vectors'")
        return int(count)

    def add_vectors(self, contents: Sequence[str], floats: np.ndarray) -> None:
        until = time.time() + _KEEP_UNFINISHED
        for content, row in zip(contents, np.ascontiguousarray(floats, "<f4"), strict=True):
            if not self.has_vector(content):
                self.run("INSERT INTO vectors VALUES (NULL, ?, ?)", content, row.data)
                self.run("REPLACE INTO maybe_unused VALUES (?, ?)", content, until)

    def drop_unused_vectors(self) -> None:
        used = "SELECT 1 FROM items WHERE items.content = maybe_unused.content"
        self.run(f"DELETE FROM maybe_unused WHERE EXISTS ({used})")
        sql = "DELETE FROM maybe_unused WHERE keep_until < ? RETURNING content"
        for (content,) in self.run(sql, time.time()):
            self.run("DELETE FROM vectors WHERE content = ?", content)

    def batches(self) -> Iterator[tuple[dict[str, list[Any]], np.ndarray]]:
        """All items in the order in which they came: some columns, and their floats (n, F)."""
        cursor = self.connection.execute(
            "SELECT items.id, vectors.id, path, stamp, label, box, floats"
            " FROM items CROSS JOIN vectors USING (content) ORDER BY items.id"
        )
        while rows := cursor.fetchmany(_BATCH):
            ids, vectors, paths, stamps, labels, boxes, floats = zip(*rows, strict=True)
            columns = {
                "id": list(ids),
                "vector": list(vectors),
                "path": list(map(self.located, map(_decoded, paths), map(_decoded, stamps))),
                "label": list(map(_decoded, labels)),
                "box": [None if box == b"null" else tuple(json.loads(box)) for box in boxes],
            }
            yield columns, np.frombuffer(b"".join(floats), "<f4").reshape(len(rows), -1)

    # Moving

    def located(self, path: str, stamp: str = "") -> str:
        """Where a file lies now: beside the gallery as it was, if they have moved together."""
        if self._move is None:
            return path
        old, new = self._move
        moved = Path(os.path.normpath(new / os.path.relpath(path, old)))
        is_there = moved.exists() and (not stamp or moved.stat().st_size == size_in(stamp))
        return str(moved) if is_there else path

    def _located_source(self, path: str) -> str:
        """Another project's table of the same name is told by its images, which have not moved."""
        moved = self.located(path)
        if moved == path or not Path(path).exists():
            return moved
        items = self.listed_by(path)
        return moved if any(self.located(i.path, i.stamp) != i.path for i in items) else path

    def follow_move(self) -> None:
        """Store each path as `located` gives it."""
        if self._move is None:
            return
        sources = self.sources()
        for (old,) in self.run("DELETE FROM sources RETURNING path"):
            sql = "UPDATE OR REPLACE listings SET source = ? WHERE source = ?"
            self.run(sql, self._located_source(old), old)
        for source in sources.values():
            self.set_source(source)
        for number, old, stamp in self.run("SELECT id, path, stamp FROM items"):
            sql = "UPDATE OR IGNORE items SET path = ? WHERE id = ?"
            self.run(sql, self.located(old, stamp), number)
        self.set_fact("home", str(self._move[1]))
        self._move = None

    @cached_property
    def _move(self) -> tuple[Path, Path] | None:
        old, new = Path(self.fact("home")), self.folder.resolve()
        return None if old == new else (old, new)


class Labels:
    """The labels in a store, which are looked up and never all read."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def __contains__(self, label: object) -> bool:
        return bool(self.store.run("SELECT 1 FROM items WHERE label = ? LIMIT 1", label))

    def __bool__(self) -> bool:
        return bool(self.store.run("SELECT 1 FROM items WHERE label > ? LIMIT 1", ""))


def _label_left(item: Item, labels: dict[str, str]) -> str:
    """Its own, if one of these sources gives it that, or else any that they give."""
    return (
        item.label if item.label and item.label in labels.values() else max(["", *labels.values()])
    )


def _encoded(value: Any) -> Any:
    return value.encode("utf-8", "surrogateescape") if isinstance(value, str) else value


def _decoded(value: Any) -> Any:
    return value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else value
