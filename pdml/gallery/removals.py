"""Taking images out of a gallery until the user indexes them by name. It needs no model.

A removal is a decision about each image. Its `subject` is the CSV that was removed, or else how
many folders above the file the removed path lay, which stays true when the folder is renamed.
"""

import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from loky import BrokenProcessPool

from pdml.core.errors import PdmlError
from pdml.gallery.database import writing
from pdml.gallery.faiss_worker import Lists, Worker
from pdml.gallery.folder import APPROXIMATE_FILE
from pdml.gallery.items import Item
from pdml.gallery.paths import is_under, spellings
from pdml.gallery.store import LABEL, REMOVE, Store

log = logging.getLogger(__name__)

FOLDERS = "removed folders"
"""The fact that lists them, so that new files in them stay out too."""


def remove(paths: str | Path | Iterable[str | Path], gallery: str | Path) -> int:
    """Remove files, everything under folders, or all that indexed CSVs list, and count the images.

    They stay out until `index` is given that same path.
    """
    with writing(Path(gallery)) as store:
        found: list[tuple[str, list[Item]]] = []
        for path in map(Path, [paths] if isinstance(paths, str | Path) else paths):
            names = spellings(path)
            held = {name: list({*store.under(name), *store.listed_by(name)}) for name in names}
            if path.is_symlink() and any(held[name] for name in names[:-1]):
                del held[names[-1]]  # the link's target is another image
            if not any(held.values()):
                raise PdmlError(f"the gallery holds nothing from {path}, so nothing was removed")
            found += [(name, items) for name, items in held.items() if items]
        batch = store.last_decision() + 1
        for name, items in found:
            _remove(store, batch, name, items)
        for number in {item.id for _, items in found for item in items}:
            store.settle(number)
    purge_approximate(Path(gallery))
    return len({item.id for _, items in found for item in items if item.label is not None})


def purge_approximate(folder: Path) -> None:
    """Rewrite the approximate index without the vectors that have left the gallery."""
    file = (folder / APPROXIMATE_FILE).absolute()
    if not file.exists():
        return
    worker = Worker()
    with writing(folder) as store:
        numbers = store.raw("SELECT DISTINCT vector FROM items WHERE label IS NOT NULL AND vector")
        try:
            worker.call(Lists.read, file)
            if worker.call(Lists.keep_only, np.array([n for (n,) in numbers], np.int64))[1]:
                worker.call(Lists.write, file)
        except (BrokenProcessPool, PdmlError) as error:
            file.unlink()
            log.warning("%s. It has been deleted, and the next `pdml index` builds it anew.", error)


def _remove(store: Store, batch: int, name: str, items: list[Item]) -> None:
    for source in filter(lambda each: is_under(each, name), store.sources()):
        store.run("DELETE FROM sources WHERE path = ?", source)
        store.run("DELETE FROM listings WHERE source = ?", source)
    if any(item.path.startswith(f"{name}/") for item in items):
        store.set_fact(FOLDERS, sorted({name, *(store.fact(FOLDERS) or [])}))
    for item in items:
        if is_under(item.path, name):
            store.decide(batch, REMOVE, item.id, subject=_depth(item, name))
        elif store.labels_by_source(item) or _history(store, item, None):  # else it cannot return
            store.decide(batch, REMOVE, item.id, subject=name)
        store.run("DELETE FROM inbox WHERE content = ?", item.content)


def restore(store: Store, item: Item, name: str) -> None:
    """Take back the removals and rejections of an image that indexing the path `name` ends."""
    for number, _, is_ended in _history(store, item, name):
        if is_ended:
            store.undo(number)


def stays_out(store: Store, item: Item, name: str | None) -> bool:
    """Whether a row is removed or rejected, and would still be after indexing the path `name`."""
    kinds = [kind for _, kind, is_ended in _history(store, item, name) if not is_ended]
    return bool(kinds) and kinds[-1] != LABEL


def _history(store: Store, item: Item, name: str | None) -> list[tuple[int, str, bool]]:
    """The id and kind of each decision about a row, and whether indexing `name` ends it."""
    depth = _depth(item, name) if name and is_under(item.path, name) else None

    def is_ended(subject: str | int | None) -> bool:
        levels = subject if isinstance(subject, int) else 0
        return (name is not None and subject == name) or (depth is not None and depth <= levels)

    rows = store.run("SELECT id, kind, subject FROM decisions WHERE item = ? ORDER BY id", item.id)
    return [(number, kind, kind != LABEL and is_ended(subject)) for number, kind, subject in rows]


def _depth(item: Item, folder: str) -> int:
    return len(Path(item.path).relative_to(folder).parts)
