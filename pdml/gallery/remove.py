"""Taking images out of a gallery. It needs no model, and no file needs to exist any more."""

from collections.abc import Sequence
from pathlib import Path

from pdml.core.errors import PdmlError
from pdml.gallery.database import writing
from pdml.gallery.paths import spellings
from pdml.gallery.store import Item


def remove(paths: Sequence[Path], folder: Path) -> int:
    """Remove files, all under folders, or all that indexed tables list, and count the images."""
    with writing(folder) as store:
        items = set()
        for path in paths:
            found: list[Item] = []
            for name in spellings(path):
                if not (found and Path(name) == path.resolve() and path.is_symlink()):  # its target
                    found += store.under(name) + store.listed_by(name)
                    store.forget_source(name)
            if not found:
                raise PdmlError(f"the gallery holds nothing from {path}, so nothing was removed")
            items.update(found)
        return sum(map(store.delete, items))
