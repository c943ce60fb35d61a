"""A listing from a CSV file: `path,label[,split]`, or open-metric-learning's format."""

import codecs
import csv
import io
import logging
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice, product
from pathlib import Path

import numpy as np
import pandas as pd

from pdml.core.errors import PdmlError
from pdml.core.spreadsheet import unescaped
from pdml.images.manifest import BOX_COLUMNS, SPLIT_NAMES, with_test_set
from pdml.sources.folders import tidy
from pdml.sources.walk import NoImages

log = logging.getLogger(__name__)

COLUMNS = ["path", "label", "split", "is_query", "is_gallery", "sequence", *BOX_COLUMNS]
OTHER_NAMES = {"image": "path", "filename": "path", "imagepath": "path", "filepath": "path"}
OTHER_NAMES |= {"class": "label"}
"""Headings, without spacing, that stand for a column which the header does not have."""
_ANSWER_COLUMNS = re.compile(
    r"query|note|likeliest_label|probability|unknown|confidence|error|(path|label|distance)_\d+"
)
"""What `pdml search --csv` writes besides our columns."""
DELIMITERS = ",;\t|"
TRUE, FALSE = ["true", "yes", "1", "1.0"], ["false", "no", "0", "0.0"]
NOTHING = ["NA", "NaN", "nan", "None", "null", "NULL", "<NA>"]
"""How R, pandas and databases write an empty cell. A label or a path is never read that way."""
_TITLE_ROWS = 1000  # the most that may lie above the header


def list_csv(path: Path, labelled: bool = True, is_whole: bool = True) -> pd.DataFrame:
    """List the images that a CSV names. Relative paths start from the CSV's folder.

    With `labelled=False`, for a gallery, labels are optional and the split is left out. With
    `is_whole=False` the table is one of several, and another may hold the test set.
    """
    try:
        table = _read_cells(path)
        table["path"] = _paths(table["path"], path.parent)
        table = _with_boxes(table)
        for name in table.columns.intersection(["label", "sequence"]):
            table[name] = table[name].map(tidy)
        if labelled:
            table = _with_flags(_with_split(_with_labels(table), is_whole))
        else:
            table = _with_flags(table.assign(split="")).drop(columns="split")
    except PdmlError as error:
        raise type(error)(f"{path}: {error}") from None
    return table.reset_index(drop=True)


def lists_labelled_images(path: Path) -> bool:
    """Whether a table that lies among images has labels, and paths that lead to some of them.

    Answers that `pdml search` saved there do not count.
    """
    try:
        text = _decoded(path, errors="replace")
    except OSError as error:
        raise PdmlError(
            f"{path} may hold labels, but cannot be opened ({error.strerror})."
        ) from None
    try:
        delimiter, header, _ = _find_header(text)
        if "likeliest_label" in header:
            return False
        columns = _columns(header)
        position, rows = columns.index("path"), _rows(text, delimiter, strict=False)
        cells = (cell for _, row in rows for cell in row[position : position + 1])
        return "label" in columns and any(_image(path.parent, cell).is_file() for cell in cells)
    except (PdmlError, OSError):
        return False


def _read_cells(path: Path) -> pd.DataFrame:
    """The columns we know, as text, indexed by line number."""
    header, rows = _split_at_header(_read_text(path))
    if not rows:
        raise PdmlError("there are no rows under the header. Add one for each image.")
    for line, cells in rows.items():
        if len(cells) > len(header):
            raise PdmlError(
                f"line {line} has more cells than the header. "
                "Put quotes around a value that holds the delimiter."
            )
    table = pd.DataFrame(
        {
            name: [cells[position] if position < len(cells) else "" for cells in rows.values()]
            for name, position in _positions(header).items()
        },
        index=list(rows),
    )
    for name in table:
        _require(~table[name].str.contains("\n"), table[name], "Keep each row on one line.")
    headings = zip(header, _columns(header), strict=True)
    unused = [heading for heading, name in headings if heading and not name]
    if unused and not all(map(_ANSWER_COLUMNS.fullmatch, unused)):
        log.warning("%s: these columns are not used: %s.", path, ", ".join(unused))
    optional = table.columns.difference(["path", "label"])
    return unescaped(table.assign(**table[optional].replace(NOTHING, "")))


def _read_text(path: Path) -> str:
    try:
        return _decoded(path)
    except UnicodeDecodeError:
        raise PdmlError('it is not UTF-8 text. Save it as "CSV UTF-8".') from None
    except OSError as error:
        raise PdmlError(f"it cannot be opened ({error.strerror}).") from None


def _decoded(path: Path, errors: str = "strict") -> str:
    """UTF-8, or the UTF-16 that a spreadsheet saves as "Unicode text"."""
    with path.open("rb") as file:
        is_utf_16 = file.read(2) in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
    return path.read_text("utf-16" if is_utf_16 else "utf-8-sig", errors)


def _split_at_header(text: str) -> tuple[list[str], dict[int, list[str]]]:
    """The header, and the rows under it by line number."""
    delimiter, header, start = _find_header(text)
    rows = _rows(text, delimiter, strict=True)
    return header, {line: row for line, row in rows if line > start and row != header}


def _find_header(text: str) -> tuple[str, list[str], int]:
    """The delimiter, cells and line of the first row with `path` and `label`, or else `path`."""
    for wanted, delimiter in product([{"path", "label"}, {"path"}], DELIMITERS):
        for line, row in islice(_rows(text, delimiter, strict=False), _TITLE_ROWS):
            if wanted <= set(_columns(row)):
                return delimiter, row, line
    raise PdmlError("no header with a `path` column was found. Start the file with: path,label")


def _rows(text: str, delimiter: str, strict: bool) -> Iterator[tuple[int, list[str]]]:
    """Each row that is not blank, without its trailing empty cells, and the line it starts on."""
    reader = csv.reader(
        io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=strict
    )
    line = 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield line, cells
            line = reader.line_num + 1
    except csv.Error:
        raise PdmlError(f"line {line} has a stray quote. Quotes go around a whole cell.") from None


def _columns(header: list[str]) -> list[str | None]:
    """Our name for each heading, whatever its letter case and spacing."""
    letters = [re.sub(r"[\s_-]", "", heading.lower()) for heading in header]
    names = {name.replace("_", ""): name for name in COLUMNS}
    names |= {other: name for other, name in OTHER_NAMES.items() if name not in letters}
    if "likeliestlabel" in letters and "path" not in letters:  # the answers of an earlier release
        names["query"] = "path"
    return list(map(names.get, letters))


def _positions(header: list[str]) -> dict[str, int]:
    names = _columns(header)
    if twice := [name for name in COLUMNS if names.count(name) > 1]:
        raise PdmlError(f"there are two `{twice[0]}` columns. Remove or rename one.")
    return {name: names.index(name) for name in COLUMNS if name in names}


def _require(valid: pd.Series, cells: pd.Series, fix: str) -> None:
    """Raise an error that names the first invalid cell, and how to correct it."""
    if not valid.all():
        line = valid.idxmin()
        value = repr(cells[line][:60]) if cells[line] else "empty"
        raise PdmlError(f"`{cells.name}` on line {line} is {value}. {fix}")


def _paths(cells: pd.Series, folder: Path) -> list[str]:
    _require(cells != "", cells, "Give the image's path, or remove the row.")
    paths = [_image(folder, cell) for cell in cells]
    if not any(path.is_file() for path in paths):
        raise NoImages(
            f"none of its images exist, for instance {paths[0]}. "
            "Relative paths start from the folder that holds the CSV."
        )
    return [path.as_posix() for path in paths]


def _image(folder: Path, cell: str) -> Path:
    return _as_on_disk(folder / cell.replace("\\", "/"))


def _as_on_disk(path: Path) -> Path:
    """An accent may be one character or two, and macOS and a spreadsheet often disagree."""
    if str(path).isascii() or path.exists():
        return path
    folder = _as_on_disk(path.parent)
    forms = [folder / unicodedata.normalize(form, path.name) for form in ("NFC", "NFD")]
    return next(filter(Path.exists, forms), folder / path.name)


def _with_labels(table: pd.DataFrame) -> pd.DataFrame:
    if "label" not in table:
        raise PdmlError("there is no `label` column. Give that name to the column of classes.")
    _require(table["label"] != "", table["label"], "Give the image's class, or remove the row.")
    return table


def _with_split(table: pd.DataFrame, is_whole: bool) -> pd.DataFrame:
    if "split" not in table:
        return table
    if table["split"].eq("").all():
        return table.drop(columns="split")
    split = table["split"].str.lower().map(SPLIT_NAMES)
    _require(split.notna(), table["split"], "Write train, validation or test.")
    return table.assign(split=with_test_set(split) if is_whole else split)


def _with_flags(table: pd.DataFrame) -> pd.DataFrame:
    """Read `is_query` and `is_gallery`, which training and validation rows may leave empty."""
    tested = table["split"].eq("test") if "split" in table else pd.Series(True, table.index)
    for name in table.columns.intersection(["is_query", "is_gallery"]):
        words = table[name].str.lower()
        # Among filled cells, an empty one could mean either.
        may_be_empty = ~tested | words[tested].eq("").all()
        valid = words.isin(TRUE + FALSE) | (words.eq("") & may_be_empty)
        _require(valid, table[name], "Write True or False.")
        table = table.assign(**{name: ~words.isin(FALSE)})
    return table


def _with_boxes(table: pd.DataFrame) -> pd.DataFrame:
    missing = [name for name in BOX_COLUMNS if name not in table]
    if missing == BOX_COLUMNS:
        return table
    if missing:
        raise PdmlError(f"a box needs x_1, x_2, y_1 and y_2. Add {', '.join(missing)}.")
    whole = table[BOX_COLUMNS].eq("").all(axis="columns")
    edges = table[BOX_COLUMNS].apply(pd.to_numeric, errors="coerce").astype(np.float64)
    for name in BOX_COLUMNS:
        fix = "Write pixels, such as 120, or leave all four cells of the box empty."
        _require(whole | (edges[name].abs() < 2**31), table[name], fix)
    _refuse_thousands_points(table[BOX_COLUMNS])
    in_pixels = edges.max(axis="columns") > 1
    _require(whole | in_pixels, table["x_2"], "Give the box in pixels, not shares of the image.")
    return table.assign(**edges.round().astype("Int64"))


def _refuse_thousands_points(cells: pd.DataFrame) -> None:
    """1.024 may mean 1024, unless another cell shows that the point is a decimal one."""
    unclear = cells.apply(lambda column: column.str.fullmatch(r"[1-9]\.\d{3}"))
    pointed = cells.apply(lambda column: column.str.contains(".", regex=False))
    if not (pointed & ~unclear).any(axis=None):
        for name in cells:
            _require(~unclear[name], cells[name], "Write whole pixels, with no thousands point.")
