"""Draw the rows to hold out: whole classes where there are enough, or else images of each.

A draw orders classes and images by a hash of the seed and their names. So it does not depend on
the order of the rows or on where the data lies, and new data leaves most of it in place.
"""

from collections.abc import Collection

import pandas as pd

from pdml.core.files import digest
from pdml.splitting.duplicates import related

MIN_CLASSES = 5
"""With fewer classes to tell apart, a score says little."""

_ALWAYS_SAMPLED = 20
"""Where images are held out, this many classes give some, even if that exceeds the budget."""


def hold_out(
    table: pd.DataFrame, share: float, seed: str, *, min_left: int, trained: Collection[str] = ()
) -> pd.Index:
    """The rows of `table` to hold out.

    The classes in `trained` are never held out whole. Where images are held out instead of
    classes, each class keeps at least `min_left` images that are not related to each other.
    """
    if share == 0 or table.empty:
        return table.index[:0]
    # Related images cannot retrieve each other, so they count as one and move together.
    table = table.assign(group=related(table, within="label"))
    sizes = table.groupby("label")["group"].nunique()
    classes = _draw_classes(sizes.index[sizes > 1].difference(trained).tolist(), share, seed)
    if classes:
        return table.index[table["label"].isin(classes)]
    return table.index[table["group"].isin(_draw_groups(table, share, seed, min_left))]


def _draw_classes(classes: list[str], share: float, seed: str) -> list[str]:
    """Draw `share` of the classes and at least MIN_CLASSES, or none if there are too few."""
    count = round(share * len(classes))
    if count < MIN_CLASSES:
        count = MIN_CLASSES if len(classes) >= 3 * MIN_CLASSES else 0
    return sorted(classes, key=lambda label: digest(seed, label))[:count]


def _draw_groups(table: pd.DataFrame, share: float, seed: str, min_left: int) -> pd.Index:
    """Draw `share` of each class's groups, and at least two, so that each has a match."""
    names = zip(table["label"], table["path"].str.rsplit("/", n=1).str[-1], strict=True)
    table = table.assign(order=[digest(seed, label, name) for label, name in names])
    groups = table.sort_values(["order", "path"]).drop_duplicates("group").set_index("group")
    by_class = groups.groupby("label")["label"]
    size = by_class.transform("size")
    count = (share * size).round().clip(lower=2).clip(upper=size - min_left)
    drawn = groups.loc[(by_class.cumcount() < count) & (count >= 2), "label"]
    return drawn.index[drawn.isin(_classes_within_budget(drawn, 2 * share * len(groups), seed))]


def _classes_within_budget(labels: pd.Series, budget: float, seed: str) -> pd.Index:
    """The classes whose drawn groups fit in `budget`, which many small classes would exceed."""
    counts = labels.value_counts()
    counts = counts[sorted(counts.index, key=lambda label: digest(seed, label))]
    return counts.index[: max(_ALWAYS_SAMPLED, (counts.cumsum() <= budget).sum())]
