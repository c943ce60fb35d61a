"""Making a gallery, and bringing it up to date."""

import logging
from collections.abc import Callable, Iterable
from pathlib import Path

import pandas as pd

from pdml.core.errors import PdmlError
from pdml.core.files import read_json
from pdml.gallery.approximate import Shortlists
from pdml.gallery.calibration import Calibration
from pdml.gallery.database import reading, writing
from pdml.gallery.embedding import adopt_model, embed_into, require_model, writing_for
from pdml.gallery.faiss_worker import Lists
from pdml.gallery.folder import (
    APPROXIMATE_FILE,
    FORMAT_1_FILE,
    has_gallery,
    model_for,
    require_gallery,
)
from pdml.gallery.items import Item, content_numbers
from pdml.gallery.listing import Listing, list_others, list_source, source_of
from pdml.gallery.loading import Follower, stored_model
from pdml.gallery.paths import Disk
from pdml.gallery.removals import purge_approximate
from pdml.gallery.rescan import Rescan
from pdml.gallery.store import Store
from pdml.gallery.vectors import Vectors
from pdml.images.manifest import any_file_name
from pdml.model.model import Model, load
from pdml.network.folder import DEFAULT_MODEL, DESCRIPTION, WEIGHTS, has_model
from pdml.sources.walk import NoImages

log = logging.getLogger(__name__)

_ATTEMPTS = 5  # a run starts again if a file changes under it, or another run drops its vectors
_GROWTH = 0.25  # of a gallery, after which its approximate index is built again


@any_file_name()
def index(
    images: str | Path,
    out: str | Path,
    model: Model | str | Path | None = None,
    *,
    labels: bool | None = None,
    exclude: str | Iterable[str] = (),
    approximate: bool | None = None,
    skip_unreadable: bool = False,
    drop_missing: bool = False,
    device: str = "auto",
) -> None:
    """Embed a folder, CSV or image into the gallery `out`, reusing all that has not changed.

    Readers see all of the change at once, or none of it. Other sources' images stay.

    Args:
        model: a model or its folder. By default the gallery's own, or else `data/model`.
        labels: whether the folders' names are labels. The gallery remembers it.
        exclude: patterns of files and folders to leave out. They add to those that the gallery
            remembers for this source, and "" makes it forget those.
        approximate: True adds a faiss index for fast search, and False deletes it.
        drop_missing: drop missing images even if they seem offline, or are most of the source.
    """
    folder, patterns = Path(out), [exclude] if isinstance(exclude, str) else list(exclude)
    used = _prepare(folder, model, device)

    def list_all(store: Store, _: Disk) -> list[Listing]:
        require_model(store, used.identity)
        return [list_source(Path(images), store, True, labels, patterns)]

    _update(folder, used, list_all, skip_unreadable, drop_missing)
    update_approximate(folder, approximate, used)
    if model is None:
        _mention_newer_model(folder, used)


@any_file_name()
def reindex(
    gallery: str | Path,
    model: Model | str | Path | None = None,
    *,
    skip_unreadable: bool = False,
    drop_missing: bool = False,
    device: str = "auto",
) -> None:
    """Index every source of a gallery again, in one transaction. All decisions stay.

    Args:
        model: a model or its folder, to which the gallery moves. By default it keeps its own.
        drop_missing: as for `index`. Offline images cannot move to another model without it.
    """
    require_gallery(folder := Path(gallery))
    used = _prepare(folder, model, device)

    def list_all(store: Store, disk: Disk) -> list[Listing]:
        listings, sources = [], store.sources()
        for name in sources:
            try:
                if source_of(Path(name), sources)[0].path == name:
                    listings.append(list_source(Path(name), store, is_named=False))
            except NoImages as error:
                log.warning("%s", error)
                if not Path(name).exists() and not store.find(Item(name)):
                    disk.mounts.add(name)  # a folder that is missing as a whole counts as offline
        return [*listings, list_others(store, listings)]

    _update(folder, used, list_all, skip_unreadable, drop_missing, may_switch=True)
    with writing(folder) as store:  # which also puts a new model's folder in its place
        for number, path in store.run("SELECT rowid, path FROM inbox"):
            if not Path(path).exists():
                store.run("DELETE FROM inbox WHERE rowid = ?", number)
    update_approximate(folder, None, used)
    if model is None:
        _mention_newer_model(folder, used)


def create(folder: Path, model: Model) -> None:
    """Make an empty gallery, unless there is one of this model."""
    with writing_for(folder, model) as store:
        require_model(store, model.identity)


def _prepare(folder: Path, model: Model | str | Path | None, device: str) -> Model:
    """Load the model. A gallery that has moved, or is of format 1, is brought up to date once."""
    own = None
    if has_gallery(folder):
        is_old = (folder / FORMAT_1_FILE).exists()
        with writing(folder) if is_old else reading(folder, missing_ok=True) as store:
            has_moved = bool(store.move)
            if model is None and store.fact("model"):
                own = stored_model(store, device)
        if has_moved:
            with writing(folder):
                pass
    return own or (model if isinstance(model, Model) else load(model or model_for(folder), device))


def _update(
    folder: Path,
    model: Model,
    list_all: Callable[[Store, Disk], list[Listing]],
    skip_unreadable: bool,
    drop_missing: bool,
    may_switch: bool = False,
) -> None:
    """List and embed without holding up other writers, and then change the gallery at once."""
    embedded = 0
    for _ in range(_ATTEMPTS):
        with reading(folder, missing_ok=True) as store:
            disk, vectors = store.disk(), Vectors(store, model.identity)
            listings, newest = (
                list_all(store, disk),
                store.value("SELECT coalesce(max(id), 0) FROM items"),
            )
            wanted = [i for each in listings for i in _wanted(each, store, disk, drop_missing)]
            by_name = {item.content or item.path: item for item in wanted}
            lacking = [i for i in by_name.values() if vectors.read(i.content, model.shape) is None]
        failed = {i.content or i.path for i in embed_into(folder, lacking, model, skip_unreadable)}
        embedded += len(lacking) - len(failed)
        usable = [item for item in wanted if (item.content or item.path) not in failed]
        if failed and not usable:
            raise PdmlError(f"none of the images in {listings[0].path or folder} could be read")
        with writing_for(folder, model) as store:
            vectors, is_switch = (
                Vectors(store, model.identity),
                store.fact("model") != model.identity,
            )
            if not may_switch:
                require_model(store, model.identity)
            others = store.items("id > ? AND label IS NOT NULL", newest) if is_switch else []
            if not all(vectors.find(item.content) for item in usable + others):
                continue
            adopt_model(store, model)
            usable += [item for each in listings for item in each.items if item.key in each.out]
            dropped = Rescan(store, disk, usable, newest, drop_missing).apply(listings)
            if is_switch:
                dropped += _leave_old_model(store, drop_missing)
            has_lost_vectors = bool(
                store.value("SELECT 1 FROM maybe_unused WHERE keep_until = 0 AND vector")
            )
            break
    else:
        raise PdmlError(
            "the images keep changing while they are read: try again when they are still"
        )
    if has_lost_vectors and not is_switch:
        purge_approximate(folder)
    _report(folder, listings, embedded, dropped)


def _wanted(listing: Listing, store: Store, disk: Disk, drop_missing: bool) -> list[Item]:
    """The items that need a vector. A missing file is an error only in a CSV that the user gave."""

    def is_excused(item: Item) -> bool:
        if item.content or Path(item.path).exists():
            return False
        is_known = store.find(item) and (drop_missing or disk.is_offline(item.path))
        return bool(is_known or not listing.named)

    return [item for item in listing.items if item.key not in listing.out and not is_excused(item)]


def _leave_old_model(store: Store, drop_missing: bool) -> int:
    """Forget all that the old model made, and return how many images could not come along."""
    old = [
        each for each in store.items("vector") if each.vector != store.vectors.find(each.content)
    ]
    lost = [item for item in old if item.label is not None]
    if lost and not drop_missing:
        raise PdmlError(
            f"{len(lost):,} images are offline or unreadable, such as {lost[0].path}, so the new "
            "model cannot embed them. Bring them back, or pass --drop-missing."
        )
    for item in old:
        store.drop(item)
    store.run("INSERT INTO maybe_unused SELECT vector, 0 FROM inbox")
    store.run("UPDATE inbox SET vector = NULL")
    if facts := store.fact("approximate"):
        store.set_fact("approximate", facts | {"stale": True})
    if calibration := Calibration.stored_in(store):
        store.set_fact("calibration", None)
        promise = f" --precision {calibration.precision:g}" if calibration.precision else ""
        log.warning(
            "The probabilities and the threshold were calibrated for the old model, and have been "
            "reset. Run `pdml calibrate%s` again.",
            promise,
        )
    return len(lost)


def update_approximate(folder: Path, wanted: bool | None, model: Model) -> None:
    """Add or delete the approximate index, and build it again if the gallery has outgrown it."""
    with reading(folder) as store:
        if not store.fact("approximate") and not wanted:
            return
        facts, is_empty = store.approximate(), not len(store)
        added = store.value("SELECT seq FROM sqlite_sequence WHERE name = 'vectors'")
    if wanted is False or is_empty:
        with writing(folder) as store:
            store.set_fact("approximate", None if wanted is False else {"stale": True})
        (folder / APPROXIMATE_FILE).unlink(missing_ok=True)
        return
    if not facts or added - facts["added"] > _GROWTH * facts["images"]:
        gallery = Follower(folder, exact=True, model=model).current()
        ids = gallery.table["vector"].to_numpy()
        shortlists, recall = Shortlists.build(model.metric, gallery.embeddings, ids)
        facts = {"added": added, "images": len(gallery), "recall": recall}
        with writing(folder) as store:
            require_model(store, model.identity)
            try:
                shortlists.worker.call(Lists.write, (folder / APPROXIMATE_FILE).absolute())
            except PdmlError as error:
                raise PdmlError(f"the images are indexed, but {error}") from None
            store.set_fact("approximate", facts)
    log.info(
        "The approximate search found %.1f%% of the exact top ten, measured at %d images.",
        *(100 * facts["recall"], facts["images"]),
    )


def _report(folder: Path, listings: list[Listing], embedded: int, dropped: int) -> None:
    items = [item for each in listings for item in each.items if item.content]
    labels = sorted({item.label for item in items if item.label})
    found = f"{len(labels):,} labels, such as {labels[0]!r}" if labels else "no labels"
    log.info("Found %s images with %s.", f"{len(items):,}", found)
    if out := sorted({key[0] for each in listings for key in each.out}):
        log.info(
            "%d of them stay out, because you removed or rejected them, such as %s. To bring one "
            "back, index it by name.",
            *(len(out), out[0]),
        )
    with reading(folder) as store:
        count = f"{len(store):,}"
        log.info("%s holds %s images: %d embedded, %d dropped.", folder, count, embedded, dropped)
        if len(store) and (calibration := Calibration.stored_in(store)):
            contents, names = zip(
                *store.run("SELECT content, label FROM items WHERE label IS NOT NULL"), strict=True
            )
            table = pd.DataFrame({"content": content_numbers(contents), "label": names})
            for warning in calibration.warnings(table):
                log.warning(warning)


def _mention_newer_model(folder: Path, model: Model) -> None:
    if not has_model(DEFAULT_MODEL):
        return
    ours, theirs = ((each / WEIGHTS).stat().st_mtime for each in (folder / "model", DEFAULT_MODEL))
    weights = read_json(DEFAULT_MODEL / DESCRIPTION).get("weights_sha256")
    if theirs > ours and weights != model.description["weights_sha256"]:
        log.warning(
            "%s is newer than the gallery's own model, which was used. To move to it, run "
            "`pdml reindex --gallery %s --model %s`.",
            *(DEFAULT_MODEL, folder, DEFAULT_MODEL),
        )
