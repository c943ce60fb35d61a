"""Explaining a test set: chosen examples, and the faithfulness test over random pairs."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch
from tqdm import tqdm

from pdml.core.files import atomic
from pdml.core.runtime import full_precision
from pdml.explain import faithfulness
from pdml.explain.explanation import Explanation, Node, Pair
from pdml.explain.view import View
from pdml.images.loading import Pixels, as_floats
from pdml.models.embeddings import Embeddings
from pdml.models.network import Network
from pdml.retrieval.scores import Task
from pdml.retrieval.search import search
from pdml.toybirds import differing_regions


@dataclass(frozen=True)
class Triplet:
    """A query explained against the nearest image of its class and the nearest of another."""

    kind: Literal["match", "mistake"]
    """Whether the query's top match was right."""
    rows: tuple[int, int, int]
    """The query, the match and the non-match, as rows of the test set."""
    match: Explanation
    non_match: Explanation


class Attribution:
    """Explains the manifest's rows `test`, numbered from 0."""

    def __init__(self, network: Network, test: pd.DataFrame) -> None:
        self.network, self.test, self.task = network, test, Task.of(test)
        self.metric = network.graph.metric()
        self.pixels = Pixels.of(test, network.preprocessing)

    def examples(self, items: Embeddings, queries: pd.DataFrame, count: int) -> list[Triplet]:
        """Right matches of falling confidence, then the most confident mistakes; one a class."""
        ranked = queries.assign(label=self.test["label"]).drop_duplicates(["right", "label"])
        right, wrong = ranked.index[ranked["right"]], ranked.index[~ranked["right"]]
        spaced = right[:: 1 + len(right) // (2 * count)]
        triplets = [self._triplet("match", row, items) for row in spaced[:count]]
        triplets += [self._triplet("mistake", row, items) for row in wrong[:count]]
        return [triplet for triplet in triplets if triplet]

    @full_precision()
    def faithfulness(self, pairs: int, seed: int) -> dict[str, Any]:
        """Test the maps of random pairs of different classes, and note the range of p."""
        rng, labels = np.random.default_rng(seed), self.task.labels.numpy()
        curves, outcomes, reliabilities = [], [], []
        for first in tqdm(rng.integers(len(labels), size=pairs), "hiding", leave=False):
            second = rng.choice(np.flatnonzero(labels != labels[first]))
            pair = self._pair(first, second)
            difference_map = pair.difference_map(0)
            curves.append(faithfulness.hiding_curves(pair, difference_map, rng))
            reliabilities.append(pair.reliabilities[min(1, len(pair.weights) - 1) :].cpu())
            if "mask" in self.test:
                parts = self.test["parts"]
                truth = differing_regions(
                    Path(self.test["mask"][first]), parts[first], parts[second]
                )
                outcomes.append(
                    faithfulness.pointing(difference_map, truth, self.network.preprocessing)
                )
        low, high = torch.stack(reliabilities).aminmax(dim=0)
        report = {
            "pairs": pairs,
            "reliability": {
                "least": low.min().item(),
                "greatest": high.max().item(),
                "widest_range_of_a_node": (high - low).max().item(),
            },
            "hiding": faithfulness.summarise_hiding(np.stack(curves)),
        }
        if outcomes:
            report["pointing"] = faithfulness.summarise_pointing(np.array(outcomes))
        return report

    def _triplet(
        self, kind: Literal["match", "mistake"], row: int, items: Embeddings
    ) -> Triplet | None:
        task, nearest = self.task, []
        gallery = task.gallery[task.groups[task.gallery] != task.groups[row]]
        alike = task.labels[gallery] == task.labels[row]
        if alike.all():
            return None
        for rows in (gallery[alike], gallery[~alike]):
            nearest.append(int(rows[search(self.metric, items[row], items[rows], 1).indices[0, 0]]))
        match, non_match = (self._pair(row, other).explain() for other in nearest)
        return Triplet(kind, (int(row), nearest[0], nearest[1]), match, non_match)

    def _pair(self, a: int, b: int) -> Pair:
        images = as_floats(self.pixels.take([a, b]).read())
        return Pair(self.metric, *(View(self.network, each) for each in images))


def save_triplets(triplets: list[Triplet], path: Path) -> None:
    with atomic(path) as partial:
        torch.save(triplets, partial)


def load_triplets(path: Path) -> list[Triplet]:
    with torch.serialization.safe_globals([Triplet, Explanation, Node]):
        return torch.load(path, weights_only=True)
