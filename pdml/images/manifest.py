"""The two tables that describe a data set, and their form on disk.

A *listing* says what the data is: `path` and `label`, and where the source gives them `split`,
`is_query`, `is_gallery`, `sequence` and a box. The pipeline stores paths from the folder that holds
all the images, so that the tables are the same wherever that lies.

A *manifest* is a listing that has been checked and split. It always has `MANIFEST_COLUMNS`.
`width` and `height` are those of the upright image, before any box. Held-out items that share a
`sequence` other than "" are left out of each other's results.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd

from pdml.core.files import atomic
from pdml.images.reading import Box

SPLITS = ["train", "validation", "test"]
SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val", "dev"], "validation"),
    **dict.fromkeys(["test", "testing", "eval"], "test"),
}
"""What users call each split, in folder names and in CSV files."""

MANIFEST_COLUMNS = [
    *("path", "label", "split", "sha256", "width", "height"),
    *("is_query", "is_gallery", "sequence"),
]
BOX_COLUMNS = ["x_1", "y_1", "x_2", "y_2"]
"""Left, top, right, bottom: the order of a `Box`. All four are empty for a whole image."""

_NUMBERS = {"width": "int64", "height": "int64", "hidden": "float64"}
_NUMBERS |= dict.fromkeys(BOX_COLUMNS, "Int64")
_FLAGS = {"is_query": "bool", "is_gallery": "bool"}


@contextmanager
def any_file_name() -> Iterator[None]:
    """Let tables hold names that are not valid UTF-8, which pandas refuses if it has pyarrow.

    It is also a decorator.
    """
    with pd.option_context("mode.string_storage", "python"):
        yield


def write_table(table: pd.DataFrame, path: Path) -> None:
    """Write a listing or manifest. The same table always gives the same bytes."""
    with atomic(path) as partial:
        table.to_csv(partial, index=False, lineterminator="\n", errors="surrogateescape")


def read_table(path: Path) -> pd.DataFrame:
    """Read what `write_table` wrote. Columns not known to hold numbers or flags stay text."""
    return pd.read_csv(
        path,
        dtype=defaultdict(lambda: "str", _NUMBERS | _FLAGS),
        keep_default_na=False,
        na_values={column: [""] for column in _NUMBERS},
        encoding_errors="surrogateescape",
    )


def without_root(table: pd.DataFrame) -> tuple[Path, pd.DataFrame]:
    """The deepest folder that holds all the images, and the table with its paths from there."""
    table = _with_paths(table, absolute)
    root = os.path.commonpath({path.rpartition("/")[0] or "/" for path in table["path"]})
    return Path(root), _with_paths(table, lambda path: os.path.relpath(path, root))


def with_root(table: pd.DataFrame, root: Path) -> pd.DataFrame:
    """The table with paths that can be opened."""
    return _with_paths(table, lambda path: str(root / path))


def absolute(path: str) -> str:
    """The absolute path. Symbolic links are resolved only where a `..` follows them."""
    start, up, rest = str(Path(path).absolute()).rpartition("/../")
    return str(Path(start, "..").resolve() / rest) if up else rest


def _with_paths(table: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    names = table.columns.intersection(["path", "mask"])
    return table.assign(**{name: table[name].map(change) for name in names})


def rows_of(manifest: pd.DataFrame, split: str) -> pd.DataFrame:
    """One split's rows, numbered from 0."""
    return manifest[manifest["split"] == split].reset_index(drop=True)


def boxes(table: pd.DataFrame) -> list[Box | None]:
    """Each row's box, or None where the whole image is meant."""
    if not set(BOX_COLUMNS) <= set(table.columns):
        return [None] * len(table)
    return [
        None if pd.isna(left) else (int(left), int(top), int(right), int(bottom))
        for left, top, right, bottom in table[BOX_COLUMNS].itertuples(index=False)
    ]


def cut_sizes(table: pd.DataFrame) -> np.ndarray:
    """Each row's width and height after cropping to its box, (n, 2)."""
    sizes = table[["width", "height"]].to_numpy(float)
    if "x_1" not in table:
        return sizes
    left, top, right, bottom = table[BOX_COLUMNS].to_numpy(float, na_value=np.nan).T
    return np.fmin(sizes, np.c_[right - left, bottom - top])


def with_test_set(split: pd.Series) -> pd.Series:
    """If a user's split has no test set, use their validation set as the test set."""
    return split if split.eq("test").any() else split.replace("validation", "test")
