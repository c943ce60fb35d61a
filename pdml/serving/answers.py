"""What a gallery says of a query, and the one way from neighbours to that."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import pandas as pd

from pdml.confidence.evidence import Classes
from pdml.confidence.posterior import Belief
from pdml.images.reading import Box
from pdml.retrieval.search import Neighbours

LABELS = 5
"""The most labels that an answer lists."""


@dataclass(frozen=True)
class Match:
    rank: int
    path: str
    label: str | None
    distance: float
    box: Box | None = None


@dataclass(frozen=True)
class Label:
    label: str
    probability: float


@dataclass(frozen=True)
class Answer:
    """With a model that has no confidence, it has only `query` and `matches`."""

    query: str
    """The image's path, or its number among the queries."""
    label: str | None = None
    """The first of `labels` if it is likely enough; None is "no match"."""
    labels: list[Label] = field(default_factory=list)
    """The likeliest labels, best first."""
    unknown: float | None = None
    """The probability that the gallery lacks the query's class."""
    confidence: float | None = None
    """The probability that the first of `matches` is of the query's class."""
    matches: list[Match] = field(default_factory=list)
    error: str | None = None
    """Why the query could not be read."""

    def as_json(self) -> dict[str, Any]:
        """The same keys, but for a `box` or `error` that is None."""

        def present(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
            return {key: value for key, value in pairs if value or key not in ("box", "error")}

        return asdict(self, dict_factory=present)


def make_answers(
    names: Sequence[str],
    table: pd.DataFrame,
    found: Neighbours,
    classes: Classes,
    belief: Belief | None,
    threshold: float,
) -> Iterator[Answer]:
    """An answer for each query, with all that was `found` among the gallery's rows `table`."""
    columns = [table[name].to_numpy() for name in ("path", "label", "box")]
    for number, name in enumerate(names):
        rows, distances = found.indices[number].numpy(), found.distances[number].tolist()
        cells = zip(*(column[rows] for column in columns), distances, strict=True)
        matches = [
            Match(rank, path, label or None, distance, box and tuple(box))
            for rank, (path, label, box, distance) in enumerate(cells, 1)
        ]
        if belief is None:
            yield Answer(name, matches=matches)
            continue
        probabilities, places = belief.labels[number].topk(LABELS)
        numbers = classes.numbers[belief.evidence.indices[number, places]].tolist()
        ranked = zip(numbers, probabilities.tolist(), strict=True)
        labels = [Label(classes.names[n], probability) for n, probability in ranked if probability]
        label = labels[0].label if labels and labels[0].probability >= threshold else None
        unknown, confidence = belief.unknown[number].item(), belief.confidence[number].item()
        yield Answer(name, label, labels, unknown, confidence, matches)
