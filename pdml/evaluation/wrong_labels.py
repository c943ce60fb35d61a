"""Images whose label is probably wrong."""

from pathlib import Path

import pandas as pd
import torch

from pdml.confidence.fitting import Outcomes
from pdml.confidence.posterior import Posterior
from pdml.images.manifest import read_table
from pdml.network.embeddings import Embeddings
from pdml.network.metric import Metric
from pdml.retrieval.task import Task

COLUMNS = ["path", "split", "label", "likely_label", "probability", "odds", "likely_path"]
_LEAST_ODDS = 50


def find_suspects(
    metric: Metric, items: Embeddings, rows: pd.DataFrame, posterior: Posterior | None
) -> pd.DataFrame:
    """The rows whose label the other images contradict, the most suspect first.

    `likely_label` is `odds` times as likely as the row's own.
    `likely_path` is its nearest image.
    """
    task = Task.of(rows.assign(is_query=True, is_gallery=True)).with_matches()
    if not len(task.queries):
        return pd.DataFrame(columns=COLUMNS)
    outcomes = Outcomes.of(metric, items, task)
    evidence = outcomes.evidence
    scores = (posterior or Posterior())(evidence).log_probabilities[:, :-1]
    best, place = scores.max(1)
    # A label that is no candidate is taken to be less likely than any that is.
    least = scores.masked_fill(~evidence.is_candidate, torch.inf).amin(1).minimum(best - 10)
    own = scores.masked_fill(~outcomes.is_right, -torch.inf).amax(1)
    own = torch.where(outcomes.is_right.any(1), own, least)
    likely = rows.iloc[evidence.indices.gather(1, place[:, None])[:, 0].numpy()]
    table = rows.iloc[task.queries.numpy()].assign(
        likely_label=likely["label"].to_numpy(),
        likely_path=likely["path"].to_numpy(),
        probability=best.exp().numpy(),
        odds=(best - own).exp().numpy(),
    )
    return table[table["odds"] > _LEAST_ODDS].sort_values("odds", ascending=False)[COLUMNS]


def read_suspects(path: Path) -> pd.DataFrame:
    return read_table(path).astype({"probability": float, "odds": float})
