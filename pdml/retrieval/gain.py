"""How much better one model ranks than another, and whether that is beyond noise."""

import pandas as pd
from scipy.stats import t


def gains(after: pd.DataFrame, before: pd.DataFrame, labels: pd.Series) -> dict[str, dict]:
    """The change in Recall@1 and MAP@R between two `query_scores` of the same queries."""
    hits = after["rank"].eq(1).astype(float) - before["rank"].eq(1)
    differences = {"recall@1": hits, "map@r": after["map@r"] - before["map@r"]}
    return {name: paired_interval(each, labels) for name, each in differences.items()}


def paired_interval(
    differences: pd.Series, labels: pd.Series, coverage: float = 0.95
) -> dict[str, float]:
    """The `mean` of n per-query differences d, and its interval from `low` to `high`.

    Queries of one class gain and lose together, so the C classes are the independent units:
    variance = C / (C − 1) · Σ_class (Σ_query (d − mean))² / n², with Student's t for C − 1 degrees
    of freedom. The variance is never taken to be less than that of n independent queries.
    """
    mean, count, margin = differences.mean(), labels.nunique(), 2.0  # one class gives no interval
    if count > 1:
        residuals = (differences - mean).groupby(labels).sum()
        variance = count / (count - 1) * (residuals**2).sum() / len(differences) ** 2
        margin = t.ppf((1 + coverage) / 2, count - 1) * max(variance**0.5, differences.sem())
    interval = {"mean": mean, "low": max(mean - margin, -1), "high": min(mean + margin, 1)}
    return {name: round(float(value), 6) for name, value in interval.items()}
