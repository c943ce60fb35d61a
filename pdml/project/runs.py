"""The runs that git holds: DVC's experiments, and the commits that they started from."""

from collections.abc import Iterator
from functools import cache, reduce
from typing import Any

from dvc.repo import Repo
from dvc.repo.experiments.utils import exp_refs
from dvc.utils.serialize import parse_yaml

from pdml.core.files import digest
from pdml.project.scores import SCORE_FILES, flatten, git, read_file, read_scores

Run = tuple[dict[str, Any], dict[str, Any]]
"""A run's settings and its scores. The settings are its params, `run` (its name), `commit`,
`test_set`, and `data_and_code` (a hash of the files that training read)."""


def find_runs(all_commits: bool) -> tuple[list[Run], int]:
    """The runs that have scores, baselines first, and the number of experiments left out."""
    with Repo() as repo:
        head, experiments = repo.scm.get_rev(), list(exp_refs(repo.scm))
    chosen = [each for each in experiments if all_commits or each.baseline_sha == head]
    history = git("rev-list", "--branches", "HEAD", "--", "dvc.lock").decode().split()
    commits = [*history, *(each.baseline_sha for each in chosen)] if all_commits else [head]
    runs = [_read("baseline", commit, commit) for commit in dict.fromkeys(commits)]
    runs += [_read(each.name, str(each), each.baseline_sha) for each in chosen]
    return [run for run in runs if run[1]], len(experiments) - len(chosen)


def _read(name: str, revision: str, commit: str) -> Run:
    params, lock = (
        parse_yaml(read_file(file, revision) or "", file) for file in ("params.yaml", "dvc.lock")
    )
    stages = lock.get("stages", {})
    current = set(_current_outputs(stages, params))
    scores = read_scores(revision, [file for file in SCORE_FILES if file in current])
    origin = {"run": name, "commit": commit[:7], "test_set": scores.pop("test_set", None)}
    origin["data_and_code"] = digest(stages.get("train", {}).get("deps"))[:7]
    return flatten(params) | origin, scores


def _current_outputs(stages: dict[str, Any], params: dict[str, Any]) -> Iterator[str]:
    """The outputs in dvc.lock that follow from these params.

    After `dvc exp run train`, for example, git still holds the baseline's test scores.
    """
    made = {
        out["path"]: (name, out["md5"]) for name in stages for out in stages[name].get("outs", [])
    }

    @cache
    def is_current(name: str) -> bool:
        used = stages[name].get("params", {}).get("params.yaml", {})
        now = {key: reduce(lambda at, k: at.get(k, {}), key.split("."), params) for key in used}
        return used == now and all(
            made[dep["path"]][1] == dep["md5"] and is_current(made[dep["path"]][0])
            for dep in stages[name].get("deps", [])
            if dep["path"] in made
        )

    return (path for path, (name, _) in made.items() if is_current(name))
