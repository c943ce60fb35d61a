"""The gate for a team's CI: are the metrics fresh, and good enough?"""

import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException
from dvc.repo import Repo

from pdml.core.errors import PdmlError
from pdml.core.files import read_json
from pdml.project.params import load_params

METRICS, FACTS = "reports/metrics.json", "reports/evaluation.json"
VALIDATION = "reports/validation.json"
_ALWAYS_COMPARED = ("recall@1", "map@r")


def problems(against: str | None = None) -> Iterator[str]:
    """All that is wrong with the metrics of the project in the working directory."""
    rules = load_params(Path("params.yaml")).check
    metrics, facts = _read(METRICS), _read(FACTS)
    if stale := _stale_stages():
        yield f"the metrics are stale ({', '.join(stale)} would run again): run `dvc repro`"
    if not metrics.get("held_out"):
        yield "the metrics were measured on training images (dataset.train_on_all)"
    earlier = {}
    if against is not None:
        earlier = _read(METRICS, against)
        if _read(FACTS, against).get("test_set") != facts.get("test_set"):
            yield f"{against} was measured on another test set, so the two cannot be compared"
            earlier = {}
    for name in dict.fromkeys([*rules.floors, *_ALWAYS_COMPARED]):
        value, floor, before = metrics.get(name), rules.floors.get(name, 0), earlier.get(name)
        if value is None:
            yield f"{name} is missing from {METRICS}"
        elif not value >= floor:
            yield f"{name} is {value:.4f}, below its floor of {floor} in check.floors"
        elif before is not None and round(before - value, 9) > rules.tolerance:
            yield f"{name} fell from {before:.4f} to {value:.4f}, by more than check.tolerance"


def _read(name: str, revision: str | None = None) -> dict[str, Any]:
    try:
        if revision is None:
            return dict(read_json(Path(name)))
        show = ["git", "show", "--end-of-options", f"{revision}:./{name}"]
        return dict(json.loads(subprocess.run(show, capture_output=True, check=True).stdout))
    except subprocess.CalledProcessError:
        raise PdmlError(f"git has no {name} at the revision {revision!r}") from None
    except (FileNotFoundError, TypeError, ValueError):
        raise PdmlError(f"{name} is missing or unreadable: run `dvc repro`") from None


def _stale_stages() -> list[str]:
    """Hash the inputs as the first stage does, and ask DVC about the stages that follow."""
    hashing = [sys.executable, "-m", "stages.download"]
    if subprocess.run(hashing, stdout=subprocess.DEVNULL, check=False).returncode:
        raise PdmlError("the download stage failed as shown above, so the metrics may be stale")
    try:
        with Repo() as repo:
            changes = repo.status(targets=["evaluate"], with_deps=True)
    except DvcException as error:
        raise PdmlError(f"DVC cannot tell whether the metrics are fresh: {error}") from error
    return [stage for stage in changes if stage != "download"]
