"""Making a gallery, and bringing it up to date."""

import json
import logging
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pdml.core.errors import PdmlError
from pdml.core.files import atomic, file_digest, write_json
from pdml.gallery import approximate as faiss_index
from pdml.gallery.calibration import Calibration
from pdml.gallery.database import reading, writing
from pdml.gallery.folder import model_for
from pdml.gallery.listing import Listing
from pdml.gallery.loading import read_gallery
from pdml.gallery.store import Item, Items, Store
from pdml.images.manifest import any_file_name
from pdml.images.reading import read_image
from pdml.model.model import Model, load
from pdml.network.embeddings import Embeddings
from pdml.network.folder import DESCRIPTION, WEIGHTS

log = logging.getLogger(__name__)

_SAVE_EVERY = 1024  # embedded images, which an interrupted run then need not embed again
_GROWTH = 0.25  # of a gallery, after which its approximate index is built again


@any_file_name()
def index(
    images: str | Path,
    out: str | Path,
    model: Model | str | Path | None = None,
    *,
    labels: bool | None = None,
    approximate: bool | None = None,
    skip_unreadable: bool = False,
    device: str = "auto",
) -> None:
    """Embed a folder, CSV or image into the gallery `out`, reusing all that has not changed.

    Readers see all of the change at once, or none of it. Other sources' images stay.

    Args:
        model: a model or its folder. By default the gallery's own, or else `data/model`.
        labels: whether the folders' names are labels. The gallery remembers it.
        approximate: True adds a faiss index for fast search, and False deletes it.
    """
    source, folder = Path(images), Path(out)
    if not isinstance(model, Model):
        model = load(model or model_for(folder), device)
    with reading(folder, missing_ok=True) as store:
        _require_same(model, store)
        listing = Listing.of(source, store, labels)
        missing = _without_vectors(listing.items, store)
    embedded, failed = 0, set()
    while True:  # once, unless another writer has dropped a vector that this run counted on
        errors = _embed(missing, folder, model, skip_unreadable)
        embedded += len(missing) - len(errors)
        failed |= {item.content for item in errors}
        unreadable = {item for item in listing.items if item.content in failed}
        if len(unreadable) == len(listing.items):
            raise PdmlError(f"none of the images in {source} could be read")
        with _writing(folder, model) as store:
            missing = _without_vectors([i for i in listing.items if i not in unreadable], store)
            if not missing:
                dropped = listing.apply(store, unreadable)
                _take_confidence(model, store)
                break
    _report(folder, model, listing, embedded, dropped)
    update_approximate(folder, approximate, device)


def update_approximate(folder: Path, wanted: bool | None, device: str) -> None:
    """Add or delete the approximate index, and build it again if the gallery has outgrown it."""
    with reading(folder) as store:
        facts, added = store.fact("approximate"), store.vectors_ever()
    if not facts and not wanted:
        return
    if wanted is False:
        with writing(folder) as store:
            store.set_fact("approximate", None)
        (folder / faiss_index.FILE).unlink(missing_ok=True)
        return
    is_there = facts and (folder / faiss_index.FILE).exists()
    if not is_there or added - facts["added"] > _GROWTH * facts["images"]:
        gallery = read_gallery(folder, device, exact=True)
        ids = gallery.table["vector"].to_numpy()
        shortlists, recall = faiss_index.Shortlists.build(
            gallery.model.metric, gallery.embeddings, ids
        )
        facts = {"added": added, "images": len(gallery), "recall": recall}
        with writing(folder) as store:
            shortlists.write(folder)
            store.set_fact("approximate", facts)
    log.info(
        "The approximate search found %.1f%% of the exact top ten, measured at %d images.",
        *(100 * facts["recall"], facts["images"]),
    )


def _without_vectors(items: Items, store: Store) -> Items:
    """One item for each content that the store lacks, and each whose file could not be read."""
    lacking = (item for item in items if not store.has_vector(item.content))
    return list({item.content or item.path: item for item in lacking}.values())


def _embed(items: Items, folder: Path, model: Model, skip_unreadable: bool) -> Items:
    """Store the items' vectors, and give those that cannot be read."""
    paths, boxes = [item.path for item in items], [json.loads(item.box) for item in items]
    errors: list[Item] = []
    waiting: list[tuple[list[str], Embeddings]] = []

    def save() -> None:
        with _writing(folder, model, unseen=True) as store:
            for contents, batch in waiting:
                store.add_vectors(contents, batch.floats())
        waiting.clear()

    for rows, result in model.embed_batches(paths, boxes, "embedding"):
        if isinstance(result, Embeddings):
            waiting.append(([items[row].content for row in rows], result))
        elif skip_unreadable:
            log.warning("skipped %s", result)
            errors.append(items[rows[0]])
        else:
            problems = [str(result), *_problems(items[rows[0] + 1 :])]
            raise PdmlError(
                f"{len(problems)} images cannot be used. Repair or remove them, or pass "
                "--skip-unreadable.\n  " + "\n  ".join(problems)
            )
        if sum(len(contents) for contents, _ in waiting) >= _SAVE_EVERY:
            save()
    if waiting:
        save()
    return errors


def _problems(items: Items) -> Iterator[str]:
    for item in items:
        try:
            read_image(item.path, json.loads(item.box))
        except PdmlError as error:
            yield str(error)


@contextmanager
def _writing(folder: Path, model: Model, unseen: bool = False) -> Iterator[Store]:
    """A transaction on a gallery of this model, which gets its copy of the model if it is new."""
    with writing(folder, create=True, unseen=unseen) as store:
        _require_same(model, store)
        if store.fact("model") is None:
            with atomic(folder / "model") as partial:
                partial.mkdir()
                shutil.copyfile(model.folder / WEIGHTS, partial / WEIGHTS)
                write_json(partial / DESCRIPTION, model.description)
                if file_digest(partial / WEIGHTS) != model.description["weights_sha256"]:
                    raise PdmlError(f"{model.folder} changed while it was in use: index again")
                shutil.rmtree(folder / "model", ignore_errors=True)  # an interrupted first run's
            store.set_fact("model", model.identity)
        yield store


def _require_same(model: Model, store: Store) -> None:
    if store.fact("model") not in (None, model.identity):
        raise PdmlError(
            f"the gallery in {store.folder} was made by another model: leave out --model to use "
            "its own, or give another --out"
        )


def _take_confidence(model: Model, store: Store) -> None:
    """The model embeds as the stored one does, but its confidence may have been fitted anew."""
    if store.fact("description") != model.description["checksum"]:
        write_json(store.folder / "model" / DESCRIPTION, model.description)
        store.set_fact("description", model.description["checksum"])


def _report(folder: Path, model: Model, listing: Listing, embedded: int, dropped: int) -> None:
    labels = sorted({item.label for item in listing.items} - {""})
    found = f"{len(labels):,} labels, such as {labels[0]!r}" if labels else "no labels"
    log.info("Found %s images with %s.", f"{len(listing.items):,}", found)
    with reading(folder) as store:
        count = f"{len(store):,}"
        log.info("%s holds %s images: %d embedded, %d dropped.", folder, count, embedded, dropped)
        if calibration := Calibration.stored_in(store):
            calibration.warn_if_outgrown(store.label_counts())
        elif model.posterior is None:
            log.info("It has no probabilities until `pdml calibrate`, which needs labelled images.")
