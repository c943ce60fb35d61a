"""A study's table, in Markdown."""

from collections.abc import Sequence
from contextlib import suppress

import pandas as pd

from studies.plan import STUDIES
from studies.runner import Runner, UnfinishedError


def summary(study: str, runners: Sequence[Runner]) -> str:
    """A row for each setting, and columns for each data set, as far as the runs go."""
    cells: dict[str, dict[str, str]] = {}
    for run in runners:
        with suppress(UnfinishedError):
            for name, runs in STUDIES[study](run):
                for score, values in runs.items():
                    cells.setdefault(name, {})[f"{run.name}: {score}"] = _cell(values.dropna())
    table = pd.DataFrame.from_dict(cells, orient="index").fillna("").reset_index(names=study)
    header, *rows = ("| " + " | ".join(row) + " |" for row in [table.columns, *table.to_numpy()])
    return "\n".join([header, "|---" * len(table.columns) + "|", *rows])


def _cell(shares: pd.Series) -> str:
    """In percent, with the standard deviation over seeds if there are several."""
    spread = f" ± {100 * shares.std():.1f}" if len(shares) > 1 else ""
    return f"{100 * shares.mean():.1f}{spread}"
