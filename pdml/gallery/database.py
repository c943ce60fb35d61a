"""Opening a gallery's SQLite file, which does all of the locking and recovery.

The file has a write-ahead log, so readers never wait for a writer.
"""

import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from itertools import count
from pathlib import Path
from typing import Any

from safetensors import SafetensorError

from pdml.core.errors import PdmlError
from pdml.gallery import schema
from pdml.gallery.folder import (
    FILE,
    FORMAT_1_FILE,
    damaged,
    has_gallery,
    missing,
    require_gallery,
    tidy_up,
    too_new,
)
from pdml.gallery.store import Store

log = logging.getLogger(__name__)

_READ_TIMEOUT = 600  # seconds; only a gallery of format 2 can keep a reader waiting


@contextmanager
def reading(folder: Path, missing_ok: bool = False) -> Iterator[Store]:
    """One consistent view of the gallery. With `missing_ok`, a new gallery reads as empty."""
    if (folder / FILE).exists():
        with _connected(_reader_address(folder), folder, _READ_TIMEOUT) as store:
            store.run("BEGIN")
            if (version := _version(store)) == 2:
                schema.view_format_2(store)
            if version:
                yield store
                return
    if not (folder / FORMAT_1_FILE).exists() and not missing_ok:
        raise missing(folder)
    _refuse_other_files(folder)
    with _connected("", folder) as store:  # "" is SQLite's name for a temporary database
        store.run("BEGIN")
        _upgrade(store, 0)
        store.commit()
        yield store


@contextmanager
def writing(folder: Path, create: bool = False) -> Iterator[Store]:
    """One transaction, for which other writers wait. It brings an older gallery to format 3."""
    if create:
        _refuse_other_files(folder)
        folder.mkdir(parents=True, exist_ok=True)
    else:
        require_gallery(folder)
    with _connected((folder / FILE).absolute().as_uri(), folder) as store:
        _begin(store)
        if (version := _version(store)) < schema.FORMAT:
            _upgrade(store, version)
        store.run("PRAGMA secure_delete = ON")  # a removed image leaves no trace in the file
        tidy_up(folder, store.fact("model"))
        store.follow_move()
        yield store
        store.commit()
    (folder / FORMAT_1_FILE).unlink(missing_ok=True)


def revision(folder: Path) -> Any:
    """A value that changes whenever the gallery does, and is cheap to read."""
    if (folder / FORMAT_1_FILE).exists():
        return -1, (folder / FORMAT_1_FILE).stat().st_ctime_ns, (folder / FILE).exists()
    with reading(folder) as store:
        return store.revision()


def _reader_address(folder: Path) -> str:
    """SQLite cannot create the log's files in a read-only folder, and must be told not to try."""
    address = (folder / FILE).absolute().as_uri()
    if os.access(folder, os.W_OK) and os.access(folder / FILE, os.W_OK):
        return f"{address}?mode=rw"
    is_in_use = any((folder / f"{FILE}-{end}").exists() for end in ("wal", "journal"))
    return f"{address}?mode=ro" if is_in_use else f"{address}?immutable=1"


@contextmanager
def _connected(address: str, folder: Path, timeout: float = 1) -> Iterator[Store]:
    """Closing the connection undoes a transaction that has not been committed."""
    try:
        connection = sqlite3.connect(address, timeout, isolation_level=None, uri=True)
        with closing(connection):
            connection.execute("PRAGMA foreign_keys = ON")
            yield Store(connection, folder)
    except sqlite3.OperationalError as error:
        raise PdmlError(
            f"the gallery in {folder} cannot be used now ({error}), and is left as it was. Check "
            "the free disk space and your right to write there."
        ) from error
    except sqlite3.DatabaseError as error:
        raise damaged(folder, error) from error


def _begin(store: Store) -> None:
    """Wait for other writers a second at a time, so that Ctrl-C is noticed."""
    for attempt in count():
        try:
            _version(store)
            store.run("PRAGMA journal_mode = WAL")
            store.run("BEGIN IMMEDIATE")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY:
                raise
        if attempt == 2:
            log.info("Waiting for another process that is writing to %s.", store.folder)


def _version(store: Store) -> int:
    """The file's format, or 0 if its first transaction has not been committed."""
    [(version,)] = store.run("PRAGMA user_version")
    if version not in (0, 2, schema.FORMAT):
        raise too_new(store.folder, version)
    return version


def _upgrade(store: Store, version: int) -> None:
    try:
        schema.upgrade(store, version)
    except PdmlError:
        raise
    except (KeyError, SafetensorError, TypeError, ValueError) as error:
        raise damaged(store.folder, error) from error


def _refuse_other_files(folder: Path) -> None:
    names = {path.name for path in folder.iterdir()} - {".DS_Store"} if folder.exists() else set()
    if names and not has_gallery(folder):
        raise PdmlError(f"there is no gallery in {folder}, but other files: give a new folder")
