"""CSV files that people open in a spreadsheet."""

from pathlib import Path

import pandas as pd

from pdml.core.files import atomic

_FORMULA = r"'*(?:\s*[=+\-@]|[\t\r])"  # apostrophes count, so that escaping can be undone


def write_spreadsheet(table: pd.DataFrame, path: Path) -> None:
    """Keep text as text: a cell that would run as a formula gets an apostrophe."""
    safe = table.replace(f"^({_FORMULA})", r"'\1", regex=True)
    with atomic(path) as partial:
        safe.to_csv(
            partial, index=False, float_format="%.4g", encoding="utf-8-sig", errors="replace"
        )


def unescaped(cells: pd.DataFrame) -> pd.DataFrame:
    """The cells without the apostrophes that `write_spreadsheet` adds."""
    return cells.replace(f"^'({_FORMULA})", r"\1", regex=True)
