"""The gate for a team's CI: are the metrics fresh, and good enough?"""

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from dvc.exceptions import DvcException
from dvc.repo import Repo

from pdml.core.errors import PdmlError
from pdml.project.params import load_params
from pdml.project.scores import ATTRIBUTION, METRICS, read_scores

_ALWAYS_COMPARED = ("recall@1", "map@r")


def problems(against: str | None = None) -> Iterator[str]:
    """Every reason why the metrics of the project in the working directory do not pass."""
    rules, scores = load_params(Path("params.yaml")).check, read_scores()
    if "recall@1" not in scores:
        raise PdmlError(f"{METRICS} is missing: run `dvc repro`")
    needs_attribution = rules.floors.keys() & read_scores(files=[ATTRIBUTION])
    if stale := _stale_stages(["evaluate", "attribute"] if needs_attribution else ["evaluate"]):
        yield f"the metrics are stale ({', '.join(stale)} would run again): run `dvc repro`"
    if not scores.get("held_out"):
        yield "the metrics were measured on training images (dataset.train_on_all)"
    test_set, earlier = scores.pop("test_set", None), {}
    if against is not None:
        earlier = read_scores(against)
        if "recall@1" not in earlier:
            raise PdmlError(f"git has no {METRICS} at the revision {against!r}")
        if earlier.get("test_set") != test_set:
            yield f"{against} was measured on another test set, so the two cannot be compared"
            earlier = {}
    for name in dict.fromkeys([*rules.floors, *_ALWAYS_COMPARED]):
        value, floor, before = scores.get(name), rules.floors.get(name, 0), earlier.get(name)
        if value is None:
            yield f"{name} is missing from the scores in reports/"
        elif not value >= floor:
            yield f"{name} is {value:.4f}, below its floor of {floor} in check.floors"
        elif before is not None and round(before - value, 9) > rules.tolerance:
            yield f"{name} fell from {before:.4f} to {value:.4f}, by more than check.tolerance"


def _stale_stages(targets: list[str]) -> list[str]:
    """Hash the inputs as the first stage does, then let DVC check the later stages."""
    hashing = [sys.executable, "-m", "stages.download"]
    if subprocess.run(hashing, stdout=subprocess.DEVNULL, check=False).returncode:
        raise PdmlError("the download stage failed as shown above, so the metrics may be stale")
    try:
        with Repo() as repo:
            changes = repo.status(targets=targets, with_deps=True)
    except DvcException as error:
        raise PdmlError(f"DVC cannot tell whether the metrics are fresh: {error}") from error
    return [stage for stage in changes if stage != "download"]
