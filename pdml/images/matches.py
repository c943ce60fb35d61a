"""Which images a query may retrieve: any in the gallery, except itself and its own sequence."""

import numpy as np
import pandas as pd


def groups_of(rows: pd.DataFrame) -> np.ndarray:
    """A number for each row, which the rows of one sequence share."""
    sequences = len(rows) + pd.factorize(rows["sequence"], sort=True)[0]
    return np.where(rows["sequence"] == "", np.arange(len(rows)), sequences)


def count_matches(
    labels: np.ndarray, groups: np.ndarray, queries: np.ndarray, gallery: np.ndarray
) -> np.ndarray:
    """R: for each query, the gallery items of its own class and of another group.

    Args:
        labels, groups: each item's class number and group number, (n,).
        queries, gallery: item numbers, or masks (n,).
    """

    def sharing(keys: np.ndarray) -> np.ndarray:
        numbers = np.unique(keys, return_inverse=True)[1]
        return np.bincount(numbers[gallery], minlength=len(keys))[numbers[queries]]

    return sharing(labels) - sharing(groups * len(labels) + labels)
