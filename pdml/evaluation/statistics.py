"""Intervals and calibration."""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy.stats import norm


def recall_interval(right: pd.Series, labels: pd.Series) -> tuple[float, float]:
    """Wilson's 95% interval for the share of right answers.

    Queries of one class succeed and fail together, so they count as fewer independent trials: as
    many as would give the variance that is seen between the classes.
    """
    share, trials = right.mean(), float(len(right))
    residuals = (right - share).groupby(labels).sum()
    if len(residuals) > 1 and residuals.any():
        variance = (residuals**2).sum() / trials**2 * len(residuals) / (len(residuals) - 1)
        trials = min(trials, share * (1 - share) / variance)
    z2_over_n = norm.ppf(0.975) ** 2 / trials
    middle = (share + z2_over_n / 2) / (1 + z2_over_n)
    margin = np.sqrt(z2_over_n * share * (1 - share) + z2_over_n**2 / 4) / (1 + z2_over_n)
    return max(0.0, float(middle - margin)), min(1.0, float(middle + margin))


def bootstrap_interval(
    statistic: Callable[[pd.DataFrame], float | None], table: pd.DataFrame, labels: pd.Series
) -> tuple[float | None, float | None]:
    """A 95% interval, by resampling whole classes, or single queries if classes are under ten.

    It is widened to hold the estimate itself, because resampling raises a statistic such as ECE.
    """
    groups = list(labels.reset_index(drop=True).groupby(labels.to_numpy()).indices.values())
    groups = groups if len(groups) >= 10 else list(np.arange(len(table))[:, None])
    draws = np.random.default_rng(0).integers(len(groups), size=(200, len(groups)))
    values = [statistic(table.iloc[np.concatenate([groups[i] for i in draw])]) for draw in draws]
    defined = [value for value in values if value is not None]
    if not defined or (estimate := statistic(table)) is None:
        return None, None
    low, high = np.quantile(defined, [0.025, 0.975]).tolist()
    return min(low, estimate), max(high, estimate)


def with_strangers(queries: pd.DataFrame, share: float) -> tuple[pd.Series, pd.Series]:
    """`right` and `confidence`, after adding absent queries until they make up that share."""
    count = min(round(len(queries) * share / (1 - share)), 20 * len(queries))
    absent = queries["confidence_if_absent"].sort_index()
    absent = absent.sample(count, replace=count > len(queries), random_state=0)
    confidence = pd.concat([queries["confidence"], absent], ignore_index=True)
    right = np.r_[queries["right"], np.zeros(count, bool)]
    return pd.Series(right), confidence


def reliability_bins(right: pd.Series, confidence: pd.Series) -> pd.DataFrame:
    """The mean `confidence`, share `right` and `count` in ten equal bins, but for empty ones."""
    table = pd.DataFrame({"confidence": confidence, "right": right})
    bins = table.groupby((confidence * 10).astype(int).clip(upper=9).to_numpy())
    return bins.mean().assign(count=bins.size())


def calibration_error(right: pd.Series, confidence: pd.Series) -> float:
    """ECE: the mean gap between confidence and the share of right answers, over the bins."""
    bins = reliability_bins(right, confidence)
    return float(np.average((bins["confidence"] - bins["right"]).abs(), weights=bins["count"]))
