"""Finding duplicate images and bursts, so that they cannot inflate a score.

Copies are identical images (the same bytes and box), and near-copies of one class. The functions
here read the column `picture`, a number that copies share.
"""

import numpy as np
import pandas as pd

from pdml.images.manifest import BOX_COLUMNS, cut_sizes
from pdml.splitting.copies import components, near_copies

_UNSET_CLOCK_CLASSES = 3  # a timestamp that this many classes share is not a real one


def with_pictures(table: pd.DataFrame) -> pd.DataFrame:
    """Add `picture`, and `likeness`, a number that near-copies share even across classes."""
    identical = _first_equal_rows(table, "sha256", *table.columns.intersection(BOX_COLUMNS))
    first_in_class = _first_equal_rows(table.assign(identical=identical), "identical", "label")
    rows = np.unique(first_in_class)
    sizes = cut_sizes(table)
    labels = pd.factorize(table["label"], sort=True)[0]
    thumbnails = np.stack(table["thumbnail"].iloc[rows].tolist())
    near = rows[near_copies(thumbnails, sizes[rows], labels[rows])]
    same = np.c_[np.arange(len(table)), identical]
    in_class = near[labels[near[:, 0]] == labels[near[:, 1]]]
    return table.assign(
        picture=components(len(table), same, in_class),
        likeness=components(len(table), same, near),
    )


def with_bursts(table: pd.DataFrame, seconds: float) -> pd.Series:
    """The `sequence` column, with a class's photographs joined if their EXIF times are close."""
    taken = pd.to_datetime(table["taken"].str[:19], format="%Y:%m:%d %H:%M:%S", errors="coerce")
    files = table.assign(taken=taken).drop_duplicates("sha256")
    classes = files.groupby("taken")["label"].nunique()
    taken = taken.mask(taken.isin(classes.index[classes >= _UNSET_CLOCK_CLASSES]))
    # Two boxes on one photograph are two objects, which the user has chosen to list.
    ordered = table.assign(taken=taken, row=range(len(table))).sort_values(["label", "taken"])
    before = ordered.shift()
    is_close = (ordered["taken"] - before["taken"]).dt.total_seconds().le(seconds)
    is_close &= ordered["label"] == before["label"]
    burst = (~is_close).cumsum()
    is_close &= ordered["sha256"].groupby(burst).transform("nunique") > 1
    links = np.c_[ordered["row"], before["row"]][is_close].astype(int)
    return _merged_sequences(table, links, "burst")


def related(table: pd.DataFrame, within: str) -> pd.Series:
    """A number for each row, shared by rows that copies or sequences link together.

    Only rows that agree in the column `within` are linked.
    """
    copies = np.c_[np.arange(len(table)), _first_equal_rows(table, within, "picture")]
    return pd.Series(components(len(table), copies, _sequence_links(table, within)), table.index)


def find_duplicates(table: pd.DataFrame) -> dict[str, list[list[str]]]:
    """The paths of each group of copies: within a split, across splits, and across labels."""

    def paths(keys: list[str], varying: str | None = None) -> list[list[str]]:
        rows = table[table.duplicated(keys, keep=False)]
        if varying:
            rows = rows[rows.groupby(keys)[varying].transform("nunique") > 1]
        return rows.groupby(keys)["path"].agg(list).tolist()

    return {
        "within_split": paths(["picture", "split"]),
        "across_splits": paths(["picture"], "split"),
        "different_labels": paths(["likeness"], "label"),
    }


def leaks(table: pd.DataFrame) -> pd.Series:
    """Mark held-out queries that copy a training image, and validation copies of test queries.

    A catalogue's image may be trained on and also be in the test gallery.
    """
    picture, split = table["picture"], table["split"]
    is_test_query, is_validation = (split == "test") & table["is_query"], split == "validation"
    is_trained = picture.isin(picture[split == "train"])
    is_tested = picture.isin(picture[is_test_query])
    return (is_test_query & is_trained) | (is_validation & (is_trained | is_tested))


def sequences_with_copies(table: pd.DataFrame) -> pd.Series:
    """The `sequence` column, changed so that copies within a held-out split share one."""
    rows, firsts = np.arange(len(table)), _first_equal_rows(table, "split", "picture")
    copies = np.c_[rows, firsts][(rows != firsts) & (table["split"] != "train")]
    return _merged_sequences(table, copies, "copies", "split")


def _merged_sequences(table: pd.DataFrame, links: np.ndarray, name: str, *within: str) -> pd.Series:
    """`sequence`, with a new name for each group of rows that `links` and their sequences form."""
    group = pd.Series(components(len(table), links, _sequence_links(table, *within)), table.index)
    is_linked = group.isin(group.iloc[links[:, 0]])
    numbers = group[is_linked].rank(method="dense").astype(int).astype(str)
    return table["sequence"].mask(is_linked, f"{name}-" + numbers)


def _sequence_links(table: pd.DataFrame, *within: str) -> np.ndarray:
    links = np.c_[np.arange(len(table)), _first_equal_rows(table, *within, "sequence")]
    return links[table["sequence"] != ""]


def _first_equal_rows(table: pd.DataFrame, *columns: str) -> np.ndarray:
    """For each row, the position of the first one that agrees with it in the columns."""
    rows = table[list(columns)].assign(row=np.arange(len(table)))
    return rows.groupby(list(columns), dropna=False)["row"].transform("first").to_numpy()
