"""How a model's probabilities and a calibration's promise hold on fresh queries.

python -m benchmarks.confidence classes DATA          galleries drawn from a project's test classes
python -m benchmarks.confidence folders GALLERY CALIBRATION FRESH       a gallery and its queries
"""

import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import torch
from joblib import Parallel, delayed

import pdml
from pdml.confidence.evidence import Classes, evidence_for
from pdml.confidence.fitting import Outcomes, refit
from pdml.confidence.posterior import Posterior
from pdml.confidence.threshold import cross_validated, find_threshold
from pdml.evaluation.metrics import auroc
from pdml.evaluation.statistics import calibration_error
from pdml.gallery.labelled import LabelledQueries
from pdml.images.manifest import read_table, rows_of
from pdml.network.embeddings import Embeddings
from pdml.network.metric import Metric
from pdml.retrieval.task import Task
from pdml.sources.custom import list_images

CALIBRATION, PRECISIONS, DEPTHS, ABSENT = 300, (0.8, 0.9), (1, 5, 30), 0.2
DRAWS = int(os.environ.get("DRAWS", "100"))
_POOL = 2000  # queries that stand for all fresh ones


def confidence(folder: Path) -> str:
    """For the project that holds this model: its measured model, and that model's test images."""
    data = folder.parent
    model = pdml.load(data / "held_out_model")
    task = Task.of(rows_of(read_table(data / "manifest.csv"), "test"))
    items, rows = Embeddings.load(data / "embeddings/test.safetensors"), {}
    for depth in DEPTHS:
        trials = drawn_galleries(task, depth)
        pool = Outcomes.concatenate([Outcomes.of(model.metric, items, each) for each in trials])
        table = pool.table(model.posterior)
        pairs = [pair_accuracy(model.metric, items, each, model.posterior) for each in trials]
        rows[f"{depth} a class"] = {
            "ECE": calibration_error(table["right"], table["probability"]),
            "AUROC of unknown": auroc(table["absent"], table["unknown"]),
            **pd.concat(pairs).mean(),
            **promises(pool, model.posterior),
        }
    return f"\n{pd.DataFrame(rows).round(3).to_string()}"


def folders(gallery: Path, calibration: Path, fresh: Path) -> str:
    """For a gallery that has not been calibrated, which is left as it is."""
    stored, before = pdml.load_gallery(gallery), pdml.evaluate(fresh, gallery)[0]
    with TemporaryDirectory() as scratch:
        pdml.calibrate(calibration, copy := shutil.copytree(gallery, Path(scratch, "gallery")))
        after = pdml.evaluate(fresh, copy)[0]
    listing = list_images(fresh, stored.classes.names)[0]
    items = Embeddings.concatenate([stored.embeddings, stored.model.embed(listing["path"])])
    labels = pd.concat([stored.table["label"], listing["label"]])
    rows, task = torch.arange(len(items)), Task.leave_one_out(labels)
    task = replace(task, queries=rows[len(stored) :], gallery=rows[: len(stored)])
    figures = {
        "ECE": before["ece"],
        "AUROC of unknown": before["unknown_auroc"],
        **pair_accuracy(stored.model.metric, items, task, stored.posterior).mean(),
        **promises(LabelledQueries.read(fresh, stored, False).outcomes, stored.posterior),
        "ECE after calibrate": after["ece"],
    }
    return pd.Series(figures).round(3).to_string()


def drawn_galleries(task: Task, depth: int, absent: float = ABSENT) -> list[Task]:
    """Galleries that lack a share of the classes, and of whose queries that share is absent."""
    rng, classes, trials = np.random.default_rng(0), task.labels.unique(), []
    while len(trials) < 5 or sum(len(each.queries) for each in trials) < _POOL:
        kept = classes[rng.permutation(len(classes))[: round((1 - absent) * len(classes))]]
        trial = task.thinned(kept, depth, rng)
        trial = replace(trial, queries=trial.queries[rng.permutation(len(trial.queries))])
        present = trial.queries[trial.matches() > 0][: round((1 - absent) * _POOL / 5)]
        strangers = trial.queries[~torch.isin(task.labels[trial.queries], kept)]
        strangers = strangers[: round(len(present) * absent / (1 - absent))]
        trials.append(replace(trial, queries=torch.cat([present, strangers])))
    return trials


def pair_accuracy(
    metric: Metric, items: Embeddings, task: Task, posterior: Posterior
) -> pd.DataFrame:
    """Whether the likeliest label is right, for pairs of photographs together and for each alone.

    Where the data has sequences a pair is of one sequence, and otherwise of one class.
    """
    has_sequences = len(task.groups.unique()) < 0.9 * len(task.groups)
    keys, rng = task.groups if has_sequences else task.labels, np.random.default_rng(0)
    others = torch.arange(len(items))[~torch.isin(torch.arange(len(items)), task.gallery)]
    pairs = []
    for query in task.with_matches().queries:
        is_partner = (keys[others] == keys[query]) & (task.labels[others] == task.labels[query])
        if len(partners := others[is_partner & (others != query)]):
            pairs += [int(query), int(partners[rng.integers(len(partners))])]
    if not pairs:
        return pd.DataFrame()
    task = replace(task, queries=torch.tensor(pairs))
    classes, right = Classes.of(task.labels[task.gallery], items[task.gallery]), {}
    found = task.search(metric, items, classes.search_depth)
    for size, name in {1: "accuracy, one photograph", 2: "accuracy, two together"}.items():
        sequences = torch.arange(len(pairs)) // size
        evidence = evidence_for(metric, items[pairs], classes, task.exclusions(), found, sequences)
        best = evidence.indices.gather(1, posterior(evidence).labels.argmax(1, keepdim=True))[:, 0]
        right[name] = (task.labels[task.gallery[best]][sequences] == task.labels[pairs]).numpy()
    return pd.DataFrame(right)


def promises(pool: Outcomes, start: Posterior) -> dict[str, float]:
    """Calibrate on draws from a pool, with replacement, so that the pool gives the true precision.

    A draw with no threshold answers nothing, and so keeps its promise.
    """
    draws = Parallel(-1)(delayed(_calibrate)(pool, start, seed) for seed in range(DRAWS))
    figures = dict(pd.DataFrame(draws).mean())
    table = pool.table(refit(start, pool)).query("probability > unknown")
    right = table.sort_values("probability", ascending=False)["right"].to_numpy()
    counts = np.arange(1, len(right) + 1)
    for precision in PRECISIONS:
        best = counts[right.cumsum() >= precision * counts].max(initial=0)
        figures[f"{precision}: answered at the best threshold"] = best / len(pool)
    return dict(sorted(figures.items(), key=lambda item: (item[0][0].isdigit(), item[0][:3])))


def _calibrate(pool: Outcomes, start: Posterior, seed: int) -> dict[str, float]:
    drawn = np.random.default_rng(seed).integers(len(pool), size=CALIBRATION)
    queries = pool[torch.from_numpy(drawn)]
    answers, table = cross_validated(start, queries), pool.table(refit(start, queries))
    fresh = table.drop(index=drawn)
    figures = {"ECE after calibrate": calibration_error(fresh["right"], fresh["probability"])}
    for precision in PRECISIONS:
        threshold = find_threshold(answers, precision)
        needed = table["unknown"].clip(lower=threshold or np.inf)
        answered = table["right"][table["probability"] >= needed]
        figures[f"{precision}: found a threshold"] = threshold is not None
        figures[f"{precision}: held"] = not answered.mean() < precision
        figures[f"{precision}: answered"] = len(answered) / len(pool)
    return figures


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["classes", data]:
            print(confidence(Path(data, "model")))
        case ["folders", gallery, calibration, fresh]:
            print(folders(Path(gallery), Path(calibration), Path(fresh)))
        case _:
            sys.exit(__doc__)
