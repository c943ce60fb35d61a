"""What a gallery says of a query, and the one way from neighbours to that."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

import pandas as pd
from pydantic.json_schema import SkipJsonSchema

from pdml.confidence.evidence import Classes, evidence_for
from pdml.confidence.posterior import Posterior
from pdml.images.reading import Box
from pdml.network.embeddings import Embeddings
from pdml.network.metric import Metric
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
    row: SkipJsonSchema[int] = field(default=0, repr=False)
    """Its place in the gallery. JSON leaves it out."""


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
            pairs = [pair for pair in pairs if pair[0] != "row"]
            return {key: value for key, value in pairs if value or key not in ("box", "error")}

        return asdict(self, dict_factory=present)


def make_answers(
    names: Sequence[str],
    metric: Metric,
    items: Embeddings,
    found: Neighbours,
    k: int,
    table: pd.DataFrame,
    classes: Classes,
    posterior: Posterior | None,
) -> list[Answer]:
    """An answer for each item, with k of the neighbours `found` among a gallery's rows `table`."""
    belief = posterior(evidence_for(metric, items, classes, found=found)) if posterior else None
    columns, answers = [table[name].to_numpy() for name in ("path", "label", "box")], []
    for number, name in enumerate(names):
        rows, distances = found.indices[number, :k].numpy(), found.distances[number, :k].tolist()
        cells = zip(*(column[rows] for column in columns), distances, rows.tolist(), strict=True)
        matches = [
            Match(rank, path, label or None, distance, box and tuple(box), row)
            for rank, (path, label, box, distance, row) in enumerate(cells, 1)
        ]
        if posterior is None or belief is None:
            answers.append(Answer(name, matches=matches))
            continue
        probabilities, places = belief.labels[number].topk(LABELS)
        numbers = classes.numbers[belief.evidence.indices[number, places]].tolist()
        ranked = zip(numbers, probabilities.tolist(), strict=True)
        labels = [Label(classes.names[n], probability) for n, probability in ranked if probability]
        is_sure = labels and labels[0].probability >= posterior.threshold
        label = labels[0].label if is_sure else None
        unknown, confidence = belief.unknown[number].item(), belief.confidence[number].item()
        answers.append(Answer(name, label, labels, unknown, confidence, matches))
    return answers
