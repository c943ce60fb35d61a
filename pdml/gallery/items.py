"""An image as a gallery knows it: where it lies, its label, and a hash of its content."""

from collections import Counter
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
import pandas as pd

from pdml.core.files import digest
from pdml.images.manifest import absolute, boxes
from pdml.images.reading import Box
from pdml.sources.hashes import stamped_hashes


class Item(NamedTuple):
    """A file, or a box in one."""

    path: str
    box: Box | None = None
    repeat: int | None = 0
    """How many earlier rows of its CSV have the same path and box. See also `Store.set_aside`."""
    label: str = ""
    sequence: str = ""
    content: str = ""
    """A hash of the file's bytes and the box, or "" if the file cannot be read."""
    stamp: str = ""
    """The file's size and times when it was hashed, or "" if they are not known."""
    id: int | None = None
    vector: int | None = None
    """The number of its stored embedding."""

    @property
    def key(self) -> tuple[str, Box | None, int | None]:
        """What tells it from the gallery's other images."""
        return self.path, self.box, self.repeat

    @property
    def size(self) -> int | None:
        """The file's size in bytes, if the stamp has it."""
        return int(self.stamp.split()[0]) if self.stamp else None


def items_of(table: pd.DataFrame) -> list[Item]:
    """The rows of a listing, which needs only a `path` column."""
    labels, sequences = (table.get(name, [""] * len(table)) for name in ("label", "sequence"))
    rows = zip(map(absolute, table["path"]), boxes(table), labels, sequences, strict=True)
    seen: Counter[tuple] = Counter()
    items = []
    for path, box, label, sequence in rows:
        items.append(Item(path, box, seen[path, box], label, sequence))
        seen[path, box] += 1
    return items


def identified(
    items: list[Item], remembered: Callable[[Item], Item | None] = lambda _: None
) -> list[Item]:
    """The items with their `content` and `stamp`. A file that is as `remembered` is not read."""
    known = [(old.stamp, old.content) if old else ("", "") for old in map(remembered, items)]
    hashes = stamped_hashes(
        [item.path for item in items], known, lambda row, sha256: digest(sha256, items[row].box)
    )
    return [
        item._replace(stamp=stamp, content=content)
        for item, (stamp, content) in zip(items, hashes, strict=True)
    ]


def refreshed(items: list[Item]) -> list[Item]:
    """Identified items as their files are now. Only a file whose stamp has changed is read."""
    return identified(items, lambda item: item)


def content_numbers(contents: Iterable[str | bytes]) -> np.ndarray:
    """Content hashes as 64-bit numbers, as a loaded gallery's table holds them."""
    return np.fromiter((int(content or "0", 16) for content in contents), np.uint64)
