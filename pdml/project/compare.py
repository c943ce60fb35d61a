"""A table of runs, grouped over their seeds."""

import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd
from dvc.exceptions import DvcException

from pdml.core.errors import PdmlError
from pdml.project.runs import find_runs

_HEADLINE = ("validation_map@r", "validation_recall@1", "recall@1", "map@r")
_NO_EFFECT = ("seed", "run", "check.", "hardware.")
_SHOWN_FIRST = ("model.backbone", "loss.base", "loss.distance", "model.levels")
_MAX_ALL_SHOWN = 3  # if more params vary, only those that tell the rows apart are shown


@dataclass(frozen=True)
class Comparison:
    scores: pd.DataFrame
    """The `mean`, `std` and `count` of each metric, indexed by the settings that name a row."""
    runs: pd.Series
    """The names of each row's runs."""
    notes: list[str]

    def __str__(self) -> str:
        table = pd.DataFrame({"seeds": self.scores.xs("count", axis=1, level=1).max(axis=1)})
        for name in self.scores.columns.unique(0):
            table[name] = [
                (f"{mean:.4f}" if count else "null") + (f" ± {std:.4f}" if count > 1 else "")
                for mean, std, count in self.scores[name].itertuples(index=False)
            ]
        table["runs"] = [textwrap.shorten(names, 40, placeholder=" …") for names in self.runs]
        return "\n".join([table.reset_index().to_string(index=False), *self.notes])


def compare(
    metrics: Sequence[str] = (), by: str | None = None, all_commits: bool = False
) -> Comparison:
    """Compare the committed baseline and the experiments of the project in this directory."""
    try:
        runs, others = find_runs(all_commits)
    except DvcException as error:
        raise PdmlError(f"DVC cannot list the experiments: {error}") from error
    hint = [f"Other commits have experiments ({others}): add --all-commits."] if others else []
    if not runs:
        advice = hint[0] if hint else "Run some with `dvc exp run`."
        raise PdmlError(f"this commit has no scores and no finished experiments. {advice}")
    settings, scores = (pd.DataFrame(list(each), dtype=object) for each in zip(*runs, strict=True))
    # A run that stopped after training has no test set on record, but one with its data does.
    settings["test_set"] = settings.groupby("data_and_code")["test_set"].transform("first")
    comparison = group_over_seeds(settings, scores.astype(float), metrics, by)
    comparison.notes.extend(hint)
    return comparison


def group_over_seeds(
    settings: pd.DataFrame, scores: pd.DataFrame, metrics: Sequence[str], by: str | None = None
) -> Comparison:
    """A row for each distinct setting. A run that repeats another, seed and all, counts once."""
    names = list(dict.fromkeys(metrics or scores.dropna(axis=1, how="all").filter(_HEADLINE)))
    if unknown := [name for name in names if name not in scores]:
        raise PdmlError(f"no run has {unknown[0]}; they have {', '.join(scores)}")
    if by is not None and by not in settings:
        raise PdmlError(f"{by} is not a param")
    settings = (
        settings.astype(object)
        .fillna("null")
        .map(lambda v: v if pd.api.types.is_number(v) else str(v))
    )
    keys, hidden = _columns(settings, by)
    runs = settings[[*dict.fromkeys([*keys, "seed"])]].join(scores[names])
    seeds = runs.groupby(list(runs.columns.drop(names)), sort=False).first()
    return Comparison(
        seeds.groupby(keys).agg(["mean", "std", "count"]),
        settings.groupby(keys)["run"].agg(" ".join),
        [textwrap.fill(f"The rows also differ in {', '.join(hidden)}.", 100)] if hidden else [],
    )


def _columns(settings: pd.DataFrame, by: str | None) -> tuple[list[str], list[str]]:
    """The settings that are enough to tell the rows apart, and the other params that vary."""
    varying = [k for k in settings if settings[k].nunique() > 1 and not k.startswith(_NO_EFFECT)]
    params = sorted((key for key in varying if "." in key), key=lambda key: key not in _SHOWN_FIRST)
    always = ["commit", "test_set", *(params if len(params) <= _MAX_ALL_SHOWN else [])]
    shown = [by] if by else []

    def count_rows(keys: list[str]) -> int:
        return len(settings[keys].drop_duplicates()) if keys else 1

    for key in dict.fromkeys([*params, *varying]):
        if key != by and (key in always or count_rows([*shown, key]) > count_rows(shown)):
            shown.append(key)
    return shown or ["dataset.name"], [key for key in params if key not in shown]
