"""What a split holds, and what a reader of its metrics should know about it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from pdml.images.manifest import SPLITS, rows_of
from pdml.images.matches import count_matches, groups_of
from pdml.splitting.holdout import MIN_CLASSES


def describe_splits(manifest: pd.DataFrame) -> dict[str, dict[str, Any]]:
    """Counts and class sizes of each split that has images."""
    sizes = {name: _labels(manifest, name).value_counts() for name in SPLITS}
    return {name: _describe(counts) for name, counts in sizes.items() if len(counts)}


def what_is_held_out(manifest: pd.DataFrame, split: str) -> str:
    """What training has not seen of a split: its "classes", its "images", or "nothing"."""
    if _labels(manifest, split).empty:
        return "nothing"
    return "images" if _shared_classes(manifest, split, "train") else "classes"


def has_match(rows: pd.DataFrame) -> np.ndarray:
    """For each query of one split, whether the gallery holds a match that it may retrieve."""
    labels, roles = pd.factorize(rows["label"])[0], rows[["is_query", "is_gallery"]].to_numpy(bool)
    return count_matches(labels, groups_of(rows), *roles.T) > 0


def notes_on_splits(manifest: pd.DataFrame) -> Iterator[str]:
    for split in ["test", "validation"]:
        rows = rows_of(manifest, split)
        classes = rows["label"].nunique()
        if shared := _shared_classes(manifest, split, "train"):
            yield (
                f"{shared} of the {classes} {split} classes are also trained on, so {split} "
                "scores do not show how the model does on new classes."
            )
        if 0 < classes < MIN_CLASSES:
            yield f"The {split} set has only {classes} classes, so even chance scores well on it."
        sequences = set(manifest.loc[manifest["split"] == "train", "sequence"]) - {""}
        if followed := (rows["is_query"] & rows["sequence"].isin(sequences)).sum():
            yield f"{followed} {split} queries share a sequence with a training image."
        if unmatched := (~has_match(rows)).sum():
            yield f"{unmatched} {split} queries have no possible match and are not scored."


def notes_on_labels(manifest: pd.DataFrame) -> Iterator[str]:
    labels = manifest["label"].drop_duplicates()
    alike = labels[labels.str.normalize("NFKC").str.casefold().duplicated(keep=False)]
    if len(alike):
        examples = ", ".join(map(repr, sorted(alike, key=str.casefold)[:2]))
        yield f"{len(alike)} labels look alike but are separate classes, such as {examples}."


def _labels(manifest: pd.DataFrame, split: str) -> pd.Series:
    return manifest.loc[manifest["split"] == split, "label"]


def _shared_classes(manifest: pd.DataFrame, split: str, other: str) -> int:
    return len(set(_labels(manifest, split)) & set(_labels(manifest, other)))


def _describe(sizes: pd.Series) -> dict[str, Any]:
    return {
        "images": int(sizes.sum()),
        "classes": len(sizes),
        "smallest_class": int(sizes.min()),
        "median_class": float(sizes.median()),
        "largest_class": int(sizes.max()),
        "one_image_classes": int(sizes.eq(1).sum()),
    }
