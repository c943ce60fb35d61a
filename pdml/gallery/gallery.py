"""A gallery in memory."""

import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pdml.confidence.evidence import Classes
from pdml.confidence.posterior import Posterior
from pdml.confidence.records import encode_record
from pdml.core.errors import PdmlError
from pdml.gallery.approximate import Shortlists
from pdml.gallery.calibration import Calibration
from pdml.gallery.own_files import leave_out, own_rows
from pdml.images.reading import Box, Source, as_sources
from pdml.model.answers import Answer, make_answers
from pdml.model.model import Embedded, LabelledEmbeddings, Model
from pdml.network.embeddings import Embeddings, HoldsEmbeddings
from pdml.retrieval.search import Neighbours, search

_SPARE = 20  # neighbours beyond k, which replace those from a query's own file

Batch = tuple[list[int], Embeddings | PdmlError]


@dataclass(frozen=True, eq=False)
class Gallery(LabelledEmbeddings):
    """Embedded images, with the model that embedded them. A slice of a gallery is a gallery."""

    folder: Path
    embeddings: Embeddings
    table: pd.DataFrame
    """Each image's `path`, `label`, `box`, `sequence` and `content` hash, and its ids."""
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
    def posterior(self) -> Posterior:
        """The probabilities as `pdml calibrate` fitted them, or else as the model has them."""
        return self.calibration.posterior if self.calibration else self.model.posterior

    @property
    def threshold(self) -> float:
        """The probability that a label needs, to be given as the answer."""
        return self.posterior.threshold

    @cached_property
    def warnings(self) -> list[str]:
        """What users should know before they trust its answers, as whole sentences."""
        return self.calibration.warnings(self.table) if self.calibration else []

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
        sequences: Sequence[str | None] | None = None,
        files: Sequence[Source] | None = None,
        skip_unreadable: bool = False,
    ) -> list[Answer]:
        """An answer for each image, or each embedding, with its k nearest matches.

        An image that is in the gallery does not find its own file.

        Args:
            absent_share: the share of queries that you expect the gallery to have no match for.
            boxes: for each image, the part to search with.
            sequences: a name for each image, or None. Images that share a name show one thing, and
                get one answer, which stands at the position of the first of them.
            files: with embeddings, what each was made from, so that it does not find its own file.
            skip_unreadable: answer an unreadable image with its `error`, and go on.
        """
        if k < 1:
            raise PdmlError("a search needs k of at least 1")
        posterior = self.posterior.assuming(absent_share)
        batches: Iterable[Batch]
        if isinstance(images, Embeddings | HoldsEmbeddings):
            sources: list[Any] = [None] * len(images) if files is None else list(files)
            batches = [(list(range(len(images))), self.model.own(images))]
        else:
            sources = as_sources(images)
            batches = self.model.embed_batches(self.model.pixels(sources, boxes), "searching")
        names = [None] * len(sources) if sequences is None else list(sequences)
        if len(names) != len(sources):
            raise PdmlError(f"there are {len(names)} sequences for {len(sources)} images")
        answers = []
        for rows, result in _whole_sequences(batches, number_sequences(names)):
            if isinstance(result, Embeddings):
                queries = [_Query(row, sources[row], names[row]) for row in rows]
                answers += self._answers(queries, result, k, posterior)
            elif skip_unreadable:
                name = _Query(rows[0], sources[rows[0]], None).name
                answers.append(Answer(name, error=str(result), positions=rows))
            else:
                raise result
        return sorted(answers, key=lambda answer: answer.positions)

    def record(self, answer: Answer) -> bytes:
        """What `pdml calibrate` needs of one of this gallery's answers, once its truth is known."""
        contents = self.table["content"].iloc[answer.evidence.indices[0].numpy()]
        return encode_record(answer.evidence, contents.tolist())

    def neighbours(self, items: Embeddings, k: int) -> Neighbours:
        """The k nearest images. The search is exact unless there is an approximate index."""
        if self.shortlists:
            return self.shortlists.neighbours(items, k)
        return search(self.model.metric, items, self.embeddings, k)

    def _answers(
        self, queries: list["_Query"], items: Embeddings, k: int, posterior: Posterior
    ) -> list[Answer]:
        found = self.neighbours(items, max(k + _SPARE, self.classes.search_depth))
        sequences = number_sequences([query.sequence for query in queries])
        own = [
            own_rows(query.source, rows, self.vectors[rows] @ vector, self.table)
            for query, rows, vector in zip(queries, found.indices, items.vectors, strict=True)
        ]
        found, groups = leave_out(found, own, sequences, len(self))
        members = pd.Series(sequences).groupby(sequences.numpy()).indices.values()
        names = [queries[rows[0]].name for rows in members]
        metric, table, classes = self.model.metric, self.table, self.classes
        answers = make_answers(
            names, metric, items, found, k, table, classes, posterior, groups, sequences
        )
        for number, rows in enumerate(members):
            sequence = queries[rows[0]].sequence
            answers[number] = replace(
                answers[number],
                sequence=sequence or None,
                queries=[queries[row].name for row in rows] if sequence else [],
                in_gallery=any(own[row] for row in rows),
                positions=[queries[row].position for row in rows],
            )
        return answers


class _Query(NamedTuple):
    position: int
    source: Any
    sequence: str | None

    @property
    def name(self) -> str:
        return str(self.source if isinstance(self.source, str | os.PathLike) else self.position)


def number_sequences(names: Iterable[Any]) -> Tensor:
    """A number from 0 for each image, in order. Only images with the same name share one."""
    numbers: dict[Any, int] = {}
    keys = [(row,) if pd.isna(name) or name == "" else name for row, name in enumerate(names)]
    return torch.tensor([numbers.setdefault(key, len(numbers)) for key in keys], dtype=torch.long)


def _whole_sequences(batches: Iterable[Batch], sequences: Tensor) -> Iterator[Batch]:
    """The batches, with each image held back until the last of its sequence has been embedded."""
    last = {number: row for row, number in enumerate(sequences.tolist())}
    rows: list[int] = []
    held: list[Embeddings] = []
    for batch, result in batches:
        if isinstance(result, Embeddings):
            rows, held = rows + batch, [*held, result]
        else:
            yield batch, result
        is_ready = np.array([last[number] <= batch[-1] for number in sequences[rows].tolist()])
        if is_ready.any():
            items = Embeddings.concatenate(held)
            yield list(compress(rows, is_ready)), items[is_ready]
            rows, held = list(compress(rows, ~is_ready)), [items[~is_ready]]
