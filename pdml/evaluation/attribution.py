"""Explaining a test set: chosen examples, and the faithfulness test over random pairs."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch

from pdml.confidence.reference import Reference
from pdml.core.files import atomic
from pdml.core.progress import progress
from pdml.core.runtime import full_precision
from pdml.evaluation import faithfulness
from pdml.evaluation.controls import Controls
from pdml.explain.explanation import Explanation, Photograph, explain
from pdml.explain.pair import Node, Nodes, Pair
from pdml.explain.places import Clue, Part, paired_regions
from pdml.explain.view import View
from pdml.images.loading import Pixels
from pdml.network.embeddings import Embeddings
from pdml.network.network import Network
from pdml.retrieval.search import search
from pdml.retrieval.task import Task
from pdml.sources.toybirds import differing_regions, read_mask


@dataclass(frozen=True)
class Triplet:
    """A query explained against its top match, and against a rival image."""

    kind: Literal["match", "mistake"]
    """In a match the rival is the nearest wrong image, and in a mistake the nearest right one."""
    rows: tuple[int, int, int]
    """The three images in that order, as rows of the test set."""
    explanation: Explanation


class Attribution:
    """Explains the manifest's rows `test`, numbered from 0."""

    def __init__(self, network: Network, reference: Reference | None, test: pd.DataFrame) -> None:
        self.network, self.test, self.task = network, test, Task.of(test)
        self.metric, self.reference = network.metric(), reference
        self.pixels = Pixels.of(test, network.preprocessing)

    def examples(self, items: Embeddings, queries: pd.DataFrame, count: int) -> list[Triplet]:
        """Right matches of falling confidence, then the most confident mistakes, one per class.

        The first also has the nodes that the paper's figures show.
        """
        ranked = queries.assign(label=self.test["label"]).drop_duplicates(["right", "label"])
        right, wrong = ranked.index[ranked["right"]], ranked.index[~ranked["right"]]
        triplets: list[Triplet] = []
        for row in [*right[:: 1 + len(right) // (2 * count)][:count], *wrong[:count]]:
            sides = self.task.candidates(row)[:: 1 if row in right else -1]
            if all(map(len, sides)):
                found = [search(self.metric, items[row], items[each], 1).indices for each in sides]
                rows = int(row), int(sides[0][found[0]]), int(sides[1][found[1]])
                images = [self.pixels.image(n) for n in rows]
                why = explain(self.network, self.metric, self.reference, images, not triplets)
                triplets.append(Triplet("match" if row in right else "mistake", rows, why))
        return triplets

    @full_precision()
    def faithfulness(self, pairs: int, seed: int) -> dict[str, Any]:
        """Test random queries against a random image of their class, and one of another."""
        rng, queries = np.random.default_rng(seed), self.task.answerable().queries.numpy()
        results: dict[str, list] = defaultdict(list)
        reliabilities = []
        for row in progress(rng.choice(queries, pairs), "hiding"):
            own_class, labels = self.task.candidates(row)[0], self.task.labels
            rows = [row, rng.choice(own_class), rng.choice(np.flatnonzero(labels != labels[row]))]
            query, *others = (View.of(self.network, self.pixels.image(n)) for n in rows)
            match, non_match = (Pair(self.metric, query, other) for other in others)
            controls, parts = Controls(query), paired_regions(match, match.likeness_maps())
            maps = controls.maps(match.likeness(0), rng)
            results["places"].append(faithfulness.rise_without_regions(match, parts, maps))
            maps = {"map": non_match.difference_map(0).cpu()}
            maps |= controls.maps(non_match.difference(0), rng)
            results["hiding"].append(faithfulness.fall_without_differences(non_match, maps))
            reliabilities.append(non_match.reliabilities[min(1, len(match.weights) - 1) :].cpu())
            if "mask" in self.test:
                masks = [read_mask(Path(self.test["mask"][n])) for n in rows[:2]]
                truth = differing_regions(masks[0], *self.test["parts"][rows[::2]])
                seen = self.network.preprocessing
                results["pointing"].append(faithfulness.pointing(maps["map"], truth, seen))
                results["pairing"].append(faithfulness.same_parts(parts, masks, seen))
        low, high = torch.stack(reliabilities).aminmax(dim=0)
        report: dict[str, Any] = {
            "pairs": pairs,
            "reliability": {
                "least": low.min().item(),
                "greatest": high.max().item(),
                "widest_range_of_a_node": (high - low).max().item(),
            },
        }
        for name in ("hiding", "places"):
            report[name] = faithfulness.summarise_hiding(results.pop(name))
        return report | {
            k: faithfulness.summarise_pointing(np.array(v)) for k, v in results.items()
        }


def usual_pairs(images: int) -> int:
    """The default number of pairs, which keeps the test a small part of the pipeline's time."""
    return min(max(images // 100, 12), 100)


def save_triplets(triplets: list[Triplet], path: Path) -> None:
    with atomic(path) as partial:
        torch.save(triplets, partial)


def load_triplets(path: Path) -> list[Triplet]:
    kinds: list = [Triplet, Explanation, Photograph, Part, Clue, Nodes, Node]
    with torch.serialization.safe_globals(kinds):
        return torch.load(path, weights_only=True)
