"""A threshold on the probability, above which fresh answers reach a precision."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from scipy.stats import binom

from pdml.confidence.fitting import Outcomes, fit
from pdml.confidence.posterior import Posterior

RISK = 0.1
"""The chance that a threshold's true precision falls short."""
NEVER = 2.0
"""A threshold that no probability reaches."""
_FOLDS = 5


def calibrated(
    start: Posterior, outcomes: Outcomes, precision: float, strangers: Outcomes | None = None
) -> Posterior:
    """`start` fitted again on the outcomes, with a threshold for the precision, or `NEVER`.

    The threshold is found on probabilities from fits that did not see the query.

    Args:
        strangers: if the outcomes have too few absent queries, the same queries with their class
            taken away. They inform the fit alone, and `start` then keeps its prior.
    """

    def fitted_on(rows: torch.Tensor) -> Posterior:
        if strangers is None:
            return fit(start, outcomes[rows], len(rows))
        both = Outcomes.concatenate([outcomes[rows], strangers[rows]])
        return replace(fit(start, both, len(rows)), absent_share=start.absent_share)

    rows = torch.arange(len(outcomes.is_absent))
    unseen = pd.concat(
        outcomes[rows[fold::_FOLDS]].table(fitted_on(rows[rows % _FOLDS != fold]))
        for fold in range(_FOLDS)
    )
    threshold = find_threshold(
        unseen["probability"].to_numpy(), unseen["right"].to_numpy(), precision
    )
    return replace(fitted_on(rows), threshold=NEVER if threshold is None else threshold)


def least_queries(precision: float) -> int:
    """How many answers it takes to show a precision, if all of them are right."""
    return math.ceil(math.log(RISK) / math.log(precision))


def find_threshold(probability: np.ndarray, right: np.ndarray, precision: float) -> float | None:
    """The lowest threshold whose precision is shown by exact binomial tests, or None.

    Testing thresholds from the top down, and stopping at the first failure, costs no more risk than
    one test (Angelopoulos et al., "Learn then Test", 2021). One early mistake would stop that walk,
    so a few walks start at rising depths and share the risk. Each test allows one more mistake.
    """
    order = np.argsort(-probability, kind="stable")
    mistakes = np.cumsum(right[order] == 0)
    walks = max(1, round(math.log(len(right) / least_queries(precision), 3)))
    # The least number of answers that may hold 0, 1, 2, … mistakes.
    allowed = binom.ppf(RISK / walks, np.arange(len(right) + 1), 1 - precision) - 1
    depths = np.flatnonzero(np.diff(allowed) > 0) + 1
    if not len(depths):
        return None
    passes, deepest = mistakes[depths - 1] <= allowed[depths], 0
    for start in np.searchsorted(depths, depths[0] * 3 ** np.arange(walks)):
        passed = depths[start:][np.logical_and.accumulate(passes[start:])]
        deepest = max([deepest, *passed])
    return float(probability[order[deepest - 1]]) if deepest else None
