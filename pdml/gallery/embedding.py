"""Embedding images into a gallery, and keeping its copy of the model."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from PIL.Image import Image

from pdml.core.errors import PdmlError
from pdml.core.files import atomic, file_digest, write_json
from pdml.gallery.database import writing
from pdml.gallery.folder import incoming_model, tidy_up
from pdml.gallery.items import Item, refreshed
from pdml.gallery.store import Store
from pdml.gallery.vectors import Vectors
from pdml.images.loading import Pixels
from pdml.model.model import Model
from pdml.network.folder import DESCRIPTION, WEIGHTS
from pdml.splitting.copies import thumbnail

_SAVE_EVERY = 1024  # embedded images, which an interrupted run then need not embed again


@dataclass(frozen=True)
class _PixelsAndThumbnails(Pixels):
    """Makes each image's thumbnail while it is decoded for the network."""

    thumbnails: dict[tuple, bytes] = field(default_factory=dict)

    def image(self, row: int, min_side: int = 0) -> Image:
        image = super().image(row, min_side)
        self.thumbnails[self.sources[row], self.boxes[row]] = thumbnail(image).tobytes()
        return image


def embed_into(folder: Path, items: list[Item], model: Model) -> Iterator[tuple[Item, PdmlError]]:
    """Store the vectors of distinct images, and yield each image that cannot be read.

    A file that has changed since it was hashed gets no vector, as that would be another image's.
    """
    paths, boxes = [item.path for item in items], [item.box for item in items]
    pixels = _PixelsAndThumbnails(paths, boxes, model.network.preprocessing)
    waiting: list[tuple] = []
    for rows, result in model.embed_batches(pixels):
        batch = [items[row] for row in rows]
        if isinstance(result, PdmlError):
            yield batch[0], result
        else:
            patches = map(bytes, result.patches.read().numpy()) if result.patches else iter(())
            for item, now, floats in zip(batch, refreshed(batch), result.floats(), strict=True):
                details = pixels.thumbnails.pop((item.path, item.box), None), next(patches, None)
                if item.content == now.content != "":
                    waiting.append((item.content, floats, *details))
        if len(waiting) >= _SAVE_EVERY or (waiting and rows[-1] == len(items) - 1):
            with writing_for(folder, model) as store:
                vectors = Vectors(store, model.identity)
                for each in waiting:
                    vectors.put(*each)
            waiting.clear()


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
