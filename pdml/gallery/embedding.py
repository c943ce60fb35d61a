"""Embedding images into a gallery, and keeping its copy of the model."""

import logging
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from pdml.core.errors import PdmlError
from pdml.core.files import atomic, file_digest, write_json
from pdml.gallery.database import writing
from pdml.gallery.folder import incoming_model, tidy_up
from pdml.gallery.items import Item, identified
from pdml.gallery.store import Store
from pdml.gallery.vectors import Vectors
from pdml.images.reading import READERS, read_image
from pdml.model.model import Model
from pdml.network.embeddings import Embeddings
from pdml.network.folder import DESCRIPTION, WEIGHTS
from pdml.splitting.copies import thumbnail

log = logging.getLogger(__name__)

_SAVE_EVERY = 1024  # embedded images, which an interrupted run then need not embed again
_THUMBNAIL_SIDE = 96  # the least size at which an image is decoded for its thumbnail


def embed_into(folder: Path, items: list[Item], model: Model, skip_unreadable: bool) -> list[Item]:
    """Store the items' vectors, and return the items that cannot be read.

    A file that has changed since it was hashed gets no vector, as that would be another image's.
    """
    paths, boxes = [item.path for item in items], [item.box for item in items]
    unreadable: list[Item] = []
    waiting: list[tuple[list[Item], Embeddings, list[bytes | None]]] = []

    def save() -> None:
        with writing_for(folder, model) as store:
            for batch in waiting:
                store_embeddings(Vectors(store, model.identity), *batch)
        waiting.clear()

    for rows, result in model.embed_batches(paths, boxes, "embedding"):
        if isinstance(result, Embeddings):
            batch = [items[row] for row in rows]
            thumbnails, now = thumbnails_of(batch), identified(batch, lambda item: item)
            same = [n for n, item in enumerate(batch) if item.content == now[n].content != ""]
            waiting.append(([batch[n] for n in same], result[same], [thumbnails[n] for n in same]))
        elif skip_unreadable:
            log.warning("skipped %s", result)
            unreadable.append(items[rows[0]])
        else:
            problems = [str(result), *_problems(items[rows[0] + 1 :])]
            raise PdmlError(
                f"{len(problems)} images cannot be used. Repair or remove them, or pass "
                "--skip-unreadable.\n  " + "\n  ".join(problems)
            )
        if sum(len(batch[0]) for batch in waiting) >= _SAVE_EVERY:
            save()
    if waiting:
        save()
    return unreadable


def store_embeddings(
    vectors: Vectors,
    items: list[Item],
    embeddings: Embeddings,
    thumbnails: list[bytes | None] | None,
) -> None:
    patches = embeddings.patches.read().numpy() if embeddings.patches and items else None
    vectors.add([item.content for item in items], embeddings.floats(), thumbnails, patches)


def thumbnails_of(items: Sequence[Item]) -> list[bytes | None]:
    """Tiny pictures, by which a copy is recognised while the gallery's photographs are offline."""

    def one(item: Item) -> bytes | None:
        try:
            return thumbnail(read_image(item.path, item.box, _THUMBNAIL_SIDE)).tobytes()
        except PdmlError:
            return None

    with ThreadPoolExecutor(READERS) as pool:
        return list(pool.map(one, items))


def _problems(items: list[Item]) -> Iterator[str]:
    for item in items:
        try:
            read_image(item.path, item.box)
        except PdmlError as error:
            yield str(error)


@contextmanager
def writing_for(folder: Path, model: Model) -> Iterator[Store]:
    """A transaction on a gallery, which is made with this model if it is new."""
    with writing(folder, create=True) as store:
        if store.fact("model") is None:
            adopt_model(store, model)
            tidy_up(folder, model.identity)
        yield store


def adopt_model(store: Store, model: Model) -> None:
    """Make this the gallery's model. If it embeds as the stored one does, copy its description."""
    if (old := store.fact("model")) != model.identity:
        with atomic(incoming_model(store.folder, model.identity)) as partial:
            partial.mkdir()
            shutil.copyfile(model.folder / WEIGHTS, partial / WEIGHTS)
            write_json(partial / DESCRIPTION, model.description)
            if file_digest(partial / WEIGHTS) != model.description["weights_sha256"]:
                raise PdmlError(f"{model.folder} changed while it was in use: try again")
        store.set_fact("first model", store.fact("first model") or old or model.identity)
        store.set_fact("model", model.identity)
        store.vectors = Vectors(store, model.identity)
    elif store.fact("description") != model.description["checksum"]:
        write_json(store.folder / "model" / DESCRIPTION, model.description)
    store.set_fact("description", model.description["checksum"])


def require_model(store: Store, identity: str) -> None:
    if store.fact("model") not in (None, identity):
        raise PdmlError(
            f"the gallery in {store.folder} was made by another model: leave out --model to use "
            "its own, or move it to the new one with `pdml reindex --model`"
        )
