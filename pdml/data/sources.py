"""A listing of the user's own data, whichever form it comes in."""

import shutil
from pathlib import Path

import pandas as pd

from pdml.data import archives
from pdml.data.folders import list_folder
from pdml.data.tables import list_csv
from pdml.errors import PdmlError

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


def list_custom(path: Path, unpack_to: Path) -> pd.DataFrame:
    """List a folder, a CSV, or an archive of a folder, which is unpacked under `unpack_to`."""
    name = path.name.lower()
    if not path.exists():
        raise PdmlError(f"{path} does not exist. Set dataset.path to a folder, archive or CSV.")
    if path.is_dir():
        return list_folder(path)
    if name.endswith(TABLE_SUFFIXES):
        return list_csv(path)
    if name.endswith(archives.SUFFIXES):
        return list_folder(_unpack_afresh(path, unpack_to / "unpacked"))
    raise PdmlError(
        f"{path} is not a folder, a CSV or an archive ({', '.join(archives.SUFFIXES)}). "
        'Save a spreadsheet as "CSV UTF-8", and unpack other archives yourself.'
    )


def _unpack_afresh(archive: Path, folder: Path) -> Path:
    if folder.exists():
        shutil.rmtree(folder)
    archives.unpack(archive, folder)
    return folder
