"""A run's name, and the committed table of finished ones."""

from copy import deepcopy
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, Literal

import pandas as pd

from pdml.core.files import digest
from pdml.project.params import Params, parse_params, read_yaml
from pdml.project.presets import overlay, preset_values

RUNS = Path(__file__).with_name("runs.csv")
EDGES = [1, 8, 32, 128, 384]
_KEY = ["data", "scored_on", "preset", "changes", "seed", "recipe"]
_SCORES = ["recall@1", "map@r", "kappa_auroc", "norm_auroc"]
_SCORES += ["level1", "level2", "level3", "joined", "weighted", *(f"k={k}" for k in EDGES)]


@dataclass
class Run:
    data: str
    scored_on: Literal["validation", "test"]
    preset: str
    """`peer` is the baseline of timm and pytorch-metric-learning, with the settings of `photos`."""
    changes: dict[str, Any]
    seed: int

    @property
    def params(self) -> Params:
        values = _values("photos" if self.preset == "peer" else self.preset) | self.changes
        values |= {"seed": self.seed, "hardware.cache_gb": 40}  # which runs share, also on a GPU
        return parse_params(overlay(deepcopy(_file()), values))

    @property
    def key(self) -> tuple:
        """It ends in a hash of all the values, so that an edited preset finds no old run."""
        words = " ".join(f"{name}={value}" for name, value in self.changes.items())
        recipe = digest(self.params.model_dump(include={"model", "loss", "augment", "train"}))
        return self.data, self.scored_on, self.preset, words, self.seed, f"r{recipe[:8]}"


class Table:
    def __init__(self, path: Path) -> None:
        self.path = path
        if not path.exists():
            path.write_text(",".join([*_KEY, "device", *_SCORES]) + "\n")
        rows = pd.read_csv(path).fillna({"changes": ""}).to_dict("records")
        self.rows = {tuple(row[name] for name in _KEY): row for row in rows}
        self.missing: dict[tuple, Run] = {}
        """The runs that were asked for and not found."""

    def scores(self, runs: list[Run]) -> pd.DataFrame:
        """A row for each of the runs that has finished."""
        keys = [run.key for run in runs]
        self.missing |= {k: run for k, run in zip(keys, runs, strict=True) if k not in self.rows}
        return pd.DataFrame([self.rows[key] for key in keys if key in self.rows], columns=_SCORES)

    def append(self, run: Run, results: dict[str, Any]) -> None:
        row = dict(zip(_KEY, run.key, strict=True)) | results
        line = pd.DataFrame([row], columns=[*_KEY, "device", *_SCORES]).round(4)
        line.to_csv(self.path, mode="a", header=False, index=False, lineterminator="\n")


@cache
def _file() -> dict[str, Any]:
    values = read_yaml(Path(__file__).parents[1] / "params.yaml")
    return parse_params(values).model_dump()


_values = cache(preset_values)
