"""A threshold on the probability, above which fresh answers reach a precision."""

import math

import numpy as np
import pandas as pd
import torch
from scipy.stats import binom

from pdml.confidence.fitting import Outcomes, refit
from pdml.confidence.posterior import Posterior

RISK = 0.1
"""The chance that a threshold's true precision falls short."""
_FOLDS = 5
_UNFORESEEN = 0.03  # the share of mistakes that even the surest answers are expected to hold


def cross_validated(start: Posterior, outcomes: Outcomes) -> pd.DataFrame:
    """The `probability` and `right` of the queries that a threshold may answer, surest first.

    Each probability comes from a fit that did not see its query.
    """
    rows = torch.arange(len(outcomes))
    table = pd.concat(
        outcomes[rows[fold::_FOLDS]].table(refit(start, outcomes[rows[rows % _FOLDS != fold]]))
        for fold in range(_FOLDS)
    )
    # Without absent queries, the test cannot see what a low threshold would do to strangers.
    floor = 0 if outcomes.has_strangers else Posterior.threshold
    table = table[(table["probability"] > table["unknown"]) & (table["probability"] >= floor)]
    return table.sort_values("probability", ascending=False, kind="stable")


def least_queries(precision: float) -> int:
    """How many answers it takes to show a precision, if all of them are right."""
    return math.ceil(math.log(RISK) / math.log(precision))


def find_threshold(answers: pd.DataFrame, precision: float) -> float | None:
    """The lowest threshold whose precision exact binomial tests show, or None.

    Testing in a fixed order, and stopping at the first failure, costs no more risk than one test
    (Angelopoulos et al., "Learn then Test", 2021). The first test takes as many of the surest
    answers as it is likeliest to pass with, judged by their probabilities and not by their truth.
    Each further test takes more answers, and allows one more mistake.

    Args:
        answers: each query's `probability` and whether it is `right`, surest first.
    """
    probability, counts = answers["probability"].to_numpy(float), np.arange(len(answers) + 1)
    allowed = binom.ppf(RISK, counts, 1 - precision) - 1
    depths = np.flatnonzero(np.diff(allowed) > 0) + 1
    if not len(depths):
        return None
    depths = np.union1d(depths, len(answers))
    expected = np.cumsum(1 - (1 - _UNFORESEEN) * probability)[depths - 1]
    power = binom.cdf(allowed[depths], depths, expected / depths)
    depths = depths[np.flatnonzero(power >= 0.99 * power.max())[-1] :]
    mistakes = np.cumsum(~answers["right"].to_numpy(bool))[depths - 1]
    passed = depths[np.logical_and.accumulate(mistakes <= allowed[depths])]
    return float(probability[passed[-1] - 1]) if len(passed) else None


def highest_precision(answers: pd.DataFrame) -> float | None:
    """The highest whole percentage for which `find_threshold` finds a threshold, if any."""
    precisions = (percent / 100 for percent in range(99, 0, -1))
    return next((each for each in precisions if find_threshold(answers, each)), None)
