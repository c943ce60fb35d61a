"""A listing of the user's own data, whichever form it comes in."""

import logging
import os
from collections.abc import Container
from pathlib import Path
from typing import Literal

import pandas as pd

from pdml.core.errors import PdmlError
from pdml.images.manifest import SPLITS, any_file_name, with_test_set
from pdml.sources import archives
from pdml.sources.folders import (
    are_splits,
    common_folder,
    folder_labels,
    label_root,
    list_folders,
    role_of,
)
from pdml.sources.tables import list_csv, lists_labelled_images
from pdml.sources.walk import NoImages, Skip, find_files, is_image

log = logging.getLogger(__name__)

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
METADATA = "metadata.csv"
"""In Hugging Face's layout, any folder may hold one that labels the images under it."""


class UnclearLabels(PdmlError):
    """A folder has images, but their labels cannot be told."""


def kind_of(path: Path) -> Literal["folder", "table", "archive", "image"] | None:
    """Which reader a source needs."""
    name = path.name.lower()
    if path.is_dir():
        return "folder"
    if name.endswith(TABLE_SUFFIXES):
        return "table"
    if name.endswith(archives.SUFFIXES):
        return "archive"
    return "image" if is_image(path) else None


def list_custom(path: Path, cache: Path) -> pd.DataFrame:
    """List a folder, a CSV, or an archive, which is unpacked under `cache`."""
    if not path.exists():
        raise PdmlError(f"{path} does not exist. Set dataset.path to a folder, archive or CSV.")
    if (kind := kind_of(path)) == "table":
        return list_csv(path)
    if kind not in ("folder", "archive"):
        raise PdmlError(
            f"{path} is not a folder, a CSV or an archive ({', '.join(archives.SUFFIXES)}). "
            'Save a spreadsheet as "CSV UTF-8", and unpack other archives yourself.'
        )
    folder = archives.unpack_once(path, cache) if kind == "archive" else path
    files = list(find_files(folder))
    if not (images := list(filter(is_image, files))):
        raise NoImages(
            f"There are no images in {folder}. Put a folder of photographs there for each class "
            f"(such as {folder / 'robin' / '1.jpg'}), or set dataset.path to where they are."
        )
    listing = _list_by_tables(files, images, may_leave_out=kind == "archive")
    return list_folders(images) if listing is None else listing


@any_file_name()
def list_images(
    source: Path,
    known: Container[str] = (),
    root: Path | None = None,
    has_labels: bool | None = None,
    skip: Skip | None = None,
) -> tuple[pd.DataFrame, Path | None]:
    """The images of a folder, CSV or file, labelled as for training, or with "".

    It also returns the folder from which the labels start, or None if a CSV gave them.

    Args:
        known: the labels of the gallery that the images are meant for.
        root: the folder from which the labels start, if that is known.
        has_labels: False takes no labels. True takes even a lone folder's name.
        skip: true for the files and folders to leave out.
    """
    if not source.exists():
        raise NoImages(f"{source} does not exist")
    if (kind := kind_of(source)) == "table":
        table = list_csv(source, labelled=False)
        table = table.assign(label=table.get("label", "") if has_labels is not False else "")
        return _without(table, skip), None
    if kind not in ("folder", "image"):
        raise PdmlError(
            f'{source} is not a folder, a CSV or an image. Save a spreadsheet as "CSV UTF-8", and '
            "unpack an archive."
        )
    files = list(find_files(source, skip)) if kind == "folder" else [source]
    if not (images := list(filter(is_image, files))):
        raise NoImages(f"{source} holds no images")
    table = pd.DataFrame({"path": list(map(str, images)), "label": ""})
    if has_labels is False:
        return table, source
    try:
        if (listed := _list_by_tables(files, images, may_leave_out=False)) is not None:
            return _without(listed[listed["path"].map(os.path.lexists)], skip), None
        root = root or label_root(images, source, known, has_labels)
        return table.assign(label=folder_labels(images, root)), root
    except PdmlError as error:
        raise UnclearLabels(str(error)) from None


def _without(table: pd.DataFrame, skip: Skip | None) -> pd.DataFrame:
    return table[[not skip(Path(path)) for path in table["path"]]] if skip else table


def _list_by_tables(
    files: list[Path], images: list[Path], may_leave_out: bool
) -> pd.DataFrame | None:
    """The listing that CSV files among the images give, or None if their folders label them."""
    root = common_folder(images)
    tables = [
        path
        for path in files
        if path.suffix.lower() in (".csv", ".tsv")
        and (path.name == METADATA or root.is_relative_to(path.parent))
        and lists_labelled_images(path)
    ]
    if not tables:
        return None
    listing = _with_folders_split(_joined(tables, root), root)
    unlisted = len({*map(os.path.normpath, images)} - {*map(os.path.normpath, listing["path"])})
    if unlisted and not may_leave_out:
        pairs = zip(listing["path"], listing["label"], strict=True)
        if all(Path(path).parent.as_posix().endswith(f"/{label}") for path, label in pairs):
            return None
        raise PdmlError(
            f"{tables[0]} disagrees with the folders' names, and leaves out {unlisted} images. "
            "Give that file as the data, or move it away to label the images by their folders."
        )
    left_out = f" {unlisted} images are not listed there, and are left out." if unlisted else ""
    log.warning("The labels come from %s.%s", ", ".join(table.name for table in tables), left_out)
    return listing


def _joined(tables: list[Path], root: Path) -> pd.DataFrame:
    """One listing. Several tables are splits by their names, or by their folders' names."""
    if len(tables) == 1:
        return list_csv(tables[0])
    listings = [list_csv(table, is_whole=False) for table in tables]
    roles = [
        role_of(table.stem) or role_of(Path(os.path.relpath(table, root)).parts[0])
        for table in tables
    ]
    if all(role in SPLITS for role in roles):
        listings = [
            each if "split" in each else each.assign(split=role)
            for each, role in zip(listings, roles, strict=True)
        ]
    elif any(roles) or any(table.name != METADATA for table in tables):
        raise PdmlError(
            f"Both {tables[0]} and {tables[1]} label images. Give one table as the data, "
            "or call them train.csv, validation.csv and test.csv."
        )
    if len({frozenset(each.columns) for each in listings}) > 1:
        raise PdmlError(f"The tables beside {tables[0]} have different columns. Make them alike.")
    listing = pd.concat(listings, ignore_index=True)
    return listing.assign(split=with_test_set(listing["split"])) if "split" in listing else listing


def _with_folders_split(listing: pd.DataFrame, root: Path) -> pd.DataFrame:
    """A table with no split of its own keeps that of the folders in which its images lie."""
    tops = listing["path"].map(lambda path: os.path.relpath(path, root).partition("/")[0])
    split = tops.map({top: role_of(top) for top in tops.unique()})
    if "split" in listing or not split.isin(SPLITS).all() or not are_splits(set(tops)):
        return listing
    return listing.assign(split=with_test_set(split))
