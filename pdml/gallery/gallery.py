"""A gallery in memory."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from pdml.confidence.evidence import NEIGHBOURS, Classes
from pdml.confidence.posterior import Posterior
from pdml.core.errors import PdmlError
from pdml.gallery.approximate import Shortlists
from pdml.gallery.calibration import Calibration
from pdml.gallery.database import damaged, reading
from pdml.gallery.store import Store
from pdml.images.reading import Box, Source, as_sources
from pdml.models.embeddings import Embeddings
from pdml.retrieval.search import Neighbours, search
from pdml.serving.answers import Answer, make_answers
from pdml.serving.model import Model, load


@dataclass(frozen=True, eq=False)
class Gallery(Embeddings):
    """Embedded images, with the model that embedded them. A slice of one is a gallery too."""

    table: pd.DataFrame
    """Each image's `path`, `label`, `box`, and the `id` and `vector` under which it is stored."""
    model: Model
    calibration: Calibration | None = None
    sources: Sequence[str] = ()
    """The folders and tables that were indexed."""
    shortlists: Shortlists | None = None

    @property
    def paths(self) -> list[str]:
        return self.table["path"].tolist()

    @property
    def labels(self) -> list[str] | None:
        """Each image's label, or None unless every image has one."""
        labels = self.table["label"].tolist()
        return labels if all(labels) else None

    @cached_property
    def classes(self) -> Classes:
        return Classes.of(self.table["label"], self)

    @property
    def posterior(self) -> Posterior | None:
        """As `pdml calibrate` fitted it, or else the model's."""
        return self.calibration.posterior if self.calibration else self.model.posterior

    def __getitem__(self, index: Any) -> Embeddings:
        chosen, rows = super().__getitem__(index), torch.arange(len(self))[index]
        if rows.ndim > 1:
            return chosen
        table = self.table.iloc[rows.reshape(-1).numpy()].reset_index(drop=True)
        return replace(self, **chosen.tensors(), table=table, shortlists=None)  # type: ignore[arg-type]

    def query(
        self,
        images: Source | Iterable[Source] | Embeddings,
        k: int = 5,
        *,
        absent_share: float | None = None,
        boxes: Sequence[Box | None] | None = None,
        skip_unreadable: bool = False,
    ) -> list[Answer]:
        """An answer for each image, or each embedding, with its k nearest matches.

        Args:
            absent_share: the share of queries that you expect the gallery to have no match for.
            boxes: for each image, the part to ask with.
            skip_unreadable: answer an unreadable image with its `error`, and go on.
        """
        if k < 1:
            raise PdmlError("a search needs k of at least 1")
        posterior = self.posterior and self.posterior.assuming(absent_share)

        def answer(names: list[str], items: Embeddings) -> list[Answer]:
            found = self.neighbours(items, max(k, NEIGHBOURS))
            metric, table = self.model.metric, self.table
            return make_answers(names, metric, items, found, k, table, self.classes, posterior)

        if isinstance(images, Embeddings):
            self.model.require_own(images)
            return answer(list(map(str, range(len(images)))), images)
        sources, answers = as_sources(images), []
        for rows, result in self.model.embed_batches(sources, boxes, "searching"):
            names = [_name(sources[row], row) for row in rows]
            if isinstance(result, Embeddings):
                answers += answer(names, result)
            elif skip_unreadable:
                answers.append(Answer(names[0], error=str(result)))
            else:
                raise result
        return answers

    def neighbours(self, items: Embeddings, k: int) -> Neighbours:
        """Exact, unless the gallery has an approximate index."""
        if self.shortlists:
            return self.shortlists.neighbours(items, k)
        return search(self.model.metric, items, self, k)


def _name(source: Source, number: int) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else str(number)


def load_gallery(folder: str | Path, device: str = "auto", exact: bool = False) -> Gallery:
    """Load what `pdml index` wrote. With `exact`, its approximate index is not used."""
    gallery = read_gallery(Path(folder), device, exact)
    if gallery.calibration:
        gallery.calibration.warn_if_outgrown(Counter(gallery.table["label"]))
    return gallery


def read_gallery(folder: Path, device: str, exact: bool = False) -> Gallery:
    with reading(folder) as store:
        model = load(folder / "model", device)
        store.run("BEGIN")  # so that no writer comes between the reads
        if store.fact("model") != model.identity:
            raise damaged(folder, "its model was replaced")
        if not len(store):
            raise PdmlError(f"the gallery in {folder} holds no images: add some with `pdml index`")
        try:
            items, table = _read_items(store, model)
            calibration = Calibration.stored_in(store)
        except ValueError as error:
            raise damaged(folder, error) from error
        sources, is_approximate = list(store.sources()), store.fact("approximate") and not exact
    shortlists = None
    if is_approximate:
        shortlists = Shortlists.read(folder, model.metric, items, table["vector"].to_numpy())
    fields = items.levels, items.spreads, items.kappa
    return Gallery(*fields, table, model, calibration, sources, shortlists, maker=model.identity)


def _read_items(store: Store, model: Model) -> tuple[Embeddings, pd.DataFrame]:
    """A batch at a time, so that the vectors are in memory only once."""
    count, start, (levels, size) = len(store), 0, model.shape
    floats = np.empty((count, (2 * levels - 1) * size + 1), np.float32)
    table = {name: np.empty(count, object) for name in ("path", "label", "box")}
    table |= {name: np.empty(count, np.int64) for name in ("id", "vector")}
    for columns, batch in store.batches():
        rows, start = slice(start, start + len(batch)), start + len(batch)
        floats[rows] = batch
        for name, values in columns.items():
            table[name][rows] = np.fromiter(values, table[name].dtype)
    if start < count:
        raise ValueError("vectors are missing")
    series = {name: pd.Series(values, dtype=values.dtype) for name, values in table.items()}
    return Embeddings.from_floats(floats, model.shape), pd.DataFrame(series)
