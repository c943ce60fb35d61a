"""A gallery's images, what its sources say of them, and what the user decided.

Sources write listings, and the user writes decisions. `Store.settle` is the one place that derives
from those whether an image is in the gallery, and under which label.
"""

import json
import os
import time
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from pdml.gallery.folder import APPROXIMATE_FILE
from pdml.gallery.items import Item
from pdml.gallery.paths import Disk, Move
from pdml.gallery.sql import Database, as_box
from pdml.gallery.vectors import Vectors, drop_unused, read_thumbnail

LABEL, REJECT, REMOVE, RENAME = "label", "reject", "remove", "rename"
"""The kinds of decision."""
_LOGGED = 50_000  # changes; a server that has missed more loads the gallery anew


class Source(NamedTuple):
    """A folder, CSV or file that was indexed."""

    path: str
    root: str | None = None
    """The folder from which its labels start, or None if a CSV gives them."""
    has_labels: bool | None = None
    """The user's --labels or --no-labels."""
    exclude: tuple[str, ...] = ()


class Store(Database):
    @cached_property
    def vectors(self) -> Vectors:
        """Those of the gallery's model."""
        return Vectors(self, self.fact("model"))

    def revision(self) -> tuple:
        """The number and token of the latest change."""
        return self.run("SELECT number, token FROM changes ORDER BY number DESC LIMIT 1")[0]

    def commit(self) -> None:
        drop_unused(self)
        self.run("DELETE FROM changes WHERE number < ?", self.revision()[0] - _LOGGED)
        self.run("COMMIT")

    def approximate(self) -> dict[str, Any] | None:
        """What is known of the approximate index, if the gallery has one for its model."""
        facts = self.fact("approximate")
        is_there = facts and not facts.get("stale") and (self.folder / APPROXIMATE_FILE).exists()
        return facts if is_there else None

    # Looking images up. The label of one that has left the gallery is None.

    def __len__(self) -> int:
        return self.value("SELECT count(label) FROM items")

    def items(self, condition: str, *values: Any) -> list[Item]:
        rows = self.run(f"SELECT * FROM items WHERE {condition}", *values)
        return [Item(path, as_box(box), *others) for path, box, *others in rows]

    def find(self, item: Item) -> Item | None:
        key = item.path, json.dumps(item.box), item.repeat
        return next(iter(self.items("path = ? AND box = ? AND repeat = ?", *key)), None)

    def under(self, path: str) -> list[Item]:
        """The items of a file, or of all files under a folder."""
        start = path.rstrip("/")
        return self.items("path = ? OR path > ? AND path < ?", path, f"{start}/", f"{start}0")

    def listed_by(self, source: str) -> list[Item]:
        return self.items("id IN (SELECT item FROM listings WHERE source = ?)", source)

    def reviewed(self, condition: str = "1", *values: Any) -> list[Item]:
        """The items that were labelled in a review, and that no source lists."""
        sql = """id IN (SELECT item FROM decisions)
            AND (SELECT kind FROM decisions WHERE item = items.id ORDER BY id DESC) = ?
            AND NOT EXISTS (SELECT 1 FROM listings WHERE item = items.id)"""
        return self.items(f"{sql} AND {condition}", LABEL, *values)

    def labels_by_source(self, item: Item) -> dict[str, str]:
        return dict(self.run("SELECT source, label FROM listings WHERE item = ?", item.id))

    def thumbnails(self, contents: Iterable[int]) -> dict[int, bytes]:
        """By `gallery.table["content"]`. Images indexed before format 3 have none."""
        found = {int(c): read_thumbnail(self, self.vectors.find(f"{c:016x}")) for c in contents}
        return {content: thumbnail for content, thumbnail in found.items() if thumbnail}

    # Changing them. `save`, `decide` and `undo` must be followed by `settle`.

    def save(self, item: Item) -> Item:
        """Record a file's content, stamp and vector, and return its row."""
        new = item.content, item.stamp, self.vectors.find(item.content)
        if (old := self.find(item)) is None:
            sql = "INSERT INTO items VALUES (?, ?, ?, NULL, x'', ?, ?, NULL, ?)"
            self.run(sql, item.path, json.dumps(item.box), item.repeat, *new)
        elif (old.content, old.vector) != (item.content, new[2]):
            sql = "UPDATE items SET content = ?, stamp = ?, vector = ? WHERE id = ?"
            self.run(sql, *new, old.id)
        else:
            if item.stamp and old.stamp != item.stamp:  # which readers need not hear of
                self.run("UPDATE items SET stamp = ? WHERE id = ?", item.stamp, old.id)
            return old
        return self.find(item) or item

    def put(self, item: Item, source: str, since: int = 0, overrule: bool = False) -> None:
        """Record that a source lists the item, and settle it.

        Args:
            since: the decision after which renames apply to the item's label.
            overrule: let this listing win over other sources', even if it has not changed.
        """
        row, new = self.save(item), (source, item.label, item.sequence)
        sql = "SELECT source, label, sequence, since FROM listings WHERE item = ? ORDER BY number"
        listings = self.run(sql, row.id)
        same = next((each for each in listings if each[:3] == new), None)
        if same is None or (overrule and same != listings[-1]):
            sql = "REPLACE INTO listings VALUES (NULL, ?, ?, ?, ?, ?)"
            self.run(sql, row.id, *(same or (*new, since)))
        elif row.label is not None and row.vector:
            return
        self.settle(row.id)

    def unlist(self, item: Item, source: str) -> None:
        self.run("DELETE FROM listings WHERE item = ? AND source = ?", item.id, source)
        self.settle(item.id)

    def decide(self, batch: int, kind: str, item: int | None, **columns: Any) -> None:
        values = {"batch": batch, "time": time.time(), "kind": kind, "item": item} | columns
        names, marks = ", ".join(values), ", ".join("?" * len(values))
        self.run(f"INSERT INTO decisions ({names}) VALUES ({marks})", *values.values())
        vars(self).pop("_renames", None)

    def undo(self, decision: int) -> None:
        self.run("DELETE FROM decisions WHERE id = ?", decision)
        vars(self).pop("_renames", None)

    def last_decision(self) -> int:
        """The highest id that a decision has ever had."""
        return self.value("SELECT seq FROM sqlite_sequence WHERE name = 'decisions'") or 0

    def settle(self, number: int | None) -> None:
        """Derive an image's label and sequence, or take it out of the gallery.

        The user's latest decision holds. Without one, the latest listing that has a label does.
        """
        sql = "SELECT label, sequence, since FROM listings WHERE item = ? ORDER BY number"
        claims = self.run(sql, number)
        sql = "SELECT label, sequence, id, kind FROM decisions WHERE item = ? ORDER BY id"
        if decisions := self.run(sql, number):
            claims.append(decisions[-1][:3])
        if not claims:
            self.run("DELETE FROM items WHERE id = ?", number)
            return
        kind = decisions[-1][3] if decisions else LABEL
        if kind == REMOVE:  # a rejection keeps its vector, so that it can be undone at once
            self.run("UPDATE items SET vector = NULL WHERE id = ? AND vector IS NOT NULL", number)
        label, _, since = next((each for each in reversed(claims) if each[0]), ("", "", 0))
        sequence = next((each[1] for each in reversed(claims) if each[1]), "")
        [(*old, vector)] = self.run(
            "SELECT label, sequence, vector FROM items WHERE id = ?", number
        )
        new = [self.renamed(label, since) if vector and kind == LABEL else None, sequence]
        if new != old:
            self.run("UPDATE items SET label = ?, sequence = ? WHERE id = ?", *new, number)

    def drop(self, item: Item) -> None:
        """The file is gone. Its decisions stay, in case it turns up again."""
        self.run("DELETE FROM listings WHERE item = ?", item.id)
        self.run("UPDATE items SET vector = NULL WHERE id = ? AND vector IS NOT NULL", item.id)
        self.settle(item.id)

    def set_aside(self, item: Item) -> None:
        """Another photograph has taken the file's name. A removal stays with the name.

        The other decisions wait for their own photograph, in a row whose `repeat` is NULL.
        """
        sql = "INSERT INTO items VALUES (?, ?, NULL, NULL, x'', ?, ?, NULL, NULL)"
        row = self.raw(sql, item.path, json.dumps(item.box), item.content, item.stamp).lastrowid
        self.run("UPDATE decisions SET item = ? WHERE item = ? AND kind != ?", row, item.id, REMOVE)
        self.settle(row)

    def renamed(self, label: str, since: int) -> str:
        """Today's name for a label that was given at the time of the decision `since`."""
        for number, old, new in self._renames:
            label = new if number > since and label == old else label
        return label

    @cached_property
    def _renames(self) -> list[tuple[int, str, str]]:
        return self.run("SELECT id, subject, label FROM decisions WHERE item IS NULL ORDER BY id")

    # Sources

    def sources(self) -> dict[str, Source]:
        sources = {}
        for old, root, has_labels, exclude in self.run("SELECT * FROM sources ORDER BY path"):
            if (path := self._located_source(old)) != old:
                root = root and os.path.normpath(Path(path, os.path.relpath(root, old)))
            choice = None if has_labels is None else bool(has_labels)
            sources[path] = Source(path, root, choice, tuple(json.loads(exclude or "[]")))
        return sources

    def set_source(self, source: Source) -> None:
        row = *source[:3], json.dumps(source.exclude)
        if self.run("SELECT * FROM sources WHERE path = ?", source.path) != [row]:
            self.run("REPLACE INTO sources VALUES (?, ?, ?, ?)", *row)

    def disk(self) -> Disk:
        return Disk(self.fact("mounts") or [])

    def remember_mounts(self, items: Iterable[Item]) -> None:
        """Note the drives on which these files lie, to tell later that they are only offline."""
        self.set_fact("mounts", self.disk().mounts_after(item.path for item in items))

    # A gallery that has moved

    @cached_property
    def move(self) -> Move:
        return Move(Path(self.fact("home")), self.folder.resolve())

    def _located_source(self, path: str) -> str:
        """A source has moved with the gallery if its images have, or if it is no longer there."""
        if not self.move or not Path(moved := self.move.target(path)).exists():
            return path
        is_along = (self.move.located(item) != item.path for item in self.listed_by(path))
        return moved if not Path(path).exists() or any(is_along) else path

    def follow_move(self) -> None:
        """Store the new paths of the images and sources that have moved with the gallery."""
        if not self.move:
            return
        sources = self.sources()
        for (old,) in self.run("SELECT path FROM sources"):
            new = self._located_source(old)
            self.run("UPDATE OR REPLACE listings SET source = ? WHERE source = ?", new, old)
        self.run("DELETE FROM sources")
        for source in sources.values():
            self.set_source(source)
        for item in self.items("1"):
            if (path := self.move.located(item)) != item.path:
                self.run("UPDATE OR IGNORE items SET path = ? WHERE id = ?", path, item.id)
        for name in ("mounts", "removed folders"):
            paths = self.fact(name) or []
            self.set_fact(name, sorted({*paths, *map(self.move.target, paths)}))
        self.set_fact("home", str(self.move.new))
        del self.move


class Labels:
    """The labels in a store, which are looked up one by one and never all read."""

    def __init__(self, store: Store) -> None:
        self.store = store

    def __contains__(self, label: object) -> bool:
        return bool(self.store.value("SELECT 1 FROM items WHERE label = ?", label))

    def __bool__(self) -> bool:
        return bool(self.store.value("SELECT 1 FROM items WHERE label > ?", ""))
