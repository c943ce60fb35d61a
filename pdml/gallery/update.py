"""One run of `index` or `reindex`: list, embed what is new, and change the gallery at once."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import pandas as pd

from pdml.core.errors import PdmlError
from pdml.gallery.calibration import Calibration
from pdml.gallery.database import reading
from pdml.gallery.embedding import adopt_model, embed_into, require_model, writing_for
from pdml.gallery.items import Item, content_numbers
from pdml.gallery.listing import Listing, list_moved_boxes
from pdml.gallery.paths import Disk
from pdml.gallery.removals import purge_approximate
from pdml.gallery.rescan import Rescan
from pdml.gallery.sql import as_text
from pdml.gallery.store import Store
from pdml.gallery.vectors import Vectors, is_any_released, read_thumbnail
from pdml.images.reading import read_image
from pdml.model.model import Model

log = logging.getLogger(__name__)

_ATTEMPTS = 5  # a run starts again if a file changes under it, or another run drops its vectors


def update(
    folder: Path,
    model: Model,
    list_all: Callable[[Store, Disk], list[Listing]],
    skip_unreadable: bool,
    drop_missing: bool,
    is_reindex: bool = False,
) -> None:
    """Bring a gallery up to date. Other writers wait only while its changes are stored.

    Args:
        list_all: makes the listings from a view of the gallery.
        is_reindex: move the gallery to `model` if that is not its own, and embed again the images
            that were stored before format 3.
    """
    embedded = 0
    for _ in range(_ATTEMPTS):
        with reading(folder, missing_ok=True) as store:
            disk, vectors = store.disk(), Vectors(store, model.identity)
            listings, newest = list_all(store, disk), store.value("SELECT max(id) FROM items") or 0
            boxes = list_moved_boxes(store, [item for each in listings for item in each.items])
            listings.append(Listing(None, None, boxes))
            wanted = [i for each in listings for i in _wanted(each, store, disk, drop_missing)]
            lacking = [
                item
                for item in {item.content or item.path: item for item in wanted}.values()
                if vectors.read(item.content, model.shape) is None
                or (is_reindex and not read_thumbnail(store, vectors.find(item.content)))
            ]
        failed = _embed(folder, lacking, model, skip_unreadable)
        embedded += len(lacking) - len(failed)
        usable = [item for item in wanted if (item.content or item.path) not in failed]
        if failed and not usable:
            raise PdmlError(f"none of the images in {listings[0].path or folder} could be read")
        with writing_for(folder, model) as store:
            vectors = Vectors(store, model.identity)
            is_switch = store.fact("model") != model.identity
            if not is_reindex:
                require_model(store, model.identity)
            others = store.items("id > ? AND label IS NOT NULL", newest) if is_switch else []
            if not all(vectors.find(item.content) for item in usable + others):
                continue
            adopt_model(store, model)
            usable += [item for each in listings for item in each.items if item.key in each.out]
            dropped = Rescan(store, disk, usable, newest, drop_missing).apply(listings)
            if is_switch:
                dropped += _leave_old_model(store, drop_missing)
            has_lost_vectors = is_any_released(store)
            break
    else:
        raise PdmlError("the images keep changing while they are read: try again later")
    if (has_lost_vectors or is_reindex) and not is_switch:  # `reindex` also makes up for a kill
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


def _embed(folder: Path, items: list[Item], model: Model, skip_unreadable: bool) -> set[str]:
    """Store the items' vectors. Returns the contents, or else paths, of those that were skipped."""
    skipped = set()
    for item, error in embed_into(folder, items, model):
        if not skip_unreadable:
            problems = [str(error), *_problems(items[items.index(item) + 1 :])]
            raise PdmlError(
                f"{len(problems)} images cannot be used. Repair or remove them, or pass "
                "--skip-unreadable.\n  " + "\n  ".join(problems)
            )
        log.warning("skipped %s", error)
        skipped.add(item.content or item.path)
    return skipped


def _problems(items: list[Item]) -> Iterator[str]:
    for item in items:
        try:
            read_image(item.path, item.box)
        except PdmlError as error:
            yield str(error)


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
        _mention_spellings(store, labels)
        if len(store) and (calibration := Calibration.stored_in(store)):
            rows = store.raw("SELECT content, label FROM items WHERE label IS NOT NULL")
            contents, names = zip(*rows, strict=True)
            table = pd.DataFrame(
                {"content": content_numbers(contents), "label": map(as_text, names)}
            )
            for warning in calibration.warnings(table):
                log.warning(warning)


def _mention_spellings(store: Store, labels: list[str]) -> None:
    """Two people may have spelt one label in two ways. Only they can tell whether it is one."""
    known = {name for (name,) in store.run("SELECT DISTINCT label FROM items WHERE label > ?", "")}
    spellings = defaultdict(list)
    for name in [*(each for each in labels if each in known), *sorted(known.difference(labels))]:
        spellings[re.sub("[ _-]", "", name.casefold())].append(name)
    if alike := [names for names in spellings.values() if len(names) > 1 and names[0] in labels]:
        log.warning(
            "%r and %r are different labels. If they mean the same, merge them in `pdml review`.",
            *alike[0][:2],
        )
