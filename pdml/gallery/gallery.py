"""A gallery in memory."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from pdml.confidence.evidence import NEIGHBOURS, Classes
from pdml.confidence.posterior import Posterior
from pdml.core.errors import PdmlError
from pdml.gallery.approximate import Shortlists
from pdml.gallery.calibration import Calibration
from pdml.images.reading import Box, Source, as_sources
from pdml.model.answers import Answer, make_answers
from pdml.model.model import Embedded, LabelledEmbeddings, Model
from pdml.network.embeddings import Embeddings, HoldsEmbeddings
from pdml.retrieval.search import Neighbours, search


@dataclass(frozen=True, eq=False)
class Gallery(LabelledEmbeddings):
    """Embedded images, with the model that embedded them. A slice of one is a gallery too."""

    folder: Path
    embeddings: Embeddings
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
        return Classes.of(self.table["label"], self.embeddings)

    @property
    def posterior(self) -> Posterior | None:
        """As `pdml calibrate` fitted it, or else the model's."""
        return self.calibration.posterior if self.calibration else self.model.posterior

    def __getitem__(self, index: Any) -> "Gallery":
        rows = torch.arange(len(self))[index].reshape(-1)
        table = self.table.iloc[rows.numpy()].reset_index(drop=True)
        return replace(self, embeddings=self.embeddings[index], table=table, shortlists=None)

    def query(
        self,
        images: Source | Iterable[Source] | Embedded,
        k: int = 5,
        *,
        absent_share: float | None = None,
        boxes: Sequence[Box | None] | None = None,
        skip_unreadable: bool = False,
    ) -> list[Answer]:
        """An answer for each image, or each embedding, with its k nearest matches.

        Args:
            absent_share: the share of queries that you expect the gallery to have no match for.
            boxes: for each image, the part to search with.
            skip_unreadable: answer an unreadable image with its `error`, and go on.
        """
        if k < 1:
            raise PdmlError("a search needs k of at least 1")
        posterior = self.posterior and self.posterior.assuming(absent_share)

        def answer(names: list[str], items: Embeddings) -> list[Answer]:
            found = self.neighbours(items, max(k, NEIGHBOURS))
            metric, table = self.model.metric, self.table
            return make_answers(names, metric, items, found, k, table, self.classes, posterior)

        if isinstance(images, Embeddings | HoldsEmbeddings):
            return answer(list(map(str, range(len(images)))), self.model.own(images))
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
        return search(self.model.metric, items, self.embeddings, k)


def _name(source: Source, number: int) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else str(number)
