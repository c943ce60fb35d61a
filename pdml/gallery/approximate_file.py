"""Keeping a gallery's stored approximate index up to date."""

import logging
from pathlib import Path

from pdml.core.errors import PdmlError
from pdml.gallery.approximate import Shortlists
from pdml.gallery.database import reading, writing
from pdml.gallery.embedding import require_model
from pdml.gallery.faiss_worker import Lists
from pdml.gallery.folder import APPROXIMATE_FILE
from pdml.gallery.loading import Follower
from pdml.model.model import Model

log = logging.getLogger(__name__)

_GROWTH = 0.25  # of a gallery, after which its approximate index is built again


def update_approximate(folder: Path, wanted: bool | None, model: Model) -> None:
    """Add or delete the approximate index, and build it again if the gallery has outgrown it."""
    with reading(folder) as store:
        if not store.fact("approximate") and not wanted:
            return
        facts, is_empty = store.approximate(), not len(store)
        added = store.value("SELECT seq FROM sqlite_sequence WHERE name = 'vectors'")
    if wanted is False or is_empty:
        with writing(folder) as store:
            store.set_fact("approximate", None if wanted is False else {"stale": True})
        (folder / APPROXIMATE_FILE).unlink(missing_ok=True)
        return
    if not facts or added - facts["added"] > _GROWTH * facts["images"]:
        gallery = Follower(folder, exact=True, model=model).current()
        ids = gallery.table["vector"].to_numpy()
        shortlists, recall = Shortlists.build(model.metric, gallery.embeddings, ids)
        facts = {"added": added, "images": len(gallery), "recall": recall}
        with writing(folder) as store:
            require_model(store, model.identity)
            try:
                shortlists.worker.call(Lists.write, (folder / APPROXIMATE_FILE).absolute())
            except PdmlError as error:
                raise PdmlError(f"the images are indexed, but {error}") from None
            store.set_fact("approximate", facts)
    log.info(
        "The approximate search found %.1f%% of the exact top ten, measured at %d images.",
        *(100 * facts["recall"], facts["images"]),
    )
