"""The probability of each label in a gallery, and of "unknown".

    P(c | q) ∝ (1 − π) / n · exp(s_c)        P(unknown | q) ∝ π

The gallery has n classes, and π is the share of queries whose class it lacks. s_c = w·x_c is a log
likelihood ratio: how much likelier the evidence x_c is if the query has the label c than if it is a
stranger. It needs no rival, so a gallery of one class or one image is no special case.

Evidence tells the gallery's labels apart more sharply than it tells them from a close relative that
the gallery lacks. So the labels share what "unknown" leaves by softmax(γ s), with γ fitted too.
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

USUAL_WEIGHTS = {
    "bias": -6.2,
    "nearest": 5.2,
    "mean": 10.4,
    "rarity": 2.5,
    "clarity": 0.0,
    "strangeness": -2.0,
    "contrast": 1.0,
    "kin_bias": -1.0,
    "kin_nearest": 4.0,
    "kin_gallery": 0.0,
    "far": 0.0,
}
"""Where a fit starts, and is held near. Four unlike data sets all gave about these."""
_FORMAT_2_WEIGHTS = {"far": -30.0}
"""For the signals that formats 1 and 2 lack, the weights that keep their probabilities."""
_USUAL_DEVIATIONS = 2.5  # of log κ, within which an image is not strange


@dataclass(frozen=True)
class Posterior:
    weights: dict[str, float] = field(default_factory=USUAL_WEIGHTS.copy)
    kappa_mean: float | None = None
    """Of log κ, over the queries that it was fitted on."""
    kappa_deviation: float = 0.1
    absent_share: float | None = None
    """π. None lets it follow the number of classes. It can change without a new fit."""
    threshold: float = 0.5
    """The probability that a label needs, to be given as the answer."""

    @classmethod
    def stored_in(cls, description: dict[str, Any]) -> "Posterior":
        """The posterior in a model's description."""
        stored = description.get("confidence")
        if stored and description["format"] == 1:
            return cls(_from_format_1(stored["labelled"]))
        return cls.from_json(stored)

    @classmethod
    def from_json(cls, stored: dict[str, Any] | None) -> "Posterior":
        """From what `asdict` gave in any release. None stands for a model that was not fitted."""
        if not stored:
            return cls()
        posterior = TypeAdapter(cls).validate_python(stored)
        return replace(posterior, weights=_FORMAT_2_WEIGHTS | posterior.weights)

    def __call__(self, evidence: Evidence) -> "Belief":
        return self.believe(evidence, {k: torch.tensor(v) for k, v in self.weights.items()})

    def believe(self, evidence: Evidence, weights: dict[str, Tensor]) -> "Belief":
        """The belief under other weights, which may carry gradients."""

        def total(signals: dict[str, Tensor]) -> Tensor:
            return torch.stack([weights[name] * signals[name] for name in signals]).sum(0)

        prior = self.prior(evidence.class_count)[:, None]
        ratios = total(self._signals(evidence)).masked_fill(~evidence.is_candidate, -1e4)
        odds = ratios.logsumexp(1, keepdim=True) - evidence.class_count[:, None].log()
        odds = odds - prior.logit(1e-6)
        shares = (ratios * (weights["contrast"] / 5).exp()).log_softmax(1)
        log_probabilities = torch.cat([shares + logsigmoid(odds), logsigmoid(-odds)], dim=1)
        kinship = total(_kin_signals(evidence)).sigmoid()
        return Belief(evidence, log_probabilities, kinship, self.threshold)

    def assuming(self, absent_share: float | None) -> "Posterior":
        """With another π, if one is given."""
        if absent_share is not None and not 0 <= absent_share < 1:
            raise PdmlError(f"the absent share must be from 0 to below 1, not {absent_share}")
        return self if absent_share is None else replace(self, absent_share=absent_share)

    def prior(self, class_count: Tensor) -> Tensor:
        """π. By default a half for one class, falling to a fifth for many."""
        if self.absent_share is None:
            return 0.2 + 0.6 / (class_count + 1)
        return torch.full(class_count.shape, float(self.absent_share))

    def _signals(self, evidence: Evidence) -> dict[str, Tensor]:
        """x, (n, K) each.

        A foreign image lies no farther from a label than other classes do, so it needs evidence of
        its own: a κ that is like neither the fitted queries' nor its neighbours'.
        """
        log_kappa = evidence.kappa.clamp_min(1e-6).log()[:, None]
        neighbours = evidence.neighbours_kappa.clamp_min(1e-6).log()[:, None]
        usual = neighbours if self.kappa_mean is None else self.kappa_mean
        clarity = (log_kappa - usual) / self.kappa_deviation
        oddness = clarity.abs().minimum((log_kappa - neighbours).abs() / self.kappa_deviation)
        ones = torch.ones_like(evidence.to_mean)
        return {
            "bias": ones,
            "nearest": evidence.to_nearest,
            "mean": evidence.to_mean,
            "rarity": evidence.images.rsqrt(),
            "clarity": ones * clarity.clamp(-3, 2) / 4,
            "strangeness": ones * (oddness - _USUAL_DEVIATIONS).relu(),
            "far": ones * (evidence.ranks >= NEIGHBOURS),
        }


@dataclass(frozen=True)
class Belief:
    """The posterior for n queries, over their K neighbours' classes."""

    evidence: Evidence
    log_probabilities: Tensor
    """Of each candidate, and then of "unknown", (n, K + 1)."""
    kinship: Tensor
    """If neither has a label, the chance that a neighbour is of the top match's class, (n, K)."""
    threshold: float

    @cached_property
    def is_answered(self) -> Tensor:
        """Whether the likeliest label reaches the threshold and is likelier than "unknown"."""
        best = self.labels.amax(1)
        return (best >= self.threshold) & (best > self.unknown)

    @cached_property
    def labels(self) -> Tensor:
        """Each neighbour's label's probability, or 0 if it has none or is not its first, (n, K)."""
        return self.log_probabilities[:, :-1].exp() * self.evidence.is_named

    @cached_property
    def unknown(self) -> Tensor:
        return self.log_probabilities[:, -1].exp()

    @cached_property
    def confidence(self) -> Tensor:
        """The probability that the top match is of the query's class, (n,).

        Without labels, several images of that class share its probability among them.
        """
        probabilities, is_named = self.log_probabilities[:, :-1].exp(), self.evidence.is_named
        of_kin = probabilities * self.kinship * ~(is_named | is_named[:, :1])
        return (probabilities[:, 0] + of_kin[:, 1:].sum(1)).clamp_max(1)


def _kin_signals(evidence: Evidence) -> dict[str, Tensor]:
    ones = torch.ones_like(evidence.to_mean)
    size = evidence.class_count.clamp_max(1000).log()[:, None] / 4
    return {"kin_bias": ones, "kin_nearest": evidence.to_nearest, "kin_gallery": ones * size}


def _from_format_1(old: dict[str, float]) -> dict[str, float]:
    """Format 1 weighed a label's lead over its rivals, and so knew nothing of strangers.

    What carries over is its slope: how fast the log odds rise with the similarity. A lead rose by
    2 / 0.15 for each unit of it.
    """
    slope = (old["lead_over_all"] + old["lead_over_rival"]) * 2 / 0.15 - 2 * old["distance"]
    scale = min(max(slope / (USUAL_WEIGHTS["nearest"] + USUAL_WEIGHTS["mean"]), 0.75), 1.25)
    scaled = {name: scale * USUAL_WEIGHTS[name] for name in ("bias", "nearest", "mean", "rarity")}
    return USUAL_WEIGHTS | scaled | _FORMAT_2_WEIGHTS
