"""From a listing to a manifest: check the images, split them, and deal with duplicates."""

from pathlib import Path
from typing import Any

import pandas as pd

from pdml.core.errors import PdmlError
from pdml.images.manifest import MANIFEST_COLUMNS, SPLITS, rows_of
from pdml.splitting import audit, duplicates
from pdml.splitting.holdout import hold_out
from pdml.splitting.verify import verify_images

DEFAULTS = {"is_query": True, "is_gallery": True, "sequence": ""}


def make_manifest(
    listing: pd.DataFrame,
    *,
    seed: int,
    test_share: float,
    validation_share: float,
    skip_unreadable: bool = False,
    train_on_all: bool = False,
    burst_seconds: float = 0,
    keep_duplicates: bool = False,
    root: Path = Path(),
) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Return the manifest and its audit, which JSON can hold.

    Splits that the listing gives are kept, and the others are drawn from `seed`.

    Args:
        validation_share: a share of the data that is outside the test set.
        train_on_all: repeat the test rows as training rows.
        burst_seconds: photographs of one class that were taken this close share a sequence.
        keep_duplicates: only report copies, and ignore bursts.
        root: the folder from which the listing's paths start.
    """
    table, skipped = verify_images(listing, skip_unreadable, root=root)
    if table.empty:
        raise PdmlError("None of the images can be used.\n  " + "\n  ".join(skipped))
    table = table.assign(**{name: value for name, value in DEFAULTS.items() if name not in table})
    notes = [f"{len(skipped)} images could not be used and were skipped."] if skipped else []
    if burst_seconds and not keep_duplicates:
        table = _with_bursts(table, burst_seconds, notes)
    table = duplicates.with_pictures(table).drop(columns=["taken", "thumbnail"])

    table = _with_test(table, test_share, seed, notes)
    table = _with_validation(table, validation_share, seed, train_on_all, notes)
    copies = duplicates.find_duplicates(table)
    notes += _notes_on_duplicates(copies, keep_duplicates)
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
        "duplicates": copies,
        "notes": [*notes, *audit.notes_on_splits(manifest), *audit.notes_on_labels(manifest)],
    }


def _with_bursts(table: pd.DataFrame, seconds: float, notes: list[str]) -> pd.DataFrame:
    sequence = duplicates.with_bursts(table, seconds)
    count, labels = sequence.ne(table["sequence"]).sum(), table["label"]
    is_one_burst = sequence.groupby(labels).nunique().eq(1) & sequence.ne("").groupby(labels).all()
    if count and is_one_burst.mean() > 0.5:
        notes.append(
            "Most classes were photographed in one go, each within seconds of the last photograph, "
            "so the scores cannot show how photographs from another visit will do."
        )
        return table
    if count:
        notes.append(
            f"{count} photographs were taken within {seconds:g} seconds of another of their class, "
            "and share its sequence."
        )
    return table.assign(sequence=sequence)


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
        notes.append("There are too few classes to hold some out, so images are held out instead.")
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
    return [f"Groups of identical images or near-copies: {counts}.{outcome}"] if counts else []


def _without_leaks(table: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    leaks = duplicates.leaks(table)
    for split, count in table.loc[leaks, "split"].value_counts().sort_index().items():
        notes.append(f"{count} {split} images were dropped as copies of one in another split.")
    table = table[~leaks]
    sequence = duplicates.sequences_with_copies(table)
    if sequence.ne(table["sequence"]).any():
        notes.append("Held-out copies are left out of each other's results.")
    return table.assign(sequence=sequence)


def _tidy(table: pd.DataFrame) -> pd.DataFrame:
    """Put the columns in order. Outside the test set, every row is a query and in the gallery."""
    table = table.drop(columns=["picture", "likeness"]).reset_index(drop=True)
    table.loc[table["split"] != "test", ["is_query", "is_gallery"]] = True
    return table[[*MANIFEST_COLUMNS, *table.columns.drop(MANIFEST_COLUMNS)]]


def _check_usable(manifest: pd.DataFrame) -> None:
    train, validation, test = (rows_of(manifest, name) for name in SPLITS)
    bursts = ""
    if manifest["sequence"].str.startswith("burst-").any():
        bursts = " Photographs taken moments apart are a sequence: see dataset.burst_seconds."
    if train["label"].nunique() < 2:
        raise PdmlError(
            f"Training needs two or more classes, and has {train['label'].nunique()}. "
            "Add classes, or lower dataset.test_share and dataset.validation_share."
        )
    if test.empty:
        raise PdmlError(
            "No images are left for the test set. Give each class three or more images that are "
            f"neither copies of one another nor of one sequence.{bursts}"
        )
    for name, rows in [("test", test), ("validation", validation)]:
        if len(rows) and not audit.has_match(rows).any():
            raise PdmlError(
                f"No {name} query has a possible match. A class needs a query and a gallery image "
                f"in the {name} set that are neither copies nor of one sequence.{bursts}"
            )
        if rows["label"].nunique() == 1:
            raise PdmlError(
                f"The {name} set has one class, so every match would be right. "
                "Add images of other classes."
            )
