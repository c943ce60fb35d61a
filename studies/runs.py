"""One training run, and the table of finished runs."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from pdml.core.files import digest
from pdml.project.params import Params, parse_params, read_yaml
from pdml.project.presets import overlay, preset_values, presets

RUNS = Path(__file__).with_name("runs.csv")
EDGES = [8, 512]
_KEY = ["data", "scored_on", "training", "preset", "changes", "seed", "recipe"]
_SCORES = ["recall@1", "map@r", "top_level", "kappa_auroc", "anisotropy"]
_SCORES += ["level1", "level2", "joined", "weighted", *(f"k={k}" for k in EDGES)]

Training = Literal["pipeline", "baseline", "short", "short_direct_k"]
"""`pipeline` is pdml's own training. The others are in baseline.py and short.py."""


@dataclass
class Run:
    data: str
    scored_on: Literal["validation", "test"]
    training: Training
    preset: str
    changes: dict[str, Any]
    seed: int

    @property
    def params(self) -> Params:
        values = preset_values(self.preset) | self.changes
        values |= {"seed": self.seed, "hardware.cache_gb": 40}  # runs share it, also on a GPU
        return parse_params(overlay(read_yaml(RUNS.parents[1] / "params.yaml"), values))

    @property
    def key(self) -> tuple:
        words = " ".join(f"{name}={value}" for name, value in sorted(self.changes.items()))
        recipe = recipe_hash(self.preset)
        return self.data, self.scored_on, self.training, self.preset, words, self.seed, recipe


@cache
def recipe_hash(preset: str) -> str:
    """A hash of the preset's values, so that an edited preset matches no earlier run.

    A paper's recipe counts only the values that it sets itself. A param that is switched off does
    not count, so a new option leaves earlier runs valid.
    """
    own = presets()[preset]
    values = own["ours"] | own["published"] if "published" in own else preset_values(preset)
    return "r" + digest(sorted((name, value) for name, value in values.items() if value))[:8]


class Table:
    """A CSV file with a line for each finished run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.exists():
            path.write_text(",".join([*_KEY, "device", *_SCORES]) + "\n")
        rows = pd.read_csv(path).fillna({"changes": ""}).to_dict("records")
        self.rows = {tuple(row[name] for name in _KEY): row for row in rows}
        self.missing: dict[tuple, Run] = {}
        """The runs that `scores` did not find."""

    def scores(self, runs: list[Run]) -> pd.DataFrame:
        """A row for each of the runs that has finished, indexed by its seed."""
        self.missing |= {run.key: run for run in runs if run.key not in self.rows}
        rows = [self.rows[run.key] for run in runs if run.key in self.rows]
        return pd.DataFrame(rows, columns=["seed", *_SCORES]).set_index("seed")

    def append(self, run: Run, results: dict[str, Any]) -> None:
        row = dict(zip(_KEY, run.key, strict=True)) | results
        line = pd.DataFrame([row], columns=[*_KEY, "device", *_SCORES]).round(4)
        line.to_csv(self.path, mode="a", header=False, index=False, lineterminator="\n")
