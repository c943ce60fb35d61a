"""What a source holds now, as the items of a gallery."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pandas as pd

from pdml.core.errors import PdmlError
from pdml.core.files import digest
from pdml.gallery.paths import is_gone, spellings
from pdml.gallery.store import Item, Items, Labels, Source, Store
from pdml.images.manifest import absolute, boxes
from pdml.sources.custom import TABLE_SUFFIXES, list_images
from pdml.sources.folders import role_of
from pdml.sources.hashes import read_digests, stamp_of


@dataclass(frozen=True)
class Listing:
    source: str
    path: str
    """What was listed: the source, or a part of a folder that was indexed before."""
    items: Items
    """Their `content` is "" if the file cannot be read."""
    remembered: Source | None
    """What the store should keep of the path."""

    @classmethod
    def of(cls, path: Path, store: Store, has_labels: bool | None) -> "Listing":
        """A file whose size and times are as the store has them is not read."""
        sources = store.sources()
        source, name = _place(path, sources)
        choice = sources.get(name, source).has_labels if has_labels is None else has_labels
        try:
            table, root = _list(Path(name), source, Labels(store), choice)
        except PdmlError as error:
            is_of_labels = (
                choice is not False and Path(name).is_dir() and "no images" not in str(error)
            )
            advice = " To index without labels, pass --no-labels." if is_of_labels else ""
            raise PdmlError(f"{error}{advice}\nThe gallery is left as it was.") from None
        paths = list(map(absolute, table["path"]))
        others = [each for each in sources.values() if each.path.startswith(f"{name}/")]
        plain = tuple(f"{each.path}/" for each in others if each.has_labels is False)
        labels = [
            "" if p.startswith(plain) else x for p, x in zip(paths, table["label"], strict=True)
        ]
        items = Item.listed(paths, boxes(table), labels, [""] * len(paths), map(stamp_of, paths))
        is_kept = name == source.path or has_labels is not None
        remembered = Source(name, str(root) if root else None, choice) if is_kept else None
        return cls(
            source.path, name, _by_known_names(_with_contents(items, store), store), remembered
        )

    def apply(self, store: Store, unreadable: set[Item]) -> int:
        """Bring the store in line with this listing, and count the images that it drops."""
        if self.remembered:
            store.set_source(self.remembered)
        listed, arrivals = set(), {}
        for item in self.items:
            if item not in unreadable:
                if not (old := store.find(item)) or old.content != item.content:
                    arrivals[item.content] = item
                store.put(item, self.source)
            if item not in unreadable or not is_gone(item.path):  # an old vector beats none
                listed.add(item[:3])
        # A file that has moved leaves no row behind, unless only that row has its label.
        left = [
            copy
            for item in arrivals.values()
            for copy in store.with_content(item.content)
            if item.label or not copy.label
        ]
        gone = {i for i in left + store.under(self.path) if i[:3] not in listed and is_gone(i.path)}
        return sum(map(store.delete, gone)) + self._unlist_others(store, listed)

    def _unlist_others(self, store: Store, listed: set[tuple]) -> int:
        """A table says what it no longer holds. A folder's file stays until it is gone."""
        if self.path != self.source or self.remembered is None:
            return 0
        others = [item for item in store.listed_by(self.source) if item[:3] not in listed]
        is_table = self.remembered.root is None

        def stays(item: Item) -> bool:
            if not item.path.startswith(f"{self.path}/"):
                return False
            is_unplugged = not Path(item.path).exists()  # those that are gone have been deleted
            return is_unplugged or (not is_table and item.box == "null")

        return sum(store.unlist(item, self.source) for item in others if not stays(item))


def _list(
    path: Path, source: Source, known: Labels, has_labels: bool | None
) -> tuple[pd.DataFrame, Path | None]:
    """A part gets the labels that it has in its whole source, which is listed only if need be."""
    if str(path) == source.path or has_labels is False or not path.exists():
        return list_images(path, known, None, has_labels)
    if source.root and path.parent.is_relative_to(source.root):
        root = Path(source.root)
        if not role_of(path.relative_to(root).parts[0]):
            return list_images(path, known, root, has_labels)
    table, whole_root = list_images(Path(source.path), known, None, has_labels)
    table = table[[Path(absolute(each)).is_relative_to(path) for each in table["path"]]]
    if table.empty:
        raise PdmlError(f"{path} holds no images that {source.path} lists")
    return table, whole_root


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


def _by_known_names(items: Items, store: Store) -> Items:
    """A file that the store holds under another name, by way of a link, keeps that name."""
    own = {item.path for item in items}

    @cache
    def names(content: str) -> dict[Path, str]:
        copies = [each.path for each in store.with_content(content) if each.path not in own]
        return {Path(name).resolve(): name for name in copies}

    def renamed(item: Item) -> Item:
        if not names(item.content) or store.find(item):
            return item
        return item._replace(path=names(item.content).get(Path(item.path).resolve(), item.path))

    return list(map(renamed, items))
