"""A user's labelled queries, read and searched for in a gallery."""

import logging
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from platformdirs import user_cache_path

from pdml.confidence.evidence import evidence_for
from pdml.confidence.fitting import Outcomes
from pdml.core.errors import PdmlError
from pdml.core.files import digest
from pdml.gallery.database import reading
from pdml.gallery.gallery import Gallery, number_sequences
from pdml.gallery.items import content_numbers
from pdml.images.manifest import any_file_name, boxes
from pdml.images.reading import read_image
from pdml.model.model import Model
from pdml.network.embeddings import Embeddings
from pdml.retrieval.search import Neighbours
from pdml.sources.custom import TABLE_SUFFIXES, list_images
from pdml.splitting.copies import THUMBNAIL, matching, thumbnail
from pdml.splitting.duplicates import with_pictures
from pdml.splitting.verify import verify_images

log = logging.getLogger(__name__)

_COMPARED = 3  # of a query's nearest images, to see whether it is a copy of one
_CACHED = 3  # sets of queries whose embeddings are kept


@dataclass(frozen=True)
class LabelledQueries:
    """A row for each sequence or single photograph."""

    outcomes: Outcomes
    labels: list[str]
    copies: int
    """How many photographs were left out as copies of a gallery image or of another query."""

    @classmethod
    def read(cls, source: Path, gallery: Gallery, skip_unreadable: bool) -> "LabelledQueries":
        """From a folder of labelled subfolders, or a CSV."""
        model, classes = gallery.model, gallery.classes
        rows = _labelled_rows(source, classes.names, skip_unreadable)
        items = _embed_once(model, rows)
        found = gallery.neighbours(items, classes.search_depth)
        pictures = with_pictures(rows)["picture"]
        is_copy = pictures.isin(pictures[_are_in_gallery(rows, found, gallery)])
        fresh = np.flatnonzero(~is_copy & ~pictures.duplicated())
        if not len(fresh):
            raise PdmlError("every query is a copy of a gallery image: use other photographs")
        names = [name and (name, label) for name, label in rows[["sequence", "label"]].to_numpy()]
        sequences = number_sequences(names[row] for row in fresh)
        found = Neighbours(found.distances[fresh], found.indices[fresh])
        evidence = evidence_for(model.metric, items[fresh], classes, None, found, sequences)
        firsts = rows.iloc[fresh[np.unique(sequences, return_index=True)[1]]]
        truth = torch.tensor(firsts["class"].to_numpy())
        is_right = (classes.numbers[evidence.indices] == truth[:, None]) & evidence.is_candidate
        outcomes = Outcomes(evidence, is_right, truth < 0)
        return cls(outcomes, firsts["label"].tolist(), len(rows) - len(fresh))


@any_file_name()
def list_queries(sources: Sequence[Path]) -> pd.DataFrame:
    """The `path`, `box` and `sequence` of images given one by one, or as folders and CSV files."""
    tables = []
    for source in sources:
        is_list = source.is_dir() or source.suffix.lower() in TABLE_SUFFIXES
        table = list_images(source, has_labels=False)[0] if is_list else {"path": [str(source)]}
        table = _query_rows(pd.DataFrame(table))
        if len(sources) > 1:  # two tables may use one name for two sequences
            table["sequence"] = [name and f"{source}: {name}" for name in table["sequence"]]
        tables.append(table.assign(box=boxes(table))[["path", "box", "sequence"]])
    return pd.concat(tables, ignore_index=True)


def _query_rows(listing: pd.DataFrame) -> pd.DataFrame:
    """The rows of a listing that are queries, each with a `sequence`, which may be empty."""
    if "is_query" in listing and (listing := listing[listing["is_query"]]).empty:
        raise PdmlError("the table has no queries: `is_query` is False in every row")
    return listing.assign(sequence=listing.get("sequence", ""))


def _labelled_rows(source: Path, names: list[str], skip_unreadable: bool) -> pd.DataFrame:
    """The readable queries, with the `class` of each: its position among the names, or −1."""
    listing = _query_rows(list_images(source, set(names))[0])
    if (unlabelled := listing["label"] == "").any():
        raise PdmlError(
            f"{listing['path'][unlabelled.idxmax()]} has no label. Put each query in a folder "
            "named for its class, or list them in a CSV with the columns path,label."
        )
    numbers = _class_numbers(listing["label"].unique().tolist(), names)
    listing["class"] = listing["label"].map(numbers)
    lacking = [label for label, number in numbers.items() if number < 0]
    if len(lacking) == len(numbers):
        raise PdmlError(
            f"no query has one of the gallery's labels. It has {names[:3] or 'none'}, and the "
            f"queries have {lacking[:3]}."
        )
    if lacking:
        shown = ", ".join(map(repr, lacking[:30])) + ", …" * (len(lacking) > 30)
        log.warning("The gallery lacks these labels, so their queries count as absent: %s", shown)
    rows, skipped = verify_images(listing, skip_unreadable, "pass --skip-unreadable")
    for message in skipped:
        log.warning("skipped %s", message)
    if rows.empty:
        raise PdmlError(f"none of the images in {source} could be read")
    return rows


def _class_numbers(labels: list[str], names: list[str]) -> dict[str, int]:
    """Each label's position among the names, whatever its letter case and spacing, or −1."""

    def plain(label: str) -> str:
        return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", label).casefold())

    spellings: dict[str, dict[str, int]] = {}
    for number, name in enumerate(names):
        spellings.setdefault(plain(name), {})[name] = number
    numbers = {}
    for label in labels:
        known = spellings.get(plain(label), {label: -1})
        if label not in known and len(known) > 1:
            raise PdmlError(f"the label {label!r} could be any of {list(known)}: spell it as one")
        numbers[label] = known.get(label, max(known.values()))
    return numbers


def _embed_once(model: Model, rows: pd.DataFrame) -> Embeddings:
    """The user's cache folder keeps the latest few sets, so that a second try need not embed."""
    folder = user_cache_path("pdml") / "queries"
    file = folder / digest(model.identity, rows["sha256"].tolist(), boxes(rows))
    with suppress(OSError):
        return Embeddings.load(file)
    items = model.embed(rows["path"], boxes(rows))
    with suppress(OSError):  # without a cache it is only slower
        items.save(file)
        for old in sorted(folder.glob("[!.]*"), key=lambda path: -path.stat().st_mtime)[_CACHED:]:
            old.unlink()
    return items


def _are_in_gallery(rows: pd.DataFrame, found: Neighbours, gallery: Gallery) -> np.ndarray:
    """Which queries have a gallery image's bytes, or are near-copies of one with their label."""
    nearest = found.indices[:, :_COMPARED]
    is_alike = gallery.classes.numbers[nearest].numpy() == rows["class"].to_numpy()[:, None]
    others, positions = np.unique(nearest.numpy()[is_alike], return_inverse=True)
    thumbnails = np.r_[np.stack(rows["thumbnail"].tolist()), _thumbnails(gallery, others)]
    near = matching(np.c_[is_alike.nonzero()[0], len(rows) + positions], thumbnails)[:, 0]
    contents = content_numbers(map(digest, rows["sha256"], boxes(rows)))
    is_identical = np.isin(contents, gallery.table["content"])
    return is_identical | np.isin(np.arange(len(rows)), near)


def _thumbnails(gallery: Gallery, rows: np.ndarray) -> np.ndarray:
    """An image indexed before format 3 has none stored, so its file is read if it can be."""
    table, thumbnails = gallery.table.iloc[rows], np.zeros(len(rows), THUMBNAIL)
    with reading(gallery.folder) as store:
        stored = store.thumbnails(table["content"].tolist())
    for row, image in enumerate(table.itertuples()):
        if image.content in stored:
            thumbnails[row] = np.frombuffer(stored[image.content], THUMBNAIL)[0]
        else:
            with suppress(PdmlError):
                thumbnails[row] = thumbnail(read_image(image.path, image.box))
    return thumbnails
