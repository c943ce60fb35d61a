"""Making a gallery, and bringing it up to date."""

import logging
from collections.abc import Iterable
from pathlib import Path

from pdml.core.files import read_json
from pdml.gallery.approximate_file import update_approximate
from pdml.gallery.database import reading, writing
from pdml.gallery.embedding import require_model, writing_for
from pdml.gallery.folder import FORMAT_1_FILE, has_gallery, model_for, require_gallery
from pdml.gallery.items import Item
from pdml.gallery.listing import Listing, list_others, list_source, source_of
from pdml.gallery.loading import stored_model
from pdml.gallery.paths import Disk
from pdml.gallery.store import Store
from pdml.gallery.update import update
from pdml.images.manifest import any_file_name
from pdml.model.model import Model, load
from pdml.network.folder import DEFAULT_MODEL, DESCRIPTION, WEIGHTS, has_model
from pdml.sources.custom import kind_of
from pdml.sources.walk import NoImages

log = logging.getLogger(__name__)


@any_file_name()
def index(
    images: str | Path,
    out: str | Path,
    model: Model | str | Path | None = None,
    *,
    labels: bool | None = None,
    exclude: str | Iterable[str] = (),
    approximate: bool | None = None,
    skip_unreadable: bool = False,
    drop_missing: bool = False,
    device: str = "auto",
) -> None:
    """Embed a folder, CSV or image into the gallery `out`, reusing all that has not changed.

    Readers see all of the change at once, or none of it. Other sources' images stay.

    Args:
        model: a model or its folder. By default the gallery's own, or else `data/model`.
        labels: whether the folders' names are labels. The gallery remembers it.
        exclude: patterns of files and folders to leave out. They add to those that the gallery
            remembers for this source, and "" makes it forget those.
        approximate: True adds a faiss index for fast search, and False deletes it.
        drop_missing: drop missing images even if they seem offline, or are most of the source.
    """
    folder, patterns = Path(out), [exclude] if isinstance(exclude, str) else list(exclude)
    used = _prepare(folder, model, device)

    def list_all(store: Store, _: Disk) -> list[Listing]:
        require_model(store, used.identity)
        return [list_source(Path(images), store, True, labels, patterns)]

    update(folder, used, list_all, skip_unreadable, drop_missing)
    update_approximate(folder, approximate, used)
    if model is None:
        _mention_newer_model(folder, used)


@any_file_name()
def reindex(
    gallery: str | Path,
    model: Model | str | Path | None = None,
    *,
    skip_unreadable: bool = False,
    drop_missing: bool = False,
    device: str = "auto",
) -> None:
    """Index every source of a gallery again, in one transaction. All decisions stay.

    Args:
        model: a model or its folder, to which the gallery moves. By default it keeps its own, and
            embeds only new content and the images that were stored before format 3.
        drop_missing: as for `index`. Offline images cannot move to another model without it.
    """
    require_gallery(folder := Path(gallery))
    used = _prepare(folder, model, device)

    def list_all(store: Store, disk: Disk) -> list[Listing]:
        listings = []
        for path in _outermost(store):
            if path.is_dir() or kind_of(path) == "table":
                try:
                    listings.append(list_source(path, store, is_named=False))
                except NoImages as error:
                    log.warning("%s", error)
            elif not store.find(Item(str(path))):
                disk.mounts.add(str(path))  # a folder that is missing as a whole counts as offline
        return [*listings, list_others(store, listings)]

    update(folder, used, list_all, skip_unreadable, drop_missing, is_reindex=True)
    with writing(folder) as store:  # which also puts a new model's folder in its place
        for path in _outermost(store):
            if not path.exists() and not store.listed_by(str(path)):
                store.run("DELETE FROM sources WHERE path = ?", str(path))
        for number, name in store.run("SELECT rowid, path FROM inbox"):
            if not Path(name).exists():
                store.run("DELETE FROM inbox WHERE rowid = ?", number)
    update_approximate(folder, None, used)
    if model is None:
        _mention_newer_model(folder, used)


def create(folder: Path, model: Model) -> None:
    """Make an empty gallery, unless there is one of this model."""
    with writing_for(folder, model) as store:
        require_model(store, model.identity)


def _outermost(store: Store) -> list[Path]:
    """The sources, without those that are parts of an indexed folder."""
    sources = store.sources()
    return [Path(name) for name in sources if source_of(Path(name), sources)[0].path == name]


def _prepare(folder: Path, model: Model | str | Path | None, device: str) -> Model:
    """Load the model. A gallery that has moved, or is of format 1, is brought up to date once."""
    own = None
    if has_gallery(folder):
        is_old = (folder / FORMAT_1_FILE).exists()
        with writing(folder) if is_old else reading(folder, missing_ok=True) as store:
            has_moved = bool(store.move)
            if model is None and store.fact("model"):
                own = stored_model(store, device)
        if has_moved:
            with writing(folder):
                pass
    return own or (model if isinstance(model, Model) else load(model or model_for(folder), device))


def _mention_newer_model(folder: Path, model: Model) -> None:
    if not has_model(DEFAULT_MODEL):
        return
    ours, theirs = ((each / WEIGHTS).stat().st_mtime for each in (folder / "model", DEFAULT_MODEL))
    weights = read_json(DEFAULT_MODEL / DESCRIPTION).get("weights_sha256")
    if theirs > ours and weights != model.description["weights_sha256"]:
        log.warning(
            "%s is newer than the gallery's own model, which was used. To move to it, run "
            "`pdml reindex --gallery %s --model %s`.",
            *(DEFAULT_MODEL, folder, DEFAULT_MODEL),
        )
