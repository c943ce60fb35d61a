"""Copies of a gallery for use elsewhere: a backup, its labels, and its model."""

import logging
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import pandas as pd

from pdml.core.errors import PdmlError
from pdml.core.files import atomic
from pdml.core.spreadsheet import write_spreadsheet
from pdml.gallery.database import reading
from pdml.gallery.folder import APPROXIMATE_FILE, FILE, model_in, refuse_to_overwrite
from pdml.gallery.loading import read_table
from pdml.images.manifest import BOX_COLUMNS, any_file_name
from pdml.model import export
from pdml.model.model import load
from pdml.network.folder import DESCRIPTION, WEIGHTS

log = logging.getLogger(__name__)


def backup(gallery: str | Path, out: str | Path) -> None:
    """Copy a gallery to the new folder `out`, as it is at one moment, even during a write."""
    folder, target = Path(gallery), Path(out)
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise PdmlError(f"{target} exists already: give a new folder for the backup")
    if target.resolve().is_relative_to(folder.resolve()):
        raise PdmlError(f"{target} lies inside the gallery: give another folder for the backup")
    with reading(folder) as store, atomic(target) as partial:
        (partial / "model").mkdir(parents=True)
        for name in (WEIGHTS, DESCRIPTION):
            shutil.copyfile(model_in(folder, store.fact("model")) / name, partial / "model" / name)
        with suppress(FileNotFoundError):
            shutil.copyfile(folder / APPROXIMATE_FILE, partial / APPROXIMATE_FILE)
        if load(partial / "model", "cpu").identity != store.fact("model"):
            raise PdmlError(f"the model of {folder} changed during the backup: try again")
        with closing(sqlite3.connect(partial / FILE)) as copy:
            store.connection.backup(copy)


@any_file_name()
def export_labels(gallery: str | Path, out: str | Path) -> int:
    """Write a gallery's labelled images to a CSV that `dataset.path` accepts, and count them."""
    with reading(Path(gallery)) as store:
        table, sources = read_table(store), list(store.sources())
    refuse_to_overwrite(Path(out), [*sources, *table["path"]])
    if (parent := str(Path(out).resolve().parent)) in sources:
        raise PdmlError(
            f"a CSV in {parent} would replace the labels of that indexed folder: write it elsewhere"
        )
    table = table[table["label"] != ""]
    is_text = ~(table["path"] + table["label"]).str.contains("[\udc80-\udcff\n]")
    if not is_text.all():
        name = table["path"][is_text.idxmin()]
        log.warning("A CSV cannot hold the names of %d images, such as %r.", (~is_text).sum(), name)
    if (table := table[is_text]).empty:
        raise PdmlError(f"the gallery in {gallery} has no labelled images")
    rows = table[["path", "label", *(["sequence"] if table["sequence"].any() else [])]]
    if table["box"].notna().any():
        edges = [box or [None] * 4 for box in table["box"]]
        rows = rows.join(pd.DataFrame(edges, table.index, BOX_COLUMNS, dtype="Int64"))
    write_spreadsheet(rows, Path(out))
    return len(rows)


def export_onnx(model: str | Path, out: str | Path) -> None:
    """Write the embedding of the model in a folder as an ONNX graph."""
    refuse_to_overwrite(Path(out), [Path(model, name) for name in (WEIGHTS, DESCRIPTION)])
    export.export_onnx(load(model, "cpu").network, Path(out))
