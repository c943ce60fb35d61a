"""Whether two paths name one file, and whether a missing file has moved, is offline or is gone."""

import os
import unicodedata
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from pdml.gallery.items import Item, identified

_VERIFIED = 100  # files that must match by content before a move is trusted by sizes alone


def spellings(path: Path) -> list[str]:
    """The names under which a gallery may hold a path, with more and more of its links resolved.

    A source's own path is stored resolved, while the links inside it keep their names.
    """
    whole = Path(os.path.abspath(path))  # noqa: PTH100 (`resolve` would follow every link)
    starts = [*reversed(whole.parents), whole]
    return list(dict.fromkeys(str(each.resolve() / whole.relative_to(each)) for each in starts))


def is_under(path: str, *folders: str) -> bool:
    """Whether a path is one of the folders, or lies inside one."""
    return any(path == each or path.startswith(f"{each.rstrip('/')}/") for each in folders)


def file_identity(name: str) -> tuple | None:
    """Equal for two names of one file, through a link or on a disk that ignores letter case."""
    try:
        path = Path(name).resolve()
        return path.stat().st_ino, unicodedata.normalize("NFC", str(path)).casefold()
    except (OSError, RuntimeError):
        return None


class Disk:
    """What is on disk now. It remembers the folders that it has read, so use one for each scan.

    Args:
        mounts: the folders on which a drive was mounted when its images were indexed.
    """

    def __init__(self, mounts: Iterable[str]) -> None:
        self.mounts, self._names = set(mounts), cache(_names_in)

    def has(self, name: str) -> bool:
        """Whether a file exists under exactly this name, even on a disk that ignores case."""
        path = Path(name)
        parts = [(each.name, self._names(each.parent)) for each in [path, *path.parents][:-1]]
        return path.exists() and all(names is None or part in names for part, names in parts)

    def is_unplugged(self, name: str) -> bool:
        """Whether a missing file lay behind a link or mount point that now leads nowhere."""
        return any(
            (each.is_symlink() and not self._names(each))
            or (str(each) in self.mounts and not os.path.ismount(each))
            for each in [Path(name), *Path(name).parents]
        )

    def is_offline(self, name: str) -> bool:
        """Also true if its folder is missing from an empty one, which looks like a mount point."""
        path = Path(name)
        nearest = next(each for each in path.parents if each.exists())
        return self.is_unplugged(name) or (nearest != path.parent and not self._names(nearest))

    def mounts_after(self, names: Iterable[str]) -> list[str]:
        """The known mount points, brought up to date along the paths of files that exist."""
        parents = {name.rpartition("/")[0] for name in names}
        folders = {str(each) for name in parents for each in Path(name, "file").parents} - {"/"}
        return sorted(self.mounts - folders | set(filter(os.path.ismount, folders)))


def _names_in(folder: Path) -> set[str] | None:
    try:
        return {entry.name for entry in folder.iterdir()}
    except OSError:
        return None


class Move:
    """A gallery's change of place, which its photographs may have shared. False if it has none."""

    def __init__(self, old: Path, new: Path) -> None:
        self.old, self.new = old, new
        self._matches, self._has_strangers = 0, False

    def __bool__(self) -> bool:
        return self.old != self.new

    def target(self, path: str) -> str:
        """Where a path would lie if it had moved with the gallery."""
        return os.path.normpath(self.new / os.path.relpath(path, self.old))

    def located(self, item: Item) -> str:
        """An image's path now: beside the gallery as before, if that file is the same image."""
        if (path := self.target(item.path)) == item.path or not Path(path).is_file():
            return item.path
        if item.size not in (None, Path(path).stat().st_size):
            return item.path
        if self._has_strangers or self._matches < _VERIFIED:
            if identified([item._replace(path=path)])[0].content != item.content:
                self._has_strangers = True
                return item.path
            self._matches += 1
        return path
