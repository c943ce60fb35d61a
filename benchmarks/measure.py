"""Clocks and gauges, and the settings that are measured."""

import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

from pdml.core.files import read_json
from pdml.images.manifest import read_table, with_root
from pdml.project.params import Params, parse_params, read_yaml
from pdml.project.presets import overlay, preset_values


def preset_params(name: str, changes: dict[str, Any]) -> Params:
    return parse_params(overlay(read_yaml(Path("params.yaml")), preset_values(name) | changes))


def manifest_of(project: Path) -> pd.DataFrame:
    """A project's images, with paths that can be opened from any folder."""
    root = project / read_json(project / "data/root.json")
    return with_root(read_table(project / "data/manifest.csv"), root)


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def median_seconds(*works: Callable[[], object], repeats: int) -> list[float]:
    """Each one's median time. They take turns, after a round that warms up and does not count."""
    rounds = [[seconds(work) for work in works] for _ in range(repeats + 1)]
    return [statistics.median(times[1:]) for times in zip(*rounds, strict=True)]


def peak_gb() -> float:
    """The most memory that this process has held."""
    return gigabytes(resource.getrusage(resource.RUSAGE_SELF))


def gigabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
