"""The probability of each label in a gallery, and of "unknown".

    P(known) = sigmoid(evidence − logit π)        P(c) = P(known) · softmax(scores)_c

π is the share of queries whose class the gallery lacks. There are two kinds of evidence:

- Absolute: how similar the query is to each class. It needs no rival, so it serves a gallery of
  one class, or one without labels. But a new camera or a studio background lowers all similarities.
- Relative: how far the best label leads its rivals, as a share of its own similarity. That does not
  change when all similarities shrink, and so it takes over as the gallery's classes grow in number.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import torch
from pydantic import TypeAdapter
from torch import Tensor
from torch.nn.functional import logsigmoid

from pdml.confidence.evidence import NEIGHBOURS, Evidence
from pdml.core.errors import PdmlError

PRIOR = {
    "bias": (-9.8, 3.0),
    "nearest": (4.7, 2.0),
    "mean": (9.2, 2.0),
    "patches": (1.3, 1.5),
    "rarity": (2.3, 1.5),
    "contrast": (2.0, 1.5),
    "score_nearest": (3.5, 2.0),
    "score_mean": (4.0, 2.0),
    "score_closeness": (2.7, 1.5),
    "score_patches": (1.5, 2.0),
    "score_rarity": (0.2, 0.7),
    "score_depth": (0.6, 0.5),
    "known_bias": (-0.15, 1.0),
    "known_lead": (0.21, 0.1),
    "known_fit": (2.4, 1.0),
    "known_similarity": (0.5, 1.5),
    "known_shortfall": (-4.5, 2.0),
    "known_patches": (0.6, 1.5),
    "known_rarity": (-0.6, 1.0),
    "clarity": (0.0, 0.7),
    "strangeness": (-2.0, 0.2),
    "kin_bias": (-1.0, 1.5),
    "kin_nearest": (4.0, 1.5),
    "kin_gallery": (0.0, 1.5),
}
"""Each weight's mean and deviation before a fit. Formats 1 and 2 have no relative weights."""
USUAL_WEIGHTS = {name: mean for name, (mean, _) in PRIOR.items()}
"""The weights of a model that was not fitted."""
_USUAL_DEVIATIONS = 2.5  # of log κ, within which an image is not strange
_LOW_SIMILARITY = 0.45  # below this, a lead is not scaled up, and the shortfall counts against it
_LEARNED_BIAS = -0.7
_IMPOSSIBLE = -1e4


@dataclass(frozen=True)
class Posterior:
    weights: dict[str, float] = field(default_factory=USUAL_WEIGHTS.copy)
    kappa_mean: float | None = None
    """The mean of log κ over the queries that it was fitted on."""
    kappa_deviation: float = 0.3
    absent_share: float | None = None
    """π. None lets it follow the number of classes. It can change without a new fit."""
    threshold: float = 0.5
    """The probability that a label needs, to be given as the answer."""

    @classmethod
    def stored_in(cls, description: dict[str, Any]) -> "Posterior":
        """The posterior in a model's description."""
        stored = description.get("confidence")
        if stored and description["format"] == 1:
            return cls(_from_format_1(stored["labelled"]), kappa_deviation=0.1)
        return cls.from_json(stored)

    @classmethod
    def from_json(cls, stored: dict[str, Any] | None) -> "Posterior":
        """From what `asdict` gave. None stands for a model that was not fitted."""
        return TypeAdapter(cls).validate_python(stored or {})

    def __call__(self, evidence: Evidence) -> "Belief":
        return self.believe(evidence, {k: torch.tensor(v) for k, v in self.weights.items()})

    def believe(self, evidence: Evidence, weights: dict[str, Tensor]) -> "Belief":
        """The belief under other weights, which may carry gradients."""
        known, scores = _absolute(evidence, weights)
        if "known_lead" in weights:
            relative, relative_scores = _relative(evidence, weights)
            has_rival = (evidence.is_named & evidence.is_candidate)[:, 1:].any(1, keepdim=True)
            is_relative = evidence.is_named[:, :1] & has_rival
            share = is_relative * (1 - 3 / (evidence.class_count[:, None] + 2))
            known = torch.lerp(known, relative.where(is_relative, 0), share)
            scores = relative_scores.where(is_relative, scores)
        odds = known + _total(weights, **self._kappa_signals(evidence))
        odds = odds - self.prior(evidence.class_count)[:, None].logit(1e-6)
        labels = scores.log_softmax(1) + logsigmoid(odds)
        size = evidence.class_count.clamp_max(1000).log()[:, None] / 4
        kinship = _total(weights, kin_bias=1, kin_nearest=evidence.to_nearest, kin_gallery=size)
        log_probabilities = torch.cat([labels, logsigmoid(-odds)], dim=1)
        return Belief(evidence, log_probabilities, kinship.sigmoid(), self.threshold)

    def assuming(self, absent_share: float | None) -> "Posterior":
        """With another π, if one is given."""
        if absent_share is not None and not 0 <= absent_share < 1:
            raise PdmlError(f"the absent share must be from 0 to below 1, not {absent_share}")
        return self if absent_share is None else replace(self, absent_share=absent_share)

    def for_learned_classes(self) -> "Posterior":
        """For a model that went on to learn the gallery's own classes, and has no images to fit on.

        Such a model draws a stranger toward the class that it resembles, so a lead means less.
        """
        bias = self.weights["known_bias"] + _LEARNED_BIAS
        return replace(self, weights=self.weights | {"known_bias": bias})

    def prior(self, class_count: Tensor) -> Tensor:
        """π. By default it is a half for one class, and falls to a fifth for many."""
        if self.absent_share is None:
            return 0.2 + 0.6 / (class_count + 1)
        return torch.full(class_count.shape, float(self.absent_share))

    def _kappa_signals(self, evidence: Evidence) -> dict[str, Tensor]:
        """How clear the query is, and how strange, (n, 1) each.

        A foreign image can lie as near to a label as other classes do. What marks it is a κ that is
        like neither the fitted queries' nor its neighbours'.
        """
        log_kappa = evidence.kappa.clamp_min(1e-6).log()[:, None]
        neighbours = evidence.neighbours_kappa.clamp_min(1e-6).log()[:, None]
        usual = neighbours if self.kappa_mean is None else self.kappa_mean
        clarity = (log_kappa - usual) / self.kappa_deviation
        oddness = clarity.abs().minimum((log_kappa - neighbours).abs() / self.kappa_deviation)
        strangeness = (oddness - _USUAL_DEVIATIONS).relu()
        return {"clarity": clarity.clamp(-3, 2) / 4, "strangeness": strangeness}


def _total(weights: dict[str, Tensor], **signals: Any) -> Any:
    return sum(weights[name] * signal for name, signal in signals.items() if name in weights)


def _absolute(evidence: Evidence, weights: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """The evidence that the class is known (n, 1), and the candidates' scores (n, K).

    Each class has a log likelihood ratio: how much likelier its signals are if the query is of
    that class than if it is a stranger. The evidence is the log of the classes' mean ratio.
    """
    ratios = _total(
        weights,
        bias=1,
        nearest=evidence.to_nearest,
        mean=evidence.to_mean,
        patches=evidence.patch_lead,
        rarity=evidence.images.rsqrt(),
    )
    # Classes beyond the nearest images are listed, in their order, with next to no probability.
    ratios = ratios - 30 * (evidence.ranks >= NEIGHBOURS)
    ratios = ratios.masked_fill(~evidence.is_candidate, _IMPOSSIBLE)
    known = ratios.logsumexp(1, keepdim=True) - evidence.class_count[:, None].log()
    return known, ratios * (weights["contrast"] / 5).exp()


def _relative(evidence: Evidence, weights: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
    """The same two, from similarities divided by a scale: the best one, less half a rival's."""
    nearest, mean = evidence.to_nearest, evidence.to_mean
    similarities = mean.masked_fill(~evidence.is_candidate, torch.nan)
    background = similarities[:, 1:10].nanmedian(1, True).values.nan_to_num().clamp_min(0)
    scale = similarities.nan_to_num().amax(1, True).clamp_min(_LOW_SIMILARITY) - background / 2
    scores = _total(
        weights,
        score_nearest=nearest / scale,
        score_mean=mean / scale,
        score_closeness=_closeness(mean),
        score_patches=evidence.patch_lead,
        score_rarity=evidence.images.rsqrt(),
    )
    # With more images of each class, the same lead is less likely to be chance.
    depth = 0.5 - evidence.images[:, :2].rsqrt().mean(1, keepdim=True)
    scores = scores * (weights["score_depth"] * depth).exp()
    scores = scores.masked_fill(~evidence.is_candidate, _IMPOSSIBLE)
    ranked, columns = scores.masked_fill(~evidence.is_named, _IMPOSSIBLE).topk(5)
    best, is_rival = columns[:, :1], ranked[:, 1:] > _IMPOSSIBLE
    lead = ((ranked[:, :1] - ranked[:, 1:]) * is_rival).sum(1, True) / is_rival.sum(
        1, True
    ).clamp_min(1)
    mean, cohesion, images = (
        each.gather(1, best) for each in (mean, evidence.cohesion, evidence.images)
    )
    fit = (_closeness(mean) - _closeness(cohesion)).clamp(-1.5, 0.5)
    known = _total(
        weights,
        known_bias=1,
        known_lead=lead,
        known_fit=fit * (1 - 1 / images),
        known_similarity=mean - 0.6,
        known_shortfall=(_LOW_SIMILARITY - mean).relu(),
        known_patches=evidence.patch_lead.gather(1, best),
        known_rarity=images.rsqrt(),
    )
    return known, scores


def _closeness(similarity: Tensor) -> Tensor:
    """−log of a distance, whose differences are the same however close all the images lie."""
    return -(1.02 - similarity.clamp_max(1)).log()


@dataclass(frozen=True)
class Belief:
    """The posterior for n queries, over their K candidate classes."""

    evidence: Evidence
    log_probabilities: Tensor
    """Of each candidate, and then of "unknown", (n, K + 1)."""
    kinship: Tensor
    """If neither has a label, the chance that a neighbour is of the top match's class, (n, K)."""
    threshold: float

    @cached_property
    def labels(self) -> Tensor:
        """The probability of each candidate's label, or 0 if it has none, (n, K)."""
        is_label = self.evidence.is_named & self.evidence.is_candidate
        return self.log_probabilities[:, :-1].clamp_min(-80).exp() * is_label

    @cached_property
    def unknown(self) -> Tensor:
        return self.log_probabilities[:, -1].exp()

    @cached_property
    def is_answered(self) -> Tensor:
        """Whether the likeliest label reaches the threshold and is likelier than "unknown"."""
        best = self.labels.amax(1)
        return (best >= self.threshold) & (best > self.unknown)

    @cached_property
    def confidence(self) -> Tensor:
        """The probability that the top match is of the query's class, (n,).

        Without labels, several images of that class share its probability among them.
        """
        probabilities, is_named = self.log_probabilities[:, :-1].exp(), self.evidence.is_named
        of_kin = probabilities * self.kinship * ~(is_named | is_named[:, :1])
        return (probabilities[:, 0] + of_kin[:, 1:].sum(1)).clamp_max(1)


def _from_format_1(old: dict[str, float]) -> dict[str, float]:
    """Format 1 had no "unknown", so only its slope carries over.

    That is how fast the log odds rise with the similarity: a lead rose by 2 / 0.15 for each unit.
    """
    slope = (old["lead_over_all"] + old["lead_over_rival"]) * 2 / 0.15 - 2 * old["distance"]
    scale = min(max(slope / 15.6, 0.75), 1.25)
    scaled = {"bias": -6.2, "nearest": 5.2, "mean": 10.4, "rarity": 2.5}
    fixed = {"strangeness": -2.0, "contrast": 1.0, "kin_bias": -1.0, "kin_nearest": 4.0}
    return {name: scale * weight for name, weight in scaled.items()} | fixed
