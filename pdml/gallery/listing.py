"""What a source holds now, as the items of a gallery. Nothing here changes the gallery."""

import glob
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import pandas as pd

from pdml.core.errors import PdmlError
from pdml.gallery.items import Item, identified, items_of, refreshed
from pdml.gallery.paths import file_identity, is_under, spellings
from pdml.gallery.removals import FOLDERS, stays_out
from pdml.gallery.store import Labels, Source, Store
from pdml.images.manifest import absolute
from pdml.sources.custom import UnclearLabels, kind_of, list_images
from pdml.sources.folders import label_of, role_of, tidy
from pdml.sources.hashes import stamp_of
from pdml.sources.walk import Skip, is_hidden


@dataclass(frozen=True)
class Listing:
    source: str | None
    """None for the gallery's images that no other listing covers, such as those of a review."""
    path: str | None
    """What was listed: the source, or a part of a folder that was indexed before."""
    items: list[Item]
    out: set[tuple] = field(default_factory=set)
    """The keys of the items that the user has removed or rejected."""
    remembered: Source | None = None
    """The settings that the store should keep for the path."""
    named: str | None = None
    """The path, if the user gave it. That ends its removal."""
    overrules: bool = False
    """Whether the user asked for these labels, so that even unchanged ones win over others'."""
    skip: Skip | None = None


def list_source(
    path: Path,
    store: Store,
    is_named: bool,
    has_labels: bool | None = None,
    exclude: Sequence[str] = (),
) -> Listing:
    """A folder, CSV or file, with the settings that the gallery remembers for it and new ones."""
    sources = store.sources()
    source, name = source_of(path, sources)
    own = sources[name] = _with_options(sources.get(name, Source(name)), has_labels, exclude)
    nested = [each for each in sources.values() if is_under(each.path, source.path)]
    choices = {each.path: each.has_labels for each in nested if each.has_labels is not None}
    choice = choices.get(max((each for each in choices if is_under(name, each)), default=""))
    skip = _excluder(nested)
    try:
        table, root = _list(Path(name), source, Labels(store), choice, skip)
    except UnclearLabels as error:
        raise PdmlError(f"{error} To index without labels, pass --no-labels.") from None
    items = items_of(table[table["is_gallery"]] if "is_gallery" in table else table)
    if root and choice is not False and not has_labels:
        items = _with_recorded_labels(items, name, source, store)
    if source.root and not any(item.label for item in items):
        root = Path(source.root)  # a folder without labels stays so when the gallery gains some
    unlabelled = [each for each in choices if not choices[each] and each.startswith(f"{name}/")]
    removed = [each for each in store.fact(FOLDERS) or [] if not is_under(name, each)]
    items = [
        item._replace(label="") if is_under(item.path, *unlabelled) else item
        for item in items
        if not is_under(item.path, *removed) or store.find(item)
    ]
    items, named = by_known_names(identified(items, store.find), store), name if is_named else None
    rows = store.items("label IS NULL")
    is_kept = name == source.path or has_labels is not None or bool(exclude)
    return Listing(
        source.path,
        name,
        items,
        out={row.key for row in rows if stays_out(store, row, named)} & {i.key for i in items},
        remembered=own._replace(root=str(root) if root else None) if is_kept else None,
        named=named,
        overrules=is_named and (kind_of(Path(name)) == "table" or bool(has_labels)),
        skip=skip,
    )


def list_others(store: Store, listings: list[Listing]) -> Listing:
    """The gallery's images that stay although none of the listings has them."""
    listed = {item.key for each in listings for item in each.items}
    sources = {each.source for each in listings}
    decided = {number for (number,) in store.run("SELECT item FROM decisions")}
    items = [
        item
        for item in store.items("repeat IS NOT NULL")
        if item.key not in listed and not stays_out(store, item, None)
        if item.id in decided or not sources.issuperset(store.labels_by_source(item))
    ]
    return Listing(None, None, refreshed(items))


def list_moved_boxes(store: Store, files: list[Item]) -> list[Item]:
    """The boxes that a review drew on some of these files, when they had other names."""
    boxes = store.reviewed("box != ?", "null")
    moved = [each for each in boxes if stamp_of(each.path) != each.stamp]
    paths: dict[int | None, list[str]] = defaultdict(list)
    for file in (each for each in files if moved and each.content):
        paths[file.size].append(file.path)
    found = identified([Item(path, each.box) for each in moved for path in paths[each.size]])
    contents = {each.content for each in moved}
    return [each for each in found if each.content in contents]


def source_of(path: Path, sources: dict[str, Source]) -> tuple[Source, str]:
    """The outermost indexed folder whose scan reaches the path, and the path's name in it.

    A path that no scan reaches is a source of its own.
    """
    for name in spellings(path) if kind_of(path) != "table" else []:
        for parent in map(str, reversed(Path(name).parents)):
            if parent in sources and not any(map(is_hidden, Path(name).relative_to(parent).parts)):
                skip = _excluder([sources[parent]])
                if not (skip and skip(Path(name))):
                    return sources[parent], name
    name = str(path.resolve())
    return sources.get(name, Source(name, root="")), name


def _with_options(source: Source, has_labels: bool | None, exclude: Sequence[str]) -> Source:
    patterns = [] if "" in exclude else list(source.exclude)
    patterns += [_from_source(each, source.path) for each in exclude if Path(each).parts]
    choice = source.has_labels if has_labels is None else has_labels
    return source._replace(has_labels=choice, exclude=tuple(dict.fromkeys(patterns)))


def _from_source(pattern: str, source: str) -> str:
    """A path that leads into the source is kept from there on, so that the source can move."""
    inside = [each for each in spellings(Path(pattern)) if each.startswith(f"{source}/")]
    is_path = inside and len(Path(pattern).parts) > 1
    return inside[0].removeprefix(f"{source}/") if is_path else pattern


def _excluder(sources: list[Source]) -> Skip | None:
    """A pattern matches the end of a file's path, or of a folder's path inside the source."""
    rules = [(Path(each.path), pattern) for each in sources for pattern in each.exclude]

    def skip(path: Path) -> bool:
        return any(
            each.match(pattern) or each.match(glob.escape(pattern))
            for source, pattern in rules
            if path.is_relative_to(source) or source.is_file()
            for each in (path, *path.parents)
            if not source.is_relative_to(each)
        )

    return skip if rules else None


def _list(
    path: Path, source: Source, known: Labels, has_labels: bool | None, skip: Skip | None
) -> tuple[pd.DataFrame, Path | None]:
    """A part gets the labels that it has in its whole source, which is listed only if need be."""
    if str(path) == source.path or has_labels is False or not path.exists():
        return list_images(path, known, None, has_labels, skip)
    if source.root and path != Path(source.root) and path.is_relative_to(source.root):
        root = Path(source.root)
        if not role_of(path.relative_to(root).parts[0]):
            return list_images(path, known, root, has_labels, skip)
    table, whole_root = list_images(Path(source.path), known, None, has_labels, skip)
    table = table[[is_under(absolute(each), str(path)) for each in table["path"]]]
    if table.empty:
        raise PdmlError(f"{path} holds no images that {source.path} lists")
    return table, whole_root


def _with_recorded_labels(items: list[Item], name: str, source: Source, store: Store) -> list[Item]:
    """A folder keeps the label that it was given, and a new one is named as its neighbours are."""
    start = name if name == source.path else str(Path(name).parent)
    sql = """SELECT path, listings.label FROM items CROSS JOIN listings ON item = id
        WHERE (path = ? OR path > ? AND path < ?) AND source = ?"""
    rows = store.run(sql, start, f"{start}/", f"{start}0", source.path)
    if source.root is None:
        labels = dict(rows)
        if any(labels.get(item.path, item.label) != item.label for item in items):
            raise PdmlError(
                f"a CSV in {source.path} gave its labels, but is gone or no longer lists labelled "
                "images. Repair it, or pass --labels to take the folders' names as labels."
            )
        return items
    recorded = {source.root: ""}
    for path, label in rows:
        if not recorded.get(_folder(path)) and (not label or Path(path).exists()):
            recorded[_folder(path)] = label and tidy(label)
    roots = {Path(each).parents[label.count("/")] for each, label in recorded.items() if label}
    guessed = {_folder(item.path): item.label for item in items}
    # A lone folder without a label becomes a class once a second class appears beside it.
    has_grown = any(label and recorded.get(each) != "" for each, label in guessed.items())

    @cache
    def label_for(folder: str) -> str:
        if recorded.get(folder) or (folder in recorded and not has_grown):
            return recorded[folder]
        root = next((each for each in Path(folder).parents if each in roots), None)
        return label_of(Path(folder), root) if root else guessed[folder]

    return [item._replace(label=label_for(_folder(item.path))) for item in items]


def _folder(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def by_known_names(items: list[Item], store: Store) -> list[Item]:
    """A file that the store holds under another name, by way of a link, keeps that name."""
    own, disk = {item.path for item in items}, store.disk()

    @cache
    def names(content: str) -> dict[tuple | None, str]:
        rows = store.items("content = ? ORDER BY label IS NOT NULL", content)  # removed ones first
        copies = [each.path for each in rows if each.path not in own]
        return {file_identity(name): name for name in copies if disk.has(name)}

    def renamed(item: Item) -> Item:
        if not names(item.content) or store.find(item):
            return item
        return item._replace(path=names(item.content).get(file_identity(item.path), item.path))

    return list(map(renamed, items))
