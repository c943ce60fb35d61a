"""Fitting the posterior: on galleries drawn from validation, or on a user's own queries."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy

from pdml.confidence.evidence import MAX_NEIGHBOURS, Classes, Evidence, evidence_for
from pdml.confidence.posterior import PRIOR, USUAL_WEIGHTS, Belief, Posterior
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
_MIN_ABSENT = 10  # with fewer absent queries, a user's set says too little about strangers
_QUERIES = 25  # of each drawn gallery that have a match, and as many that do not
_MAX_IMAGES, _MAX_CLASSES = 30, 200  # of a class in a drawn gallery, and of its classes
_QUERIES_PER_CLASS = 4  # the most that a validation class counts for, as its images are alike


@dataclass(frozen=True)
class Outcomes:
    """Evidence whose truth is known."""

    evidence: Evidence
    is_right: Tensor
    """Whether each candidate is the query's class, (n, K)."""
    is_absent: Tensor
    """Whether the gallery lacks that class, (n,)."""

    @classmethod
    def of(
        cls,
        metric: Metric,
        items: Embeddings,
        task: Task,
        labelled: bool = True,
        found: Neighbours | None = None,
    ) -> "Outcomes":
        classes = Classes.of(task.labels[task.gallery] if labelled else None, items[task.gallery])
        evidence = evidence_for(metric, items[task.queries], classes, task.exclusions(), found)
        is_right = task.hits(Neighbours(evidence.distances, evidence.indices))
        return cls(evidence, is_right, task.matches() == 0)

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
        probability, column = belief.labels.max(1)
        columns = {
            "probability": probability,
            "right": self.is_right.gather(1, column[:, None])[:, 0],
            "answered": belief.is_answered,
            "absent": self.is_absent,
            "unknown": belief.unknown,
        }
        return pd.DataFrame({name: values.numpy() for name, values in columns.items()})


def development_rows(manifest: pd.DataFrame) -> pd.DataFrame:
    """The validation images, which are queries, and the training images, which fill galleries."""
    training = rows_of(manifest, "train").assign(is_query=False)
    return pd.concat([rows_of(manifest, "validation"), training], ignore_index=True)


def fit_on_validation(
    metric: Metric, items: Embeddings, task: Task, galleries: int, absent_share: float | None
) -> Posterior:
    """Fit on a task's queries. With too few of them, the usual weights are kept."""
    has_queries = torch.isin(task.labels, task.labels[task.queries])
    # Training has learned the images that are not queries, so a query's class goes without them.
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
        return Posterior(USUAL_WEIGHTS, *_log_spread(items.kappa), absent_share)
    rng, parts = np.random.default_rng(0), []
    trials = _trials(replace(task, queries=queries), galleries, rng)
    for trial in progress(trials, "confidence", galleries):
        found = trial.search(metric, items, MAX_NEIGHBOURS)
        parts += [Outcomes.of(metric, items, trial, labelled, found) for labelled in (True, False)]
    worth = min(len(queries), _QUERIES_PER_CLASS * classes)
    return replace(fit(Posterior(), Outcomes.concatenate(parts), worth), absent_share=absent_share)


def refit(start: Posterior, outcomes: Outcomes) -> Posterior:
    """`start` fitted to a user's queries. If few are absent, each also counts as a stranger."""
    if outcomes.has_strangers:
        return fit(start, outcomes, len(outcomes))
    both = Outcomes.concatenate([outcomes, outcomes.as_strangers()])
    return replace(fit(start, both, len(outcomes)), absent_share=start.absent_share)


def fit(start: Posterior, outcomes: Outcomes, queries: int) -> Posterior:
    """The likeliest weights, under a normal prior around those of `start`.

    The result's `absent_share` is that of the outcomes.

    Args:
        queries: how many independent queries the outcomes are worth, against the prior.
    """
    absent_share = (outcomes.is_absent.sum().item() + 0.5) / (len(outcomes) + 1)
    posterior = Posterior(USUAL_WEIGHTS, *_log_spread(outcomes.evidence.kappa), absent_share)
    means = torch.tensor([start.weights.get(name, usual) for name, (usual, _) in PRIOR.items()])
    deviations = torch.tensor([deviation for _, deviation in PRIOR.values()])
    moves = torch.zeros_like(means, requires_grad=True)
    optimiser = torch.optim.LBFGS(
        [moves], max_iter=50, tolerance_change=1e-5, line_search_fn="strong_wolfe"
    )

    def loss() -> Tensor:
        optimiser.zero_grad()
        weights = dict(zip(PRIOR, means + deviations * moves, strict=True))
        losses = negative_log_likelihood(posterior.believe(outcomes.evidence, weights), outcomes)
        total = losses.mean() + moves.square().sum() / (2 * queries)
        total.backward()
        return total

    optimiser.step(loss)
    values = (means + deviations * moves).tolist()
    return replace(posterior, weights=dict(zip(PRIOR, values, strict=True)))


def negative_log_likelihood(belief: Belief, outcomes: Outcomes) -> Tensor:
    """−log P of the true label or "unknown"; without labels, of whether the top match is right.

    A query whose label is no candidate counts as unknown: every candidate is wrong for it too.
    """
    is_true = outcomes.is_right
    truth = torch.cat([is_true, torch.ones_like(is_true[:, :1])], dim=1).byte().argmax(1)
    of_label = -belief.log_probabilities.gather(1, truth[:, None])[:, 0]
    if (is_named := outcomes.evidence.is_named[:, 0]).all():
        return of_label
    confidence = belief.confidence.clamp(1e-6, 1 - 1e-6)
    of_match = binary_cross_entropy(confidence, is_true[:, 0].float(), reduction="none")
    return torch.where(is_named, of_label, of_match)


def _log_spread(kappa: Tensor) -> tuple[float, float]:
    """The median of log κ, and its deviation as the middle 90% give it."""
    low, middle, high = kappa.clamp_min(1e-6).log().quantile(torch.tensor([0.05, 0.5, 0.95]))
    return float(middle), max(float(high - low) / 3.29, 0.02)


def _trials(task: Task, count: int, rng: np.random.Generator) -> Iterator[Task]:
    """Galleries of few or many classes and images. Half of their queries' classes are absent.

    Validation has few classes, so classes that have no queries join them as rivals.
    """

    def subsample(values: Tensor, size: float) -> Tensor:
        return values[rng.permutation(len(values))[: round(size)]]

    queried, rivals = task.labels[task.queries].unique(), task.labels[task.gallery].unique()
    rivals = rivals[~torch.isin(rivals, queried)]
    for _ in range(count):
        chosen = subsample(queried, int(rng.integers(1, min(len(queried), _MAX_CLASSES))))
        others = subsample(rivals, rng.random() ** 2 * min(len(rivals), _MAX_CLASSES))
        trial = task.thinned(torch.cat([chosen, others]), round(_MAX_IMAGES ** rng.random()), rng)
        present = subsample(trial.with_matches().queries, _QUERIES)
        absent = trial.queries[~torch.isin(task.labels[trial.queries], chosen)]
        yield replace(trial, queries=torch.cat([present, subsample(absent, max(1, len(present)))]))
