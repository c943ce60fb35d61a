"""The scores of a gallery's answers to labelled queries."""

import pandas as pd

from pdml.evaluation.metrics import auroc
from pdml.evaluation.statistics import bootstrap_interval, calibration_error, recall_interval

THRESHOLDS = (0.0, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)

Scores = dict[str, float | None]


def score_answers(table: pd.DataFrame) -> tuple[Scores, pd.DataFrame]:
    """The scores with their 95% intervals, and a row for each of `THRESHOLDS`.

    Args:
        table: what `Outcomes.table` gives, with each query's true `label`.
    """
    scores: Scores = {"queries": len(table), "absent": int(table["absent"].sum())}
    scores |= _share("accuracy", table[~table["absent"]], "right")
    for name, statistic in {
        "ece": lambda rows: calibration_error(rows["right"], rows["probability"]),
        "unknown_auroc": lambda rows: auroc(rows["absent"], rows["unknown"]),
    }.items():
        interval = bootstrap_interval(statistic, table, table["label"])
        scores |= _with_interval(name, statistic(table), interval)
    scores |= _share("answered", table, "answered")
    scores |= _share("precision", table[table["answered"]], "right")
    rows, answerable = [], table[table["probability"] > table["unknown"]]
    for threshold in THRESHOLDS:
        answered = answerable[answerable["probability"] >= threshold]
        row = {"answered": len(answered) / len(table)} | _share("precision", answered, "right")
        scores |= {f"{name}@{threshold:.0%}": row[name] for name in ("answered", "precision")}
        rows.append({"threshold": threshold} | row)
    return scores, pd.DataFrame(rows, dtype=float)


def _share(name: str, table: pd.DataFrame, column: str) -> Scores:
    if table.empty:
        return _with_interval(name, None, (None, None))
    interval = recall_interval(table[column], table["label"])
    return _with_interval(name, float(table[column].mean()), interval)


def _with_interval(name: str, value: float | None, interval: tuple) -> Scores:
    return {name: value, f"{name}_low": interval[0], f"{name}_high": interval[1]}
