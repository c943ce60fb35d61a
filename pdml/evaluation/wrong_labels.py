"""Images whose label is probably wrong."""

from dataclasses import replace
from pathlib import Path

import pandas as pd
import torch

from pdml.confidence.evidence import NEIGHBOURS, Classes, evidence_for
from pdml.confidence.fitting import Outcomes
from pdml.confidence.posterior import Posterior
from pdml.images.manifest import BOX_COLUMNS, read_table
from pdml.network.embeddings import Embeddings
from pdml.network.metric import Metric
from pdml.retrieval.search import Neighbours, search
from pdml.retrieval.task import Task

_NUMBERS = ["probability", "own_probability", "odds"]
COLUMNS = ["path", "split", "label", "likely_label", *_NUMBERS, "likely_path"]
_MIN_PROBABILITY, _MIN_ODDS = 0.5, 50


def find_suspects(
    metric: Metric, items: Embeddings, rows: pd.DataFrame, posterior: Posterior
) -> pd.DataFrame:
    """The rows whose label the other images contradict, the most suspect first.

    `likely_label` has the `probability`, and is `odds` times as likely as the row's own label.
    `likely_path` is its nearest image. If the rows have boxes, both images keep theirs.
    """
    box = [name for name in BOX_COLUMNS if name in rows]
    columns = [*COLUMNS, *box, *(f"likely_{name}" for name in box)]
    task = Task.of(rows.assign(is_query=True, is_gallery=True)).with_matches()
    if len(task.queries):
        answers = Outcomes.of(metric, items, task).table(posterior)
        is_doubtful = ~answers["right"] & (answers["probability"] > _MIN_PROBABILITY)
        task = replace(task, queries=task.queries[is_doubtful.tolist()])
    if not len(task.queries):
        return pd.DataFrame(columns=columns)
    classes, found = Classes.of(task.labels, items), _with_own_class(metric, items, task)
    evidence = evidence_for(metric, items[task.queries], classes, task.exclusions(), found)
    scores = posterior(evidence).log_probabilities[:, :-1].double()
    best, column = scores.max(1)
    is_own = task.hits(Neighbours(evidence.distances, evidence.indices))
    own = scores.masked_fill(~is_own, -torch.inf).amax(1)
    likely = rows.iloc[evidence.indices.gather(1, column[:, None])[:, 0].numpy()]
    table = rows.iloc[task.queries.numpy()].assign(
        **{f"likely_{name}": likely[name].array for name in ("label", "path", *box)},
        probability=best.exp().numpy(),
        own_probability=own.exp().numpy(),
        odds=(best - own).exp().numpy(),
    )
    table = table[(table["odds"] > _MIN_ODDS) & (table["probability"] > _MIN_PROBABILITY)]
    return table.sort_values("odds", ascending=False)[columns]


def _with_own_class(metric: Metric, items: Embeddings, task: Task) -> Neighbours:
    """Each query's neighbours, and then the nearest image of its own class, however far."""
    parts = []
    for query in task.queries:
        same = task.candidates(query)[0]
        distance, position = search(metric, items[query], items[same], 1)
        parts.append(Neighbours(distance, same[position]))
    both = zip(
        task.search(metric, items, NEIGHBOURS - 1), Neighbours.concatenate(parts), strict=True
    )
    return Neighbours(*map(torch.hstack, both))


def read_suspects(path: Path) -> pd.DataFrame:
    table = read_table(path).astype(dict.fromkeys(_NUMBERS, float))
    boxes = table.columns.intersection([f"likely_{name}" for name in BOX_COLUMNS])
    return table.assign(**table[boxes].apply(pd.to_numeric).astype("Int64"))
