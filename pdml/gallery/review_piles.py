"""Encounters that can be decided together, after a glance."""

from collections.abc import Sequence

import numpy as np
import torch
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from pdml.confidence.evidence import Classes, evidence_for
from pdml.gallery.review import Review
from pdml.gallery.review_reading import Encounter
from pdml.model.answers import Answer

SURE = 0.9
"""The probability from which an answer is sure."""
_ALWAYS_ALIKE = 0.05  # the least limit, or a burst of near copies would set one that splits it


def sure_piles(
    encounters: Sequence[Encounter], answers: Sequence[Answer]
) -> dict[str, list[Encounter]]:
    """The encounters with a sure answer, by its label."""
    piles: dict[str, list[Encounter]] = {}
    for encounter, answer in zip(encounters, answers, strict=True):
        if answer.label and answer.labels[0].probability >= SURE:
            piles.setdefault(answer.label, []).append(encounter)
    return piles


def unmatched_piles(review: Review, encounters: Sequence[Encounter]) -> list[list[Encounter]]:
    """Groups of the encounters with no match that probably show one thing, the largest first.

    They are clustered by average linkage. The limit comes from the encounters whose nearest other
    probably shows the same thing: it is the upper quartile of those distances.
    """
    answers = review.answers(encounters)
    unmatched = [each for each, answer in zip(encounters, answers, strict=True) if not answer.label]
    if len(unmatched) < 2:
        return []
    model, rows = review.gallery().model, torch.arange(len(unmatched))
    items = review.reader.inbox.embeddings([each.items[0] for each in unmatched])
    evidence = evidence_for(model.metric, items, Classes.of(None, items), groups=(rows, rows))
    is_pair = model.posterior(evidence).confidence > 0.5
    if not is_pair.any():
        return []
    distances = model.distance(items, items).clamp_min(0)
    limit = distances[rows, evidence.indices[:, 0]][is_pair].quantile(0.75).item()
    tree = linkage(squareform(distances.numpy(), checks=False), "average")
    numbers = fcluster(tree, max(limit, _ALWAYS_ALIKE), "distance")
    piles = [[unmatched[row] for row in np.flatnonzero(numbers == n)] for n in np.unique(numbers)]
    return sorted((pile for pile in piles if len(pile) > 1), key=len, reverse=True)
