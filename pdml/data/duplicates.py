"""Identical images (the same bytes and the same box), and keeping them from raising a score."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from pdml.data.manifest import BOX_COLUMNS


def identities(table: pd.DataFrame) -> pd.Series:
    """A number for each row, shared by identical images."""
    columns = ["sha256", *table.columns.intersection(BOX_COLUMNS)]
    return table.groupby(columns, dropna=False, sort=False).ngroup()


def related(table: pd.DataFrame, within: str) -> pd.Series:
    """A number for each row, shared by rows that identical images or sequences link together.

    Only rows that agree in the column `within` are linked.
    """
    rows = pd.Series(np.arange(len(table)), table.index)
    same_image = rows.groupby([table[within], identities(table)]).transform("first")
    same_sequence = rows.groupby([table[within], table["sequence"]]).transform("first")
    same_sequence = same_sequence.where(table["sequence"] != "", rows)
    ends = np.concatenate([rows, rows]), np.concatenate([same_image, same_sequence])
    links = coo_array((np.ones(2 * len(rows)), ends), shape=(len(rows), len(rows)))
    return pd.Series(connected_components(links, directed=False)[1], table.index)


def find_duplicates(table: pd.DataFrame) -> dict[str, list[list[str]]]:
    """The paths of each group of identical images, by what the group spans."""
    table = table.assign(identity=identities(table))
    table = table[table["identity"].duplicated(keep=False)]
    variety = table.groupby("identity")[["split", "label"]].transform("nunique")

    def paths(chosen: pd.Series, *keys: str) -> list[list[str]]:
        return table[chosen].groupby(list(keys))["path"].agg(list).tolist()

    return {
        "within_split": paths(table.duplicated(["identity", "split"], False), "identity", "split"),
        "across_splits": paths(variety["split"] > 1, "identity"),
        "different_labels": paths(variety["label"] > 1, "identity"),
    }


def leaks(table: pd.DataFrame) -> pd.Series:
    """Held-out rows identical to a training image, and validation rows identical to a test one."""
    identity, split = identities(table), table["split"]
    in_train = identity.isin(identity[split == "train"])
    in_test = identity.isin(identity[split == "test"])
    return ((split != "train") & in_train) | ((split == "validation") & in_test)


def sequences_with_twins(table: pd.DataFrame) -> pd.Series:
    """The `sequence` column, changed so that identical images of a held-out split share one."""
    group = related(table, within="split")
    twin = table.assign(identity=identities(table)).duplicated(["identity", "split"])
    has_twins = group.isin(group[twin & (table["split"] != "train")])
    numbers = group[has_twins].rank(method="dense").astype(int).astype(str)
    return table["sequence"].mask(has_twins, "identical-" + numbers)
