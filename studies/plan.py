"""What each study runs. Each yields its rows: a name, and the test runs, one for each seed."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from pdml.losses.distances import DISTANCES
from pdml.project.presets import preset_values
from studies.runner import Runner
from studies.table import EDGES

Changes = dict[str, Any]
Rows = Iterator[tuple[str, pd.DataFrame]]

ONE_LEVEL = {"model.levels": 1}
BASE_ALONE = {"loss.distance": "none"}
METHODS: dict[str, Changes] = {
    "ProxyAnchor": ONE_LEVEL | BASE_ALONE,
    "joined": {},
    "AVSL": BASE_ALONE,
    "ProxyAnchor + EL-nivMF": ONE_LEVEL,
    "EL-nivMF": ONE_LEVEL | {"loss.omega": 0},
    "ProxyNCA++": ONE_LEVEL | {"loss.distance": "cos", "loss.omega": 0},
    "margin": ONE_LEVEL | BASE_ALONE | {"loss.base": "margin"},
    "multi-similarity": ONE_LEVEL | BASE_ALONE | {"loss.base": "multi_similarity"},
}
SEEDS = 3
SHORT = {"model.image_size": 80, "train.epochs": 4}
"""Makes a `laptop` run a third of the cost."""


def methods(run: Runner) -> Rows:
    for name in METHODS:
        yield name, _headline(_method_runs(run, name))


def distances(run: Runner) -> Rows:
    for name in DISTANCES:
        yield f"`{name}`", _tested(run, "frozen", _distance(run, name), SEEDS)


def draws(run: Runner) -> Rows:
    for count in (1, 2, 5, 20):
        changes = {} if count == 5 else {"loss.draws": count}
        yield str(count), _tested(run, "frozen", _distance(run, "el_nivmf") | changes, SEEDS)


def omega(run: Runner) -> Rows:
    for weight in (0, 0.03, 0.3, 3, 30):
        changes = _distance(run, "el_nivmf") | {"loss.omega": weight}
        yield str(weight), _tested(run, "frozen", changes, SEEDS)


def ablation(run: Runner) -> Rows:
    columns = {"level1": "level 1 alone", "level2": "level 2 alone", "level3": "+M: level 3 alone"}
    columns |= {"weighted": "+MR", "joined": "+M concat", "recall@1": "rectified"}
    return _rescored(run, columns)


def edges(run: Runner) -> Rows:
    return _rescored(run, {f"k={k}": str(k) for k in EDGES})


def sizes(run: Runner) -> Rows:
    for size in (32, 128, 512):
        changes = SHORT | {"model.embedding_size": size, "model.edges": size // 4}
        yield str(size), _tested(run, "laptop", _method(run, "AVSL") | changes, 1)


def presets(run: Runner) -> Rows:
    """The rate is `laptop`'s own. It is named so that the joined model's runs are not repeated."""
    rate = "train.lr.backbone"
    yield "`laptop`", _tested(run, "laptop", {rate: preset_values("laptop")[rate]}, SEEDS)
    yield "`frozen`", _tested(run, "frozen", {}, SEEDS)


STUDIES = {
    study.__name__: study
    for study in (methods, presets, distances, draws, omega, ablation, edges, sizes)
}


def _method(run: Runner, name: str) -> Changes:
    rates = [0.00004, 0.0001, 0.00025, 0.0006]
    return METHODS[name] | tune(run, "laptop", METHODS[name] | SHORT, "train.lr.backbone", rates)


def _method_runs(run: Runner, name: str) -> pd.DataFrame:
    seeds = SEEDS if name in ("ProxyAnchor", "joined") else 1
    return _runs(run, "laptop", _method(run, name), seeds)


def _distance(run: Runner, name: str) -> Changes:
    changes = {"loss.distance": name, "loss.omega": 0}
    return changes | tune(run, "frozen", changes, "loss.logit_scale", [1, 3, 8, 20])


def tune(run: Runner, preset: str, changes: Changes, key: str, values: list[float]) -> Changes:
    """The best of four rising values by MAP@R on validation classes, in three runs.

    They are the middle two, and then the outer neighbour of the better one.
    """

    def score(value: float) -> float:
        return run(preset, changes | {key: value}, "validation", seed=0)["map@r"]

    better = values[:2] if score(values[1]) >= score(values[2]) else values[2:]
    return {key: max(better, key=score)}


def _runs(run: Runner, preset: str, changes: Changes, seeds: int) -> pd.DataFrame:
    """The table's rows on the test classes, indexed by seed."""
    rows = [run(preset, changes, "test", seed) for seed in range(seeds)]
    return pd.DataFrame(rows).set_index("seed")


def _tested(run: Runner, preset: str, changes: Changes, seeds: int) -> pd.DataFrame:
    return _headline(_runs(run, preset, changes, seeds))


def _headline(runs: pd.DataFrame) -> pd.DataFrame:
    return runs[["recall@1", "map@r"]].set_axis(["Recall@1", "MAP@R"], axis=1)


def _rescored(run: Runner, columns: dict[str, str]) -> Rows:
    """Recall@1 of both three-level models' own embeddings, under other distances."""
    runs = {name: _method_runs(run, name) for name in ("AVSL", "joined")}
    for column, label in columns.items():
        yield label, pd.DataFrame({name: rows[column] for name, rows in runs.items()})
