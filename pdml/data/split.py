"""From a listing to a manifest: check the images, split them, and deal with duplicates."""

from typing import Any

import pandas as pd

from pdml.data import audit, duplicates
from pdml.data.holdout import hold_out
from pdml.data.manifest import MANIFEST_COLUMNS, SPLITS, rows_of
from pdml.data.verify import verify_images
from pdml.errors import PdmlError

DEFAULTS = {"is_query": True, "is_gallery": True, "sequence": ""}


def make_manifest(
    listing: pd.DataFrame,
    *,
    seed: int,
    test_share: float,
    validation_share: float,
    skip_unreadable: bool = False,
    train_on_all: bool = False,
    keep_duplicates: bool = False,
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the manifest and its audit, which JSON can hold.

    Splits that the listing gives are honoured, and the others are drawn from `seed`.
    `validation_share` is a share of what the test set leaves. With `train_on_all` the test rows
    are repeated as training rows. With `keep_duplicates` identical images are only reported.
    """
    table, skipped = verify_images(listing, skip_unreadable)
    if table.empty:
        raise PdmlError("None of the images can be used.\n  " + "\n  ".join(skipped))
    table = table.assign(**{name: value for name, value in DEFAULTS.items() if name not in table})
    notes = [f"{len(skipped)} images could not be used and were skipped."] if skipped else []

    table = _with_test(table, test_share, seed, notes)
    table = _with_validation(table, validation_share, seed, train_on_all, notes)
    identical = duplicates.find_duplicates(table)
    notes += _notes_on_duplicates(identical, keep_duplicates)
    if not keep_duplicates:
        table = _without_leaks(table, notes)
    if train_on_all:
        table = pd.concat([table, table[table["split"] == "test"].assign(split="train")])
        notes.append("The test images are also trained on, so the metrics are not held out.")

    manifest = _tidy(table)
    _check_usable(manifest)
    return manifest, {
        "splits": audit.describe_splits(manifest),
        "held_out": "nothing" if train_on_all else audit.what_is_held_out(manifest, "test"),
        "validation": audit.what_is_held_out(manifest, "validation"),
        "skipped": skipped,
        "duplicates": identical,
        "notes": [*notes, *audit.notes_on_splits(manifest), *audit.notes_on_labels(manifest)],
    }


def _with_test(table: pd.DataFrame, share: float, seed: int, notes: list[str]) -> pd.DataFrame:
    if "split" in table:
        if missing := [name for name in ["train", "test"] if not table["split"].eq(name).any()]:
            raise PdmlError(
                f"The data's own split has no {missing[0]} images. "
                "Add some, or remove the split to have one drawn."
            )
        return table
    table = table.assign(split="train")
    table.loc[hold_out(table, share, f"test {seed}", min_left=1), "split"] = "test"
    if audit.what_is_held_out(table, "test") == "images":
        notes.append("There are too few classes to hold some out, so the test set is images.")
    return table


def _with_validation(
    table: pd.DataFrame, share: float, seed: int, train_on_all: bool, notes: list[str]
) -> pd.DataFrame:
    given = table["split"] == "validation"
    if given.any() and not train_on_all:
        return table
    table = table.assign(split=table["split"].mask(given, "train"))
    tested = table["split"] == "test"
    trained = (table if train_on_all else table[tested])["label"].unique()
    drawn = hold_out(table[~tested], share, f"validation {seed}", min_left=2, trained=trained)
    if table.loc[drawn, "label"].nunique() > 1:
        table.loc[drawn, "split"] = "validation"
    elif share:
        notes.append("There are too few images to spare a validation set: the last epoch is used.")
    return table


def _notes_on_duplicates(groups: dict[str, list[list[str]]], kept: bool) -> list[str]:
    where = {
        "within_split": "within a split",
        "across_splits": "across splits",
        "different_labels": "under different labels",
    }
    counts = ", ".join(f"{len(found)} {where[kind]}" for kind, found in groups.items() if found)
    outcome = " All are kept, as the benchmark's protocol has them." if kept else ""
    return [f"Groups of identical images: {counts}.{outcome}"] if counts else []


def _without_leaks(table: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    leaks = duplicates.leaks(table)
    for split, count in table.loc[leaks, "split"].value_counts().sort_index().items():
        notes.append(f"{count} {split} images were dropped as identical to one in another split.")
    table = table[~leaks]
    sequence = duplicates.sequences_with_twins(table)
    if sequence.ne(table["sequence"]).any():
        notes.append("Identical held-out images are left out of each other's results.")
    return table.assign(sequence=sequence)


def _tidy(table: pd.DataFrame) -> pd.DataFrame:
    """Put the columns in order. Only test rows can be just a query, or just in the gallery."""
    table = table.reset_index(drop=True)
    table.loc[table["split"] != "test", ["is_query", "is_gallery"]] = True
    return table[[*MANIFEST_COLUMNS, *table.columns.drop(MANIFEST_COLUMNS)]]


def _check_usable(manifest: pd.DataFrame) -> None:
    train, validation, test = (rows_of(manifest, name) for name in SPLITS)
    if train["label"].nunique() < 2:
        raise PdmlError(
            f"Training needs two or more classes, and has {train['label'].nunique()}. "
            "Add classes, or lower dataset.test_share and dataset.validation_share."
        )
    if test.empty:
        raise PdmlError(
            "No images are left for the test set. Give each class three or more images that are "
            "neither copies of one another nor of one sequence."
        )
    for name, rows in [("test", test), ("validation", validation)]:
        if len(rows) and not audit.has_match(rows).any():
            raise PdmlError(
                f"No {name} query has a possible match. A class needs a query and a gallery image "
                f"in the {name} set that are neither identical nor of one sequence."
            )
        if rows["label"].nunique() == 1:
            raise PdmlError(
                f"The {name} set has one class, so every match would be right. "
                "Add images of other classes."
            )
