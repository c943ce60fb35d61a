"""Reading an inbox in the background, so that its review can begin at once."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from pdml.core.files import digest
from pdml.gallery.inbox import Inbox
from pdml.gallery.items import Item, items_of
from pdml.gallery.loading import Follower
from pdml.sources.custom import list_images

_CHUNK = 8  # encounters that are read at once


@dataclass(frozen=True)
class Encounter:
    """One photograph, or the photographs that share a `sequence`."""

    key: str
    """A hash of their contents, which is the same in every run."""
    items: tuple[Item, ...]

    @property
    def takes_box(self) -> bool:
        return len(self.items) == 1 and self.items[0].box is None


def list_inbox(source: Path) -> list[list[Item]]:
    """The images of each encounter in a folder or a CSV. No image is opened."""
    groups: dict[object, list[Item]] = {}
    for item in items_of(list_images(source, has_labels=False)[0]):
        groups.setdefault(item.sequence or (item.path, item.box), []).append(item)
    return list(groups.values())


class Reader:
    """Hashes and embeds the encounters in order, unless the gallery remembers them."""

    def __init__(self, groups: list[list[Item]], follower: Follower) -> None:
        self.groups, self._follower, self._thread = groups, follower, ThreadPoolExecutor(1)
        self.encounters: dict[str, Encounter] = {}
        """Those that have been read so far, by key."""
        self.photographs: dict[str, Item] = {}
        """Their images, by content."""
        self.unreadable: list[str] = []
        """What is wrong with each file that could not be read."""
        self.recovered = 0
        """How many images were labelled when they lay elsewhere."""
        chunks = (groups[start : start + _CHUNK] for start in range(0, len(groups), _CHUNK))
        self._chunks = [self._thread.submit(self._read, chunk) for chunk in chunks]

    def read(self, wait: bool) -> Iterator[Encounter]:
        """The encounters in order: all of them, or without `wait` those that are ready."""
        for chunk in self._chunks:
            if not wait and not chunk.done():
                return
            yield from chunk.result()

    def close(self) -> None:
        self._thread.shutdown(cancel_futures=True)

    @property
    def inbox(self) -> Inbox:
        """For the model that the gallery has now."""
        return Inbox(self._follower.folder, self._follower.current().model)

    def _read(self, groups: list[list[Item]]) -> list[Encounter]:
        """An encounter with no readable image has no items."""
        inbox = self.inbox
        items = inbox.identify([item for group in groups for item in group])
        errors = inbox.embed(items)
        self.unreadable += map(str, errors.values())
        found, encounters = {item.key: item for item in items if item not in errors}, []
        self.recovered += inbox.recover(list(found.values()))
        for group in groups:
            distinct = {found[i.key].content: found[i.key] for i in group if i.key in found}
            encounters.append(Encounter(digest(*distinct), tuple(distinct.values())))
            self.photographs |= distinct
            if distinct:
                self.encounters.setdefault(encounters[-1].key, encounters[-1])
        return encounters
