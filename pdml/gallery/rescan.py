"""Bringing a store in line with listings: folders say what exists, and decisions stay."""

import logging
from collections import defaultdict
from itertools import chain
from pathlib import Path

import numpy as np

from pdml.core.errors import PdmlError
from pdml.gallery.items import Item, refreshed
from pdml.gallery.listing import Listing
from pdml.gallery.paths import Disk
from pdml.gallery.removals import FOLDERS, restore
from pdml.gallery.store import Labels, Store
from pdml.gallery.vectors import read_thumbnail
from pdml.sources.custom import kind_of
from pdml.sources.walk import is_hidden
from pdml.splitting.copies import THUMBNAIL, matching

log = logging.getLogger(__name__)

_FEW = 5  # images that a run may drop without --drop-missing, however small their source is


class Rescan:
    """One run's changes, inside a transaction.

    Args:
        usable: the listed items that have a vector, or need none because the user removed them.
        newest: the highest row number when the listings were made. Later rows are another run's.
    """

    def __init__(
        self, store: Store, disk: Disk, usable: list[Item], newest: int, drop_missing: bool
    ) -> None:
        self.store, self.disk, self.newest, self.drop_missing = store, disk, newest, drop_missing
        self.usable = {item.key: item for item in usable}
        self.offline: dict[int | None, Item] = {}
        self.moved: set[int | None] = set()
        self.reviewed = {row.id: row.content for row in store.reviewed()}
        self.decided = {number for (number,) in store.run("SELECT item FROM decisions")}
        self.strangers: dict[int | None, Item] = {}
        """Rows whose file is now another photograph. Cameras reuse names."""

    def apply(self, listings: list[Listing]) -> int:
        """Returns how many images have left the gallery."""
        store = self.store
        held = [self._held(listing) for listing in listings]
        targets = self._follow_moves(listings)
        for listing in listings:
            self._put(listing)
        for number in {*targets, *self.moved, *self.strangers}:
            store.settle(number)
        lost = list(chain.from_iterable(map(self._drop, listings, held)))
        store.remember_mounts(item for item in self.usable.values() if item.content)
        if self.offline:
            log.warning(
                "%d images are offline, such as %s, and stay in the gallery. If they are gone for "
                "good, pass --drop-missing.",
                *(len(self.offline), next(iter(self.offline.values())).path),
            )
        if gone := [row.path for row in lost if row.id in self.reviewed]:
            log.warning(
                "%d photographs that you labelled in a review are gone from their place, such as "
                "%s. If you moved them, index or review their new folder, and the labels follow.",
                *(len(gone), gone[0]),
            )
        return len(lost)

    def _held(self, listing: Listing) -> list[Item]:
        """The gallery's images that the listing is responsible for."""
        if listing.source is None or listing.path is None:
            rows = list(filter(None, map(self.store.find, listing.items)))
        else:
            rows = self.store.under(listing.path)
            rows += self.store.listed_by(listing.source) if listing.path == listing.source else []
        return [row for row in dict.fromkeys(rows) if row.vector and (row.id or 0) <= self.newest]

    def _follow_moves(self, listings: list[Listing]) -> set[int | None]:
        """Decisions go with a photograph to its new name, and not to another under its old one.

        Returns the rows of the new names.
        """
        store = self.store
        moves = [
            (old, new)
            for content, arrivals in self._arrivals(listings).items()
            for old, (new, source) in zip(
                self._departures(content), arrivals.values(), strict=False
            )
            if not self._would_lose_label(old, new, source)
        ]
        self.moved = {old.id for old, _ in moves}
        overwritten = [row for _, new in moves if (row := store.find(new))]
        for row in dict.fromkeys([*self.strangers.values(), *overwritten]):
            if row.id in self.decided and row.id not in self.moved:
                store.set_aside(row)
        targets = {old.id: store.save(new).id for old, new in moves}
        for number, old_row in store.run("SELECT id, item FROM decisions") if moves else []:
            if old_row in targets:
                store.run("UPDATE decisions SET item = ? WHERE id = ?", targets[old_row], number)
        for old, _ in moves:
            if old.key not in self.usable:
                store.drop(old)
        return set(targets.values())

    def _arrivals(self, listings: list[Listing]) -> dict[str, dict]:
        """For each content, the items and sources that have it under a new name, by their keys.

        A copy of a reviewed photograph counts as new, to inherit when the inbox is emptied.
        """
        arrivals: dict[str, dict] = defaultdict(dict)
        reviewed = set(self.reviewed.values())
        for listing in listings:
            for item in listing.items:
                if item.key not in self.usable or not item.content:
                    continue
                old = self.store.find(item)
                is_new = old is None or old.content != item.content
                if is_new or (old and old.content in reviewed and old.id not in self.decided):
                    arrivals[item.content][item.key] = item, listing.source
                if is_new and old and old.id in self.decided and self._is_stranger(old, item):
                    self.strangers[old.id] = old
        return arrivals

    def _is_stranger(self, old: Item, new: Item) -> bool:
        """Whether a changed file is another photograph. One that a source labels was edited."""
        labels = self.store.labels_by_source(old)
        if any(labels.values()):
            return False
        numbers = old.vector, self.store.vectors.find(new.content)
        first, second = (read_thumbnail(self.store, number) for number in numbers)
        if not (first and second):
            return not labels
        return not len(matching(np.array([[0, 1]]), np.frombuffer(first + second, THUMBNAIL)))

    def _departures(self, content: str) -> list[Item]:
        return list(filter(self._has_left, self.store.items("content = ?", content)))

    def _has_left(self, old: Item) -> bool:
        if old.repeat is None:
            return True
        now = refreshed([old])[0] if old.id in self.reviewed else self.usable.get(old.key)
        if now and now.content:
            return now.content != old.content
        return not self.disk.has(old.path) and not self.disk.is_unplugged(old.path)

    def _would_lose_label(self, old: Item, new: Item, source: str | None) -> bool:
        """A copy does not replace an image whose label it lacks, if that image may come back."""
        return any(
            other != source
            and label not in ("", new.label)
            and not (new.label and Path(other).exists())
            for other, label in self.store.labels_by_source(old).items()
        )

    def _put(self, listing: Listing) -> None:
        store = self.store
        if listing.remembered:
            store.set_source(listing.remembered)
        if listing.named in (removed := store.fact(FOLDERS) or []):
            store.set_fact(FOLDERS, [each for each in removed if each != listing.named])
        since = {label: self._since(listing, label) for label in {i.label for i in listing.items}}
        for item in listing.items:
            if item.key not in self.usable or not item.content:
                continue
            if listing.source is None:
                if store.find(item):
                    store.settle(store.save(item).id)
                continue
            if listing.named and (row := store.find(item)) and row.label is None:
                restore(store, row, listing.named)
            store.put(item, listing.source, since[item.label], listing.overrules)

    def _since(self, listing: Listing, label: str) -> int:
        """From which decision on renames apply to a label that the source now gives.

        A folder's new image follows the folder's others. Otherwise a name that is in use means that
        class, and one that was renamed means the class that it became.
        """
        sql = "SELECT since FROM listings WHERE source = ? AND label = ?"
        is_folder = not listing.remembered or listing.remembered.root is not None
        if is_folder and (since := self.store.value(sql, listing.source, label)) is not None:
            return since
        return self.store.last_decision() if label in Labels(self.store) else 0

    def _drop(self, listing: Listing, held: list[Item]) -> list[Item]:
        """Drop what the listing's source no longer has, unless that is much of it. Return it."""
        store, listed = self.store, {item.key for item in listing.items}
        held = [row for row in held if row.id not in self.moved]
        is_table = listing.source and kind_of(Path(listing.source)) == "table"
        absent = [row for row in held if row.key not in self.usable]
        for row in absent:
            if row.key not in listed and (is_table or self.disk.has(row.path)):
                store.unlist(row, listing.source or "")
            elif not self.disk.has(row.path):  # an unreadable file keeps its old vector
                if self.drop_missing or not self.disk.is_offline(row.path):
                    store.drop(row)
                else:
                    self.offline[row.id] = row
        lost = [
            row
            for row in absent + [each for each in held if each.id in self.strangers]
            if row.label is not None and not store.items("id = ? AND label IS NOT NULL", row.id)
        ]
        unasked = [row.path for row in lost if not _is_left_out(row.path, listing)]
        if len(unasked) > _FEW and not self.drop_missing:
            rest = store.value("SELECT count(*) FROM listings WHERE source = ?", listing.source)
            total = rest + len(lost) if listing.source else len(held)
            if len(unasked) > total / 2:
                raise PdmlError(
                    f"{len(unasked):,} of the {total:,} images from {listing.source or 'reviews'} "
                    f"would leave the gallery, such as {unasked[0]}. If a drive is offline, "
                    "connect it. If they are meant to go, pass --drop-missing."
                )
        return lost


def _is_left_out(path: str, listing: Listing) -> bool:
    """Whether the user's --exclude, or a recycle bin's name, is why an image is not listed."""
    _, is_inside, rest = path.partition(f"{listing.path}/")
    is_in_bin = is_inside and any(map(is_hidden, Path(rest).parts))
    return bool(is_in_bin or (listing.skip and listing.skip(Path(path))))
