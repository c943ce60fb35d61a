"""A study: arms that are tuned and then tested, and the claims that compare them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from scipy import stats

from studies.runs import Run, Table, Training

Changes = dict[str, Any]


@dataclass
class Arm:
    preset: str
    changes: Changes = field(default_factory=dict)
    rounds: list[list[Changes]] = field(default_factory=list)
    """In each round, MAP@R on validation classes chooses one of these further changes."""
    training: Training = "pipeline"
    tuned_as: "Arm | None" = None
    """Another arm, whose choices this one takes."""
    published: float | None = None
    """The paper's Recall@1, where the data is the paper's."""

    def choices(self, data: str, table: Table) -> Changes | None:
        """What tuning chose, or None while a round has unfinished runs."""
        if self.tuned_as:
            return self.tuned_as.choices(data, table)
        chosen: Changes = {}
        for options in self.rounds:
            trials = [self.changes | chosen | option for option in options]
            scores = table.scores(
                [Run(data, "validation", self.training, self.preset, each, 0) for each in trials]
            )
            if len(scores) < len(options):
                return None
            chosen |= options[scores["map@r"].argmax()]
        return chosen

    def scores(self, data: str, table: Table, seeds: int) -> pd.DataFrame:
        """The scores on the test classes, with a row for each finished seed."""
        if (chosen := self.choices(data, table)) is None:
            return table.scores([])
        settings = self.training, self.preset, self.changes | chosen
        return table.scores([Run(data, "test", *settings, seed) for seed in range(seeds)])


@dataclass
class Claim:
    """That one (arm, score) is higher than another."""

    title: str
    higher: tuple[str, str]
    lower: tuple[str, str]
    published: dict[str, float] = field(default_factory=dict)
    """The paper's gain in points, on the benchmark that each of our data sets resembles."""

    def cells(self, data: str, results: dict[str, pd.DataFrame]) -> dict[str, str]:
        higher, lower = (results[arm][score] for arm, score in (self.higher, self.lower))
        if len(gains := 100 * (higher - lower).dropna()) < 2:
            return {}
        low, high = paired_interval(gains)
        published = self.published.get(data)
        return {
            "the paper's gain": "" if published is None else f"{published:+.1f}",
            "our gain": f"{gains.mean():+.1f}",
            "95% interval": f"{low:+.1f} to {high:+.1f}",
            "verdict": verdict(low, high, published or 0),
        }


def paired_interval(gains: pd.Series) -> tuple[float, float]:
    """Student's 95% interval for the mean of each seed's difference between two arms."""
    reach = stats.t.ppf(0.975, len(gains) - 1) * gains.sem()
    return gains.mean() - reach, gains.mean() + reach


def verdict(low: float, high: float, published: float) -> str:
    """A claim fails if the interval shows no gain, and rules out one as large as the paper's."""
    if low > 0:
        return "holds"
    return "fails" if high < published else "cannot tell"


@dataclass
class Study:
    data: list[str]
    arms: Callable[[str], dict[str, Arm]]
    """The arms for a data set, by their titles."""
    columns: dict[str, str]
    """The heading of each score that is shown."""
    claims: list[Claim] = field(default_factory=list)
    seeds: int = 3

    def tables(self, table: Table) -> list[str]:
        """The scores and then any claims, in Markdown. Unfinished runs go to `table.missing`."""
        scores, claims, results = [], [], {}
        for data in self.data:
            arms = self.arms(data)
            results[data] = {
                name: arm.scores(data, table, self.seeds) for name, arm in arms.items()
            }
            for name, arm in arms.items():
                cells = self._cells(results[data][name], arm.choices(data, table) or {})
                published = {"published Recall@1": str(arm.published or "")}
                scores.append({"data": data, "arm": name} | published | cells)
        for claim in self.claims:
            for data in self.data:
                claims.append(
                    {"claim": claim.title, "data": data} | claim.cells(data, results[data])
                )
        return [markdown(rows) for rows in (scores, claims) if rows]

    def _cells(self, runs: pd.DataFrame, chosen: Changes) -> dict[str, str]:
        """Scores in percent, with the standard deviation over seeds if there are several."""
        cells = {}
        for score, heading in self.columns.items():
            values = runs[score].dropna()
            scale, digits = (1, 2) if score == "anisotropy" else (100, 1)
            parts = pd.Series([values.mean(), values.std()]).dropna() * scale
            cells[heading] = " ± ".join(f"{part:.{digits}f}" for part in parts)
        words = [f"{name.rpartition('.')[2]} {value:g}" for name, value in chosen.items()]
        return cells | {"tuning chose": ", ".join(words)}


def markdown(rows: list[dict[str, str]]) -> str:
    """A table without the columns that are empty."""
    frame = pd.DataFrame(rows).fillna("")
    frame = frame.loc[:, frame.ne("").any()]
    header, *lines = ("| " + " | ".join(row) + " |" for row in [frame.columns, *frame.values])
    return "\n".join([header, "|---" * len(frame.columns) + "|", *lines])
