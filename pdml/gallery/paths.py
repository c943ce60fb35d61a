"""Telling whether two paths are one file, and whether a missing file is gone for good."""

import os
from pathlib import Path


def spellings(path: Path) -> list[str]:
    """The names under which a gallery may hold a path: with ever more of its links resolved.

    A source's own path is resolved, and the links inside it keep their names.
    """
    whole = Path(os.path.abspath(path))  # noqa: PTH100 (`resolve` would follow every link)
    starts = [*reversed(whole.parents), whole]
    return list(dict.fromkeys(str(each.resolve() / whole.relative_to(each)) for each in starts))


def is_gone(name: str) -> bool:
    """Whether a file is missing, and not just behind a link to a drive that is unplugged."""
    path = Path(name)
    return not path.exists() and not any(map(_leads_nowhere, [path, *path.parents]))


def _leads_nowhere(path: Path) -> bool:
    """Whether it is a link to nothing, or to the empty folder on which a drive is mounted."""
    return path.is_symlink() and not (path.is_dir() and any(path.iterdir()))
