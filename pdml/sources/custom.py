"""A listing of the user's own data, whichever form it comes in."""

import logging
import os
from pathlib import Path

import pandas as pd

from pdml.core.errors import PdmlError
from pdml.images.manifest import SPLITS, with_test_set
from pdml.sources import archives
from pdml.sources.folders import common_folder, list_folders, role_of
from pdml.sources.tables import list_csv, lists_labelled_images
from pdml.sources.walk import find_files, is_image

log = logging.getLogger(__name__)

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
METADATA = "metadata.csv"
"""In Hugging Face's layout, any folder may hold one that labels the images under it."""


def list_custom(path: Path, cache: Path) -> pd.DataFrame:
    """List a folder, a CSV, or an archive, which is unpacked under `cache`."""
    name = path.name.lower()
    if not path.exists():
        raise PdmlError(f"{path} does not exist. Set dataset.path to a folder, archive or CSV.")
    if path.is_dir():
        return _list_folder(path, is_archive=False)
    if name.endswith(TABLE_SUFFIXES):
        return list_csv(path)
    if name.endswith(archives.SUFFIXES):
        return _list_folder(archives.unpack_once(path, cache), is_archive=True)
    raise PdmlError(
        f"{path} is not a folder, a CSV or an archive ({', '.join(archives.SUFFIXES)}). "
        'Save a spreadsheet as "CSV UTF-8", and unpack other archives yourself.'
    )


def _list_folder(folder: Path, is_archive: bool) -> pd.DataFrame:
    """Label the images by the tables that lie with them, or with none by their folders."""
    files = list(find_files(folder))
    images = list(filter(is_image, files))
    if not images:
        raise PdmlError(
            f"There are no images in {folder}. Put a folder of photographs there for each class "
            f"(such as {folder / 'robin' / '1.jpg'}), or set dataset.path to where they are."
        )
    root = common_folder(images)
    tables = [
        path
        for path in files
        if path.suffix.lower() in (".csv", ".tsv")
        and (path.name == METADATA or root.is_relative_to(path.parent))
        and lists_labelled_images(path)
    ]
    if not tables:
        return list_folders(images)
    listing = _joined(tables, root)
    unlisted = len({*map(os.path.normpath, images)} - {*map(os.path.normpath, listing["path"])})
    if unlisted and not is_archive and tables[0].name != METADATA:
        pairs = zip(listing["path"], listing["label"], strict=True)
        if all(Path(path).parent.as_posix().endswith(f"/{label}") for path, label in pairs):
            return list_folders(images)
        raise PdmlError(
            f"{tables[0]} disagrees with the folders' names, and leaves out {unlisted} images. "
            "Set dataset.path to that file, or move it away to label the images by their folders."
        )
    left_out = f" {unlisted} images are not listed there, and are left out." if unlisted else ""
    log.warning("The labels come from %s.%s", ", ".join(table.name for table in tables), left_out)
    return listing


def _joined(tables: list[Path], root: Path) -> pd.DataFrame:
    """One listing. Several tables are splits by their names, or by their folders' names."""
    listings = list(map(list_csv, tables))
    if len(tables) == 1:
        return listings[0]
    roles = [
        role_of(table.stem) or role_of(Path(os.path.relpath(table, root)).parts[0])
        for table in tables
    ]
    if all(role in SPLITS for role in roles):
        listings = [each.assign(split=role) for each, role in zip(listings, roles, strict=True)]
    elif any(roles) or any(table.name != METADATA for table in tables):
        raise PdmlError(
            f"Both {tables[0]} and {tables[1]} label images. Set dataset.path to one table, "
            "or call them train.csv, validation.csv and test.csv."
        )
    if len({frozenset(each.columns) for each in listings}) > 1:
        raise PdmlError(f"The tables beside {tables[0]} have different columns. Make them alike.")
    listing = pd.concat(listings, ignore_index=True)
    return listing.assign(split=with_test_set(listing["split"])) if "split" in listing else listing
