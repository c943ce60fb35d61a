"""The scores that a run recorded, in the working directory or at a git revision."""

import json
import subprocess
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from pdml.core.errors import PdmlError

METRICS, ATTRIBUTION = "reports/metrics.json", "reports/attribution.json"
SCORE_FILES = (METRICS, "reports/validation.json", "reports/evaluation.json", ATTRIBUTION)


def read_scores(revision: str | None = None, files: Iterable[str] = SCORE_FILES) -> dict[str, Any]:
    """The numbers and `test_set` in those files that exist. Nested names are joined with dots."""
    scores: dict[str, Any] = {}
    for name in files:
        try:
            scores |= flatten(dict(json.loads(read_file(name, revision) or "{}")))
        except (TypeError, ValueError):
            where = f" at {revision}" if revision else ""
            raise PdmlError(f"{name}{where} is unreadable: run `dvc repro`") from None
    return {k: v for k, v in scores.items() if k == "test_set" or isinstance(v, int | float | None)}


def read_file(name: str, revision: str | None = None) -> bytes | None:
    """A file of the project, or None if it does not exist."""
    if revision is None:
        return Path(name).read_bytes() if Path(name).exists() else None
    return git("show", "--end-of-options", f"{revision}:./{name}") or None


def git(*arguments: str) -> bytes:
    """The output of a git command, which is empty if it fails."""
    return subprocess.run(["git", *arguments], capture_output=True, check=False).stdout


def flatten(values: dict[str, Any]) -> dict[str, Any]:
    return pd.json_normalize(values).to_dict("records")[0] if values else {}
