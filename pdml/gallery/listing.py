"""What a source holds now, as the items of a gallery."""

import json
from dataclasses import dataclass
from pathlib import Path

from pdml.core.errors import PdmlError
from pdml.core.files import digest
from pdml.gallery.paths import is_gone, spellings
from pdml.gallery.store import Item, Items, Labels, Source, Store
from pdml.images.manifest import absolute, boxes
from pdml.sources.custom import TABLE_SUFFIXES, list_images
from pdml.sources.hashes import read_digests, stamp_of


@dataclass(frozen=True)
class Listing:
    source: Source
    path: str
    """What was listed: the source, or a part of a folder that was indexed before."""
    items: Items
    """Their `content` is "" if the file cannot be read."""
    has_labels: bool | None

    @classmethod
    def of(cls, path: Path, store: Store, has_labels: bool | None) -> "Listing":
        """A file whose size and times are as the store has them is not read."""
        source, name = _place(path, store.sources())
        is_part = name != source.path
        has_labels = source.has_labels if has_labels is None else has_labels
        root = Path(source.root) if is_part and source.root else None
        try:
            table, root = list_images(Path(name), Labels(store), root, has_labels)
        except PdmlError as error:
            raise PdmlError(f"{error}\nThe gallery is left as it was.") from None
        if not is_part:
            source = Source(name, str(root) if root else None, has_labels)
        paths = list(map(absolute, table["path"]))
        unread = [""] * len(paths)
        items = Item.listed(paths, boxes(table), table["label"], unread, map(stamp_of, paths))
        return cls(source, name, _with_contents(items, store), has_labels)

    def apply(self, store: Store, unreadable: set[Item]) -> int:
        """Bring the store in line with this listing, and count the images that it drops."""
        source, is_whole = self.source, self.path == self.source.path
        store.set_source(source)
        dropped, listed, arrived = 0, set(), set()
        for item in self.items:
            if item in unreadable:  # the old vector is better than none
                listed.update([] if is_gone(item.path) else [item[:3]])
                continue
            listed.add(item[:3])
            old = store.find(item)
            if old and not item.label and self.has_labels is not False:
                is_own = is_whole and store.sources_of(old) == {source.path}
                item = item if is_own else item._replace(label=old.label)
            store.put(item, source.path)
            if not old or old.content != item.content:
                arrived.add(item.content)
        for copies in map(store.with_content, arrived):  # a file that has moved leaves no row
            dropped += sum(store.delete(each) for each in copies if is_gone(each.path))
        for item in store.under(self.path):
            dropped += item[:3] not in listed and is_gone(item.path) and store.delete(item)
        # A table says what it no longer holds. A folder's file that is still there stays.
        for item in store.listed_by(source.path) if is_whole else []:
            if item[:3] not in listed and (source.root is None or item.box != "null"):
                dropped += store.unlist(item, source.path)
        return dropped


def _place(path: Path, sources: dict[str, Source]) -> tuple[Source, str]:
    """The outermost indexed folder that holds the path, or else its own source; and its name."""
    for name in spellings(path) if path.suffix.lower() not in TABLE_SUFFIXES else []:
        for parent in map(str, reversed(Path(name).parents)):
            if parent in sources:
                return sources[parent], name
    name = str(path.resolve())
    return sources.get(name, Source(name)), name


def _with_contents(items: Items, store: Store) -> Items:
    for row, item in enumerate(items):
        if item.stamp and (old := store.find(item)) and old.stamp == item.stamp:
            items[row] = item._replace(content=old.content)
    hashes = read_digests(list({item.path for item in items if not item.content}))
    for row, item in enumerate(items):
        if not item.content and hashes[item.path]:
            items[row] = item._replace(content=digest(hashes[item.path], json.loads(item.box)))
    return items
