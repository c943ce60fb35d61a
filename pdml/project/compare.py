"""DVC's experiments, grouped over their seeds."""

from collections.abc import Sequence

import pandas as pd
from dvc.exceptions import DvcException
from dvc.repo import Repo

from pdml.core.errors import PdmlError
from pdml.project.check import FACTS, METRICS, VALIDATION

_HEADLINE = ("validation_map@r", "validation_recall@1", "recall@1", "map@r")
_NO_EFFECT = ("seed", "check.", "hardware.")


def experiments(all_commits: bool = False) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The settings and the metrics of each finished experiment, newest first."""
    try:
        with Repo() as repo:
            commits = repo.experiments.show(all_commits=all_commits, hide_workspace=True)
    except DvcException as error:
        raise PdmlError(f"DVC cannot list the experiments: {error}") from error
    settings, metrics = [], []
    for commit in commits:
        for experiment in commit.experiments or []:
            data = experiment.revs[0].data
            finished = experiment.executor is None or experiment.executor.state == "success"
            if finished and data and "data" in data.metrics.get(METRICS, {}):
                test_set = data.metrics[FACTS]["data"]["test_set"]
                origin = {"test_set": test_set, "commit": commit.rev[:7]}
                settings.append(data.params["params.yaml"]["data"] | origin)
                validation = data.metrics.get(VALIDATION, {}).get("data", {})
                metrics.append(validation | data.metrics[METRICS]["data"])
    if not settings:
        raise PdmlError("this commit has no finished experiments: run some with `dvc exp run`")
    return pd.json_normalize(settings), pd.DataFrame(metrics)


def headline(metrics: pd.DataFrame) -> list[str]:
    """The scores to choose by, where any experiment has them, and then the test scores."""
    measured = metrics.dropna(axis=1, how="all")
    return [name for name in _HEADLINE if name in measured]


def group_over_seeds(
    settings: pd.DataFrame, metrics: pd.DataFrame, names: Sequence[str], by: str | None = None
) -> pd.DataFrame:
    """`mean`, `std` and `count` of each metric, indexed by `by` and the settings that vary.

    An experiment that repeats another, seed and all, counts once.
    """
    if unknown := [name for name in names if name not in metrics]:
        raise PdmlError(f"no experiment has {unknown[0]}; they have {', '.join(metrics)}")
    if by is not None and by not in settings:
        raise PdmlError(f"{by} is not a param")
    settings = settings.map(lambda value: value if pd.api.types.is_number(value) else str(value))
    keys = [
        key
        for key in settings
        if key == by or (settings[key].nunique(dropna=False) > 1 and not key.startswith(_NO_EFFECT))
    ] or ["dataset.name"]
    runs = settings.join(metrics[list(names)].astype(float)).drop_duplicates([*keys, "seed"])
    return runs.groupby(keys, dropna=False)[list(names)].agg(["mean", "std", "count"])


def as_text(groups: pd.DataFrame) -> str:
    """A table of mean ± standard deviation, with the number of seeds."""
    table = pd.DataFrame({"seeds": groups.xs("count", axis=1, level=1).max(axis=1)})
    for name in groups.columns.unique(0):
        table[name] = [
            (f"{mean:.4f}" if count else "null") + (f" ± {deviation:.4f}" if count > 1 else "")
            for mean, deviation, count in groups[name].itertuples(index=False)
        ]
    return table.reset_index().to_string(index=False)
