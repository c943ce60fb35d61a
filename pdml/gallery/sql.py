"""Running SQL on a gallery's connection, and its table of named facts."""

import json
import sqlite3
from pathlib import Path
from typing import Any


class Database:
    """Text is stored as bytes, since a file's name need not be valid UTF-8."""

    def __init__(self, connection: sqlite3.Connection, folder: Path) -> None:
        self.connection, self.folder = connection, folder

    def run(self, sql: str, *values: Any) -> list[Any]:
        """The resulting rows, with all bytes read as text."""
        return [tuple(map(as_text, row)) for row in self.raw(sql, *values)]

    def raw(self, sql: str, *values: Any) -> sqlite3.Cursor:
        return self.connection.execute(sql, list(map(_as_bytes, values)))

    def value(self, sql: str, *values: Any) -> Any:
        """The first cell of the result, or None if there is no row."""
        row = self.raw(sql, *values).fetchone()
        return row and as_text(row[0])

    def fact(self, name: str) -> Any:
        return json.loads(self.value("SELECT json FROM facts WHERE name = ?", name) or "null")

    def set_fact(self, name: str, value: Any) -> None:
        if self.fact(name) != value:
            self.run("REPLACE INTO facts VALUES (?, ?)", name, json.dumps(value))


def as_text(value: Any) -> Any:
    return value.decode("utf-8", "surrogateescape") if isinstance(value, bytes) else value


def as_box(text: str | bytes) -> Any:
    """A box, from the JSON in which it is stored."""
    return None if text in ("null", b"null") else tuple(json.loads(text))


def _as_bytes(value: Any) -> Any:
    return value.encode("utf-8", "surrogateescape") if isinstance(value, str) else value
