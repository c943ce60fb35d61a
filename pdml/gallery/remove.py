"""Taking images out of a gallery. It needs no model, and no file needs to exist any more."""

from collections.abc import Iterable
from pathlib import Path

from pdml.core.errors import PdmlError
from pdml.gallery.database import writing
from pdml.gallery.paths import spellings
from pdml.gallery.store import Item


def remove(paths: str | Path | Iterable[str | Path], gallery: str | Path) -> int:
    """Remove files, all under folders, or all that indexed tables list, and count the images."""
    with writing(Path(gallery)) as store:
        items = set()
        for path in map(Path, [paths] if isinstance(paths, str | Path) else paths):
            found: list[Item] = []
            for name in spellings(path):
                if not (found and Path(name) == path.resolve() and path.is_symlink()):  # its target
                    found += store.under(name) + store.listed_by(name)
                    store.forget_source(name)
            if not found:
                raise PdmlError(f"the gallery holds nothing from {path}, so nothing was removed")
            items.update(found)
        return sum(map(store.delete, items))
