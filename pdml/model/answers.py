"""A gallery's answer to a query, and the one function that makes answers from neighbours."""

from collections.abc import Sequence
from dataclasses import dataclass, field, is_dataclass
from typing import Any

import pandas as pd
from pydantic.json_schema import SkipJsonSchema
from torch import Tensor

from pdml.confidence.evidence import LABELS, Classes, Groups, evidence_for, merge_neighbours
from pdml.confidence.posterior import Posterior
from pdml.images.reading import Box
from pdml.network.embeddings import Embeddings
from pdml.network.metric import Metric
from pdml.retrieval.search import Neighbours

_NOT_IN_JSON = ("row", "positions", "evidence")
_IN_JSON_IF_SET = ("box", "error", "sequence", "queries", "in_gallery")


@dataclass(frozen=True)
class Match:
    rank: int
    path: str
    label: str | None
    distance: float
    box: Box | None = None
    row: SkipJsonSchema[int] = field(default=0, repr=False)
    """Its row in the gallery's table."""


@dataclass(frozen=True)
class Label:
    label: str
    probability: float
    match: Match
    """The label's nearest image."""


@dataclass(frozen=True)
class Answer:
    query: str
    """The image's path, or its number among the queries. For a sequence, its first image's."""
    label: str | None = None
    """The first of `labels` if it is likely enough. None means "no match"."""
    labels: list[Label] = field(default_factory=list)
    """The likeliest labels, best first."""
    unknown: float | None = None
    """The probability that the gallery lacks the query's class."""
    confidence: float | None = None
    """The probability that the first of `matches` is of the query's class."""
    matches: list[Match] = field(default_factory=list)
    error: str | None = None
    """Why the query could not be read."""
    sequence: str | None = None
    """The name that the query's photographs share, if they were given one."""
    queries: list[str] = field(default_factory=list)
    """All the photographs of that sequence."""
    in_gallery: bool = False
    """Whether the query's own file is in the gallery. It was left out of the search."""
    positions: SkipJsonSchema[list[int]] = field(default_factory=list, repr=False, compare=False)
    """Which of the given images this answers, counted from 0."""
    evidence: SkipJsonSchema[Any] = field(default=None, repr=False, compare=False)
    """The `Evidence` from which the probabilities came."""

    def as_json(self) -> dict[str, Any]:
        return _as_json(self)

    def why_no_label(self, threshold: float) -> str:
        """A phrase for the user, given the gallery's threshold. It is empty if there is a label."""
        if self.label or self.error:
            return "" if self.label else "the image could not be read"
        if not self.labels:
            return "no gallery image near it has a label"
        if threshold > 1:
            return "the gallery gives no labels until `pdml calibrate` is run again"
        best = self.labels[0]
        if self.unknown is not None and self.unknown >= best.probability:
            return f"it is more likely missing from the gallery than {best.label}"
        return f"{best.label} has {best.probability:.1%}, and a label needs {threshold:.1%}"


def _as_json(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_json, value))
    if not is_dataclass(value):
        return value
    return {
        key: _as_json(each)
        for key, each in vars(value).items()
        if key not in _NOT_IN_JSON and (each or key not in _IN_JSON_IF_SET)
    }


def make_answers(
    names: Sequence[str],
    metric: Metric,
    items: Embeddings,
    found: Neighbours,
    k: int,
    table: pd.DataFrame,
    classes: Classes,
    posterior: Posterior,
    groups: Groups | None = None,
    sequences: Tensor | None = None,
) -> list[Answer]:
    """An answer for each name, with k of the neighbours `found` among a gallery's rows `table`.

    `groups` and `sequences` are as for `evidence_for`. With sequences there is a name for each.
    """
    evidence = evidence_for(metric, items, classes, groups, found, sequences)
    belief = posterior(evidence)
    found = found if sequences is None else merge_neighbours(found, sequences)
    distances, indices = found.distances.numpy(), found.indices.numpy()
    paths, labels, boxes = (table[name].to_numpy() for name in ("path", "label", "box"))

    def match(query: int, rank: int) -> Match:
        row, distance = int(indices[query, rank]), float(distances[query, rank])
        box = boxes[row] and tuple(boxes[row])
        return Match(rank + 1, paths[row], labels[row] or None, distance, box, row)

    def answer(query: int) -> Answer:
        probabilities, columns = belief.labels[query].topk(LABELS)
        ranks = evidence.ranks[query, columns].tolist()
        likeliest = [
            Label(labels[indices[query, rank]], probability, match(query, rank))
            for rank, probability in zip(ranks, probabilities.tolist(), strict=True)
            if probability
        ]
        shown = int(found.distances[query, :k].isfinite().sum())
        return Answer(
            names[query],
            likeliest[0].label if belief.is_answered[query] else None,
            likeliest,
            belief.unknown[query].item(),
            belief.confidence[query].item(),
            [match(query, rank) for rank in range(shown)],
            evidence=evidence[query : query + 1],
        )

    return list(map(answer, range(len(names))))
