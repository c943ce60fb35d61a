"""A listing of the user's own data, whichever form it comes in."""

import logging
import os
from collections.abc import Container
from pathlib import Path

import pandas as pd

from pdml.core.errors import PdmlError
from pdml.images.manifest import SPLITS, any_file_name, boxes, with_test_set
from pdml.images.reading import Box
from pdml.sources import archives
from pdml.sources.folders import common_folder, folder_labels, label_root, list_folders, role_of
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


@any_file_name()
def list_images(
    source: Path,
    known: Container[str] = (),
    root: Path | None = None,
    has_labels: bool | None = None,
) -> tuple[pd.DataFrame, Path | None]:
    """The images of a folder, CSV or file, labelled as for training, or with "".

    Also the folder from which the labels start, unless a table gave them.

    Args:
        known: the labels of the gallery that they are meant for.
        root: that folder, if the source is a part of one that has been listed before.
        has_labels: False takes no labels. True takes even a lone folder's name.
    """
    if not source.exists():
        raise PdmlError(f"{source} does not exist")
    if source.is_file() and (_is_table(source) or not is_image(source)):
        table = list_csv(source, labelled=False)
        return table.assign(label=table.get("label", "") if has_labels is not False else ""), None
    folder = source if source.is_dir() else source.parent
    files = list(find_files(source)) if source.is_dir() else [source]
    images = list(filter(is_image, files))
    if not images:
        raise PdmlError(f"{source} holds no images")
    table = pd.DataFrame({"path": list(map(str, images)), "label": ""})
    if has_labels is False:
        return table, source
    if (listed := _list_by_tables(files, images, is_archive=False)) is not None:
        return listed[listed["path"].map(os.path.lexists)], None
    root = root or label_root(images, folder, known, has_labels)
    return table.assign(label=folder_labels(images, root)), root


@any_file_name()
def list_queries(sources: list[Path]) -> tuple[list[str], list[Box | None]]:
    """The paths and boxes of images, given one by one or as folders and CSV files."""
    tables = [
        list_images(source, has_labels=False)[0]
        if source.is_dir() or _is_table(source)
        else pd.DataFrame({"path": [str(source)]})
        for source in sources
    ]
    paths = [path for table in tables for path in table["path"]]
    return paths, [box for table in tables for box in boxes(table)]


def _is_table(path: Path) -> bool:
    return path.suffix.lower() in TABLE_SUFFIXES and not path.is_dir()


def _list_folder(folder: Path, is_archive: bool) -> pd.DataFrame:
    """Label the images by the tables that lie with them, or with none by their folders."""
    files = list(find_files(folder))
    images = list(filter(is_image, files))
    if not images:
        raise PdmlError(
            f"There are no images in {folder}. Put a folder of photographs there for each class "
            f"(such as {folder / 'robin' / '1.jpg'}), or set dataset.path to where they are."
        )
    listing = _list_by_tables(files, images, is_archive)
    return list_folders(images) if listing is None else listing


def _list_by_tables(files: list[Path], images: list[Path], is_archive: bool) -> pd.DataFrame | None:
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
    if unlisted and not is_archive:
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
    if "split" in listing or not split.isin(SPLITS).all() or split.nunique() < 2:
        return listing
    return listing.assign(split=with_test_set(split))
