"""A pair's distance, split into nodes and attributed to positions in the images."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from pdml.core.runtime import full_precision
from pdml.explain.patches import MatchedPatches
from pdml.explain.view import View
from pdml.network.metric import Metric

_RANKED = 128  # Nodes to show are chosen among this many most reliable ones.
_SHOWN = 3  # the number of alike nodes to show, and of different ones
_STAND_INS = 2  # the number of lower nodes that are traced from each node


@dataclass(frozen=True)
class Node:
    """One entry of one level's embedding, for a pair of images."""

    level: int
    """The level's number, where 0 is the lowest."""
    index: int
    difference: float
    reliability: float
    contribution: float
    maps: Tensor
    """Where each image shows the node's feature, on one scale, (2, S, S)."""
    stand_ins: list[tuple[float, "Node"]] = field(default_factory=list)
    """The lower nodes with the strongest edges to this one, as (edge weight, node)."""


@dataclass(frozen=True)
class Nodes:
    """The top nodes that AVSL's paper shows."""

    alike: list[Node]
    """Reliable nodes that both images show strongly and equally."""
    different: list[Node]
    """The reliable nodes that differ most."""
    unreliable: Node | None
    """The least reliable one, traced downward. None if every node keeps its own value."""


class Pair:
    """The differences, weights and reliabilities of the nodes for two images."""

    @full_precision()
    def __init__(self, metric: Metric, a: View, b: View) -> None:
        self.metric, self.views = metric, (a, b)
        self.values = torch.cat([a.embedding.levels, b.embedding.levels])
        self.differences = (self.values[0] - self.values[1]).square()
        upper = metric.reliability(a.embedding.spreads[0] * b.embedding.spreads[0])
        self.weights = metric.weights(upper)
        self.reliabilities = torch.cat([torch.ones_like(self.differences[:1]), upper])
        self.distance = self.global_distance = metric.distance(a.embedding, b.embedding).item()
        self.patches = None
        if metric.matcher and a.embedding.patches and b.embedding.patches:
            packed = torch.cat([a.embedding.patches.read(), b.embedding.patches.read()])
            self.patches = MatchedPatches.of(metric.matcher, packed)
            self.distance = 2 - self.global_credit - self.patches.credit

    @property
    def global_credit(self) -> float:
        """How far the embeddings bring the distance below 2, which is that of unrelated images."""
        weight = self.metric.matcher.weight if self.metric.matcher else 0
        return (1 - weight) * (2 - self.global_distance)

    def difference(self, side: int) -> Tensor:
        """The coefficients (L, M) whose evidence in image 0 or 1 is where it adds to the distance.

        A node's share λ(ê − ê′)² is λ(ê − ê′) ê + λ(ê′ − ê) ê′, a term for each image, and that
        image's CAM spreads its term over the positions. A position also lengthens the embedding,
        which shrinks every entry of ê; with that taken off, the map is how the distance would fall,
        to first order, if the position were removed.
        """
        own, other = self.values[side], self.values[1 - side]
        gradient = self.weights * (own - other)
        return gradient - (gradient * own).sum(1, keepdim=True) * own

    def likeness(self, side: int) -> Tensor:
        """The coefficients (L, M) for Σ λ ê ê′, the only term that lowers the distance."""
        return self.weights * self.values[1 - side]

    def difference_map(self, side: int) -> Tensor:
        return self.views[side].evidence(self.difference(side))

    def likeness_maps(self) -> Tensor:
        """The likeness map of each image, on the CPU, (2, S, S)."""
        return torch.stack(
            [self.views[side].evidence(self.likeness(side)) for side in (0, 1)]
        ).cpu()

    @full_precision()
    def nodes(self) -> Nodes:
        top = len(self.weights) - 1
        reliability, difference = self.reliabilities[top], self.differences[top]
        reliable = reliability >= reliability.topk(min(_RANKED, (len(reliability) + 1) // 2))[0][-1]

        def best(scores: Tensor) -> list[Node]:
            chosen = scores.where(reliable, -torch.inf).topk(min(_SHOWN, int(reliable.sum())))
            return [self._node(top, index) for index in chosen.indices.tolist()]

        least = int(reliability.argmin())
        unreliable = self._node(top, least, trace=True) if reliability[least] < 1 else None
        return Nodes(best(self.values[:, top].prod(0) - difference), best(difference), unreliable)

    def _node(self, level: int, index: int, trace: bool = False, sign: float = 0) -> Node:
        """An entry's sign is arbitrary, so it is made positive in the image where it is larger."""
        sign = sign or (1 if self.values[:, level, index].sum() >= 0 else -1)
        coefficients = torch.zeros_like(self.weights)
        coefficients[level, index] = sign
        stand_ins = []
        if trace and level > 0:
            edges, lower = self.metric.mixing[level - 1, index].topk(_STAND_INS)
            for edge, below in zip(edges.tolist(), lower.tolist(), strict=True):
                if edge > 0:
                    stand_ins.append((edge, self._node(level - 1, below, trace, sign)))
        return Node(
            level,
            index,
            self.differences[level, index].item(),
            self.reliabilities[level, index].item(),
            (self.weights * self.differences)[level, index].item(),
            torch.stack([view.evidence(coefficients) for view in self.views]).cpu(),
            stand_ins,
        )
