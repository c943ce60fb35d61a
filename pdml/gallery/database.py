"""Opening a gallery's SQLite file, which does all of its locking and recovery."""

import json
import secrets
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from safetensors import SafetensorError, safe_open

from pdml.core.errors import PdmlError
from pdml.gallery.folder import FILE, FORMAT_1_FILE, missing, require_gallery
from pdml.gallery.store import Item, Source, Store

FORMAT = 2
_PATIENCE = 600  # seconds to wait for another process's transaction


@contextmanager
def reading(folder: Path, missing_ok: bool = False) -> Iterator[Store]:
    """The gallery as it is, which is not changed. With `missing_ok`, an empty one if it is new."""
    if (folder / FILE).exists():
        with _connected(folder / FILE, folder) as store:
            if _is_made(store):
                yield store
                return
    if not (folder / FORMAT_1_FILE).exists() and not missing_ok:
        raise missing(folder)
    _refuse_other_files(folder)
    with _connected("", folder) as store:  # SQLite's name for a temporary database
        store.run("BEGIN")
        _make(store)
        store.run("COMMIT")
        yield store


@contextmanager
def writing(folder: Path, create: bool = False, unseen: bool = False) -> Iterator[Store]:
    """One transaction, for which other writers wait. A gallery of format 1 becomes format 2.

    Args:
        unseen: whether its changes are of no concern to readers, who then need not load it again.
    """
    if create:
        _refuse_other_files(folder)
        folder.mkdir(parents=True, exist_ok=True)
    else:
        require_gallery(folder)
    with _connected(folder / FILE, folder) as store:
        store.run("BEGIN IMMEDIATE")
        if not _is_made(store):
            _make(store)
        for litter in [*folder.glob(".partial-*"), *folder.glob("model/.partial-*")]:
            shutil.rmtree(litter)  # a killed writer's, since only the one with the lock makes any
        store.follow_move()
        before = store.connection.total_changes
        yield store
        store.drop_unused_vectors()
        if store.connection.total_changes > before and not unseen:
            store.set_fact("revision", secrets.token_hex(8))
        store.run("COMMIT")
    (folder / FORMAT_1_FILE).unlink(missing_ok=True)


def revision(folder: Path) -> str | None:
    """A name that changes whenever the gallery does. None for format 1, which never changes."""
    if not (folder / FILE).exists():
        return None
    with _connected(folder / FILE, folder) as store:
        return store.fact("revision") if _is_made(store) else None


@contextmanager
def _connected(file: Path | str, folder: Path) -> Iterator[Store]:
    """Closing the connection undoes any transaction that has not been committed."""
    try:
        with closing(sqlite3.connect(file, _PATIENCE, isolation_level=None)) as connection:
            connection.execute("PRAGMA foreign_keys = ON")
            yield Store(connection, folder)
    except sqlite3.OperationalError as error:
        raise PdmlError(
            f"the gallery in {folder} cannot be used now ({error}), and is left as it was. Check "
            "the free disk space and your right to write there."
        ) from error
    except sqlite3.DatabaseError as error:
        raise damaged(folder, error) from error


def damaged(folder: Path, cause: object) -> PdmlError:
    return PdmlError(f"the gallery in {folder} is damaged ({cause}): index it anew")


def _is_made(store: Store) -> bool:
    """False for a file whose first transaction has not ended."""
    [(version,)] = store.run("PRAGMA user_version")
    if version not in (0, FORMAT):
        raise _too_new(store.folder, version)
    return version == FORMAT


def _too_new(folder: Path, version: object) -> PdmlError:
    return PdmlError(
        f"the gallery in {folder} has format version {version}, and this release reads 1 to "
        f"{FORMAT}: upgrade pdml"
    )


def _refuse_other_files(folder: Path) -> None:
    names = {path.name for path in folder.iterdir()} - {".DS_Store"} if folder.exists() else set()
    if names and not names & {FILE, FORMAT_1_FILE}:
        raise PdmlError(f"there is no gallery in {folder}, but other files: give a new folder")


def _make(store: Store) -> None:
    store.make_tables()
    store.run(f"PRAGMA user_version = {FORMAT}")
    if (store.folder / FORMAT_1_FILE).exists():
        try:
            _copy_format_1(store)
        except PdmlError:
            raise
        except (KeyError, SafetensorError, TypeError, ValueError) as error:
            raise damaged(store.folder, error) from error


def _copy_format_1(store: Store) -> None:
    """It is one file, with a tensor for each field of the embeddings and a table in JSON."""
    with safe_open(store.folder / FORMAT_1_FILE, "numpy") as file:
        header = file.metadata()
        if header["format"] != "1":
            raise _too_new(store.folder, header["format"])
        table = json.loads(file.get_tensor("table").tobytes())
        fields = map(file.get_tensor, ("levels", "spreads", "kappa"))
        floats = np.hstack([field.reshape(len(field), field[0].size) for field in fields])
    store.add_vectors(table["content"], floats)
    store.set_fact("model", header["model"])
    items = Item.listed(table["path"], table["box"], table["label"], table["content"])
    for item, source in zip(items, table["source"], strict=True):
        store.put(item, source)
    for source in set(table["source"]):
        store.set_source(Source(source, source if Path(source).is_dir() else None))
