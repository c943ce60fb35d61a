"""The committed table of finished runs."""

from pathlib import Path
from typing import Any

import pandas as pd

RUNS = Path(__file__).with_name("runs.csv")
KEY = ["data", "scored_on", "preset", "changes", "seed"]
SCORES = ["recall@1", "map@r", "level1", "level2", "level3", "joined", "weighted"]
EDGES = [1, 4, 16, 64, 256]
COLUMNS = [*KEY, "epoch", "seconds", *SCORES, *(f"k={k}" for k in EDGES)]


class Table:
    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.exists():
            path.write_text(",".join(COLUMNS) + "\n")

    def find(self, key: dict[str, Any]) -> pd.Series | None:
        rows = pd.read_csv(self.path).fillna({"changes": ""})
        rows = rows[rows[KEY].eq(pd.Series(key)).all(axis=1)]
        return rows.iloc[0] if len(rows) else None

    def append(self, row: dict[str, Any]) -> None:
        """In one write, so that two studies can run side by side."""
        line = pd.DataFrame([row], columns=COLUMNS).round(4)
        line.to_csv(self.path, mode="a", header=False, index=False, lineterminator="\n")
