"""Fitting the posterior: on galleries drawn from validation, or on a user's own queries."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy

from pdml.confidence.evidence import Classes, Evidence, evidence_for
from pdml.confidence.posterior import Belief, Posterior
from pdml.core.progress import progress
from pdml.images.manifest import rows_of
from pdml.network.embeddings import Embeddings
from pdml.network.metric import Metric
from pdml.retrieval.search import Neighbours
from pdml.retrieval.task import Task

log = logging.getLogger(__name__)

MIN_QUERIES = 30
"""The fewest queries that a fit takes."""
_MIN_CLASSES = 3
_MIN_ABSENT = 10  # queries, below which a user's set says too little about strangers
_QUERIES = 25  # of each drawn gallery that have a match, and as many that do not
_MOST_IMAGES, _MOST_CLASSES = 20, 200  # of a class in a drawn gallery, and of its classes
PRIOR_STD = {"bias": 3.0, "strangeness": 0.2}  # how far a weight is expected to move; else 1.5


@dataclass(frozen=True)
class Outcomes:
    """Evidence whose truth is known."""

    evidence: Evidence
    is_right: Tensor
    """Whether each neighbour is of the query's class, (n, K)."""
    is_absent: Tensor
    """Whether the gallery lacks that class, (n,)."""

    @classmethod
    def of(cls, metric: Metric, items: Embeddings, task: Task, labelled: bool = True) -> "Outcomes":
        classes = Classes.of(task.labels[task.gallery] if labelled else None, items[task.gallery])
        evidence = evidence_for(metric, items[task.queries], classes, task.exclusions())
        return cls(
            evidence,
            task.hits(Neighbours(evidence.distances, evidence.indices)),
            task.matches() == 0,
        )

    @classmethod
    def concatenate(cls, parts: Sequence["Outcomes"]) -> "Outcomes":
        evidence = Evidence.concatenate([part.evidence for part in parts])
        is_right = torch.cat([part.is_right for part in parts])
        return cls(evidence, is_right, torch.cat([part.is_absent for part in parts]))

    def __getitem__(self, rows: Tensor | slice) -> "Outcomes":
        return Outcomes(self.evidence[rows], self.is_right[rows], self.is_absent[rows])

    def __len__(self) -> int:
        return len(self.is_absent)

    @property
    def present(self) -> int:
        """How many queries are of a class that the gallery has."""
        return int((~self.is_absent).sum())

    @property
    def has_strangers(self) -> bool:
        return len(self) - self.present >= _MIN_ABSENT

    def as_strangers(self) -> "Outcomes":
        """The same queries, each against the gallery without its own class."""
        nothing = torch.zeros_like(self.is_right)
        return Outcomes(self.evidence.without(self.is_right), nothing, ~nothing[:, 0])

    def table(self, posterior: Posterior) -> pd.DataFrame:
        """For each query, its likeliest label's `probability` and whether that is `right`."""
        belief = posterior(self.evidence)
        probability, place = belief.labels.max(1)
        columns = {
            "probability": probability,
            "right": self.is_right.gather(1, place[:, None])[:, 0],
            "answered": belief.is_answered,
            "absent": self.is_absent,
            "unknown": belief.unknown,
        }
        return pd.DataFrame({name: values.numpy() for name, values in columns.items()})


def development_rows(manifest: pd.DataFrame) -> pd.DataFrame:
    """The validation images, which ask, and the training images, which only fill galleries."""
    training = rows_of(manifest, "train").assign(is_query=False)
    return pd.concat([rows_of(manifest, "validation"), training], ignore_index=True)


def fit_on_validation(
    metric: Metric, items: Embeddings, task: Task, galleries: int, absent_share: float | None
) -> Posterior:
    """Fit on a task's queries. With too few of them, the usual weights are kept."""
    has_queries = torch.isin(task.labels, task.labels[task.queries])
    # A query's class is shown only by images that may ask too: training has learned the others.
    usable = torch.isin(task.gallery, task.queries) | ~has_queries[task.gallery]
    task = replace(task, gallery=task.gallery[usable])
    queries = task.with_matches().queries
    classes = len(task.labels[queries].unique())
    if classes < _MIN_CLASSES or len(queries) < MIN_QUERIES:
        log.warning(
            "The probabilities keep their usual weights: a fit needs %d validation images in %d "
            "classes, and there are %d in %d. `pdml calibrate` fits them on a gallery.",
            *(MIN_QUERIES, _MIN_CLASSES, len(queries), classes),
        )
        return Posterior(absent_share=absent_share)
    trials = _trials(replace(task, queries=queries), galleries, np.random.default_rng(0))
    parts = [
        Outcomes.of(metric, items, trial, labelled)
        for trial in progress(trials, "confidence", galleries)
        for labelled in (True, False)
    ]
    fitted = fit(Posterior(), Outcomes.concatenate(parts), len(queries))
    return replace(fitted, absent_share=absent_share)


def refit(start: Posterior, outcomes: Outcomes) -> Posterior:
    """`start` fitted to a user's queries. If few are absent, each also counts as a stranger."""
    if outcomes.has_strangers:
        return fit(start, outcomes, len(outcomes))
    both = Outcomes.concatenate([outcomes, outcomes.as_strangers()])
    return replace(fit(start, both, len(outcomes)), absent_share=start.absent_share)


def fit(start: Posterior, outcomes: Outcomes, queries: int) -> Posterior:
    """The likeliest weights, under a normal prior around those of `start`.

    Its `absent_share` is that of the outcomes.

    Args:
        queries: how many distinct images asked. One that asks in many galleries counts once.
    """
    absent_share = (outcomes.is_absent.sum().item() + 0.5) / (len(outcomes.is_absent) + 1)
    log_kappa = outcomes.evidence.kappa.clamp_min(1e-6).log()
    low, middle, high = log_kappa.quantile(torch.tensor([0.05, 0.5, 0.95])).tolist()
    posterior = Posterior(start.weights, middle, max((high - low) / 3.29, 0.02), absent_share)
    first = torch.tensor(list(start.weights.values()))
    freedom = torch.tensor([PRIOR_STD.get(name, 1.5) for name in start.weights])
    moves = torch.zeros_like(first, requires_grad=True)
    optimiser = torch.optim.LBFGS([moves], max_iter=50, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimiser.zero_grad()
        weights = dict(zip(start.weights, first + freedom * moves, strict=True))
        surprise = negative_log_likelihood(posterior.believe(outcomes.evidence, weights), outcomes)
        total = surprise.mean() + moves.square().sum() / (2 * queries)
        total.backward()
        return total

    optimiser.step(loss)
    values = (first + freedom * moves).tolist()
    return replace(posterior, weights=dict(zip(start.weights, values, strict=True)))


def negative_log_likelihood(belief: Belief, outcomes: Outcomes) -> Tensor:
    """−log P of the true label or "unknown"; without labels, of whether the top match is right.

    A query whose label is no candidate counts as unknown: every candidate is wrong for it too.
    """
    is_true = outcomes.is_right & outcomes.evidence.is_candidate
    truth = torch.cat([is_true, torch.ones_like(is_true[:, :1])], dim=1).byte().argmax(1)
    of_label = -belief.log_probabilities.gather(1, truth[:, None])[:, 0]
    confidence = belief.confidence.clamp(1e-6, 1 - 1e-6)
    of_match = binary_cross_entropy(confidence, is_true[:, 0].float(), reduction="none")
    return torch.where(outcomes.evidence.is_named[:, 0], of_label, of_match)


def _trials(task: Task, count: int, rng: np.random.Generator) -> Iterator[Task]:
    """Galleries of few or many classes and images. Half of their queries' classes are absent.

    Validation has few classes, so classes that never ask join them, as rivals.
    """

    def subsample(values: Tensor, size: float) -> Tensor:
        return values[rng.permutation(len(values))[: round(size)]]

    asking, rivals = task.labels[task.queries].unique(), task.labels[task.gallery].unique()
    rivals = rivals[~torch.isin(rivals, asking)]
    for _ in range(count):
        chosen = subsample(asking, int(rng.integers(1, min(len(asking), _MOST_CLASSES))))
        others = subsample(rivals, rng.random() ** 2 * min(len(rivals), _MOST_CLASSES))
        trial = task.thinned(torch.cat([chosen, others]), round(_MOST_IMAGES ** rng.random()), rng)
        has_match = trial.matches() > 0
        present = subsample(trial.queries[has_match], _QUERIES)
        absent = trial.queries[~torch.isin(task.labels[trial.queries], chosen)]
        yield replace(trial, queries=torch.cat([present, subsample(absent, max(1, len(present)))]))
