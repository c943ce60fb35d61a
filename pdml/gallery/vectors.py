"""The stored embeddings: one for each content and model, kept while an image uses it."""

import time
import zlib
from collections.abc import Sequence

import numpy as np

from pdml.gallery.sql import Database

_KEEP_UNUSED = 7 * 24 * 3600  # seconds for which an interrupted run's vectors wait for the next run


class Vectors:
    """The vectors of one model. During `reindex --model`, a gallery holds those of two."""

    def __init__(self, database: Database, model: str) -> None:
        self.database = database
        # The gallery's first model files its vectors under the bare content, as format 2 did.
        first = database.fact("first model") or database.fact("model") or model
        self.prefix = "" if model == first else f"{model} "

    def find(self, content: str) -> int | None:
        """The number of the content's vector, if there is one."""
        sql = "SELECT id FROM vectors WHERE content = ?"
        return self.database.value(sql, self.prefix + content) if content else None

    def read(self, content: str, shape: tuple[int, int]) -> np.ndarray | None:
        return read_floats(self.database, self.find(content), shape)

    def put(
        self,
        content: str,
        floats: np.ndarray,
        thumbnail: bytes | None = None,
        patches: bytes | None = None,
    ) -> None:
        """Store a vector. One that replaces another gets a new number, so that servers notice."""
        run, old, data = self.database.raw, self.find(content), floats.astype("<f4").tobytes()
        sql = "REPLACE INTO vectors VALUES (NULL, ?, ?, ?)"
        number = run(sql, self.prefix + content, data, zlib.crc32(data)).lastrowid
        run("INSERT INTO details VALUES (?, ?, ?)", number, thumbnail, patches)
        run("INSERT INTO maybe_unused VALUES (?, ?)", number, time.time() + _KEEP_UNUSED)
        for table in ("items", "inbox") if old else ():
            run(f"UPDATE {table} SET vector = ? WHERE vector = ?", number, old)

    def add(self, contents: Sequence[str], floats: np.ndarray) -> None:
        """Store vectors (n, F) that have no thumbnails or patches."""
        for content, values in zip(contents, floats, strict=True):
            self.put(content, values)


def read_floats(
    database: Database, number: int | None, shape: tuple[int, int]
) -> np.ndarray | None:
    """A vector's floats for L levels of size M, or None if they are missing or damaged."""
    sql, (levels, size) = "SELECT floats, checksum FROM vectors WHERE id = ?", shape
    floats, checksum = database.connection.execute(sql, (number,)).fetchone() or (None, None)
    if not isinstance(floats, bytes) or len(floats) != 4 * ((2 * levels - 1) * size + 1):
        return None
    values = np.frombuffer(floats, "<f4")
    if checksum is not None:
        return values if zlib.crc32(floats) == checksum else None
    # Formats 1 and 2 stored no checksum. Their floats must be finite, and each level of length 1.
    nodes = values[: levels * size]
    return values if np.abs(values).max() < 1e9 and abs(nodes @ nodes - levels) < 0.01 else None


def read_thumbnail(database: Database, number: int | None) -> bytes | None:
    """A vector that was stored before format 3 has none."""
    row = database.raw("SELECT thumbnail FROM details WHERE vector = ?", number).fetchone()
    return row and row[0]


def read_patches(database: Database, numbers: Sequence[int], size: int) -> np.ndarray:
    """The packed patches of some vectors, (n, size), with zeros for any that has been dropped."""
    packed = np.zeros((len(numbers), size), np.uint8)
    for row, number in zip(packed, numbers, strict=True):
        for (stored,) in database.raw("SELECT patches FROM details WHERE vector = ?", number):
            row[:] = np.frombuffer(stored, np.uint8) if stored and len(stored) == size else 0
    return packed


def patch_bytes(database: Database, number: int) -> int:
    """The size of one vector's packed patches, or 0 if its model has none."""
    return database.value("SELECT length(patches) FROM details WHERE vector = ?", number) or 0


def is_any_released(database: Database) -> bool:
    """Whether an image has stopped using its vector in this transaction."""
    return bool(database.value("SELECT 1 FROM maybe_unused WHERE keep_until = 0 AND vector"))


def drop_unused(database: Database) -> None:
    """Delete the vectors that images have stopped using, and those that waited too long."""
    is_used = """EXISTS (SELECT 1 FROM items WHERE items.vector = maybe_unused.vector)
        OR EXISTS (SELECT 1 FROM inbox WHERE inbox.vector = maybe_unused.vector)"""
    database.run(f"DELETE FROM maybe_unused WHERE {is_used}")
    expired, now = "FROM maybe_unused WHERE keep_until < ?", time.time()
    database.run(f"DELETE FROM vectors WHERE id IN (SELECT vector {expired})", now)
    database.run(f"DELETE {expired}", now)
