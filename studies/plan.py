"""What each study runs, and its table."""

from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from pdml.losses.distances import DISTANCES
from studies.runs import EDGES, Run, Table

Changes = dict[str, Any]
DATA = ["cars", "birds", "plankton", "nyala"]
HEADLINE = {"recall@1": "Recall@1", "map@r": "MAP@R"}


@dataclass
class Setting:
    preset: str
    changes: Changes = field(default_factory=dict)
    choices: list[Changes] = field(default_factory=list)
    """Further changes, of which MAP@R on validation classes chooses one."""
    chosen_with: Changes | None = None
    """The changes under which they are chosen, if not this setting's own."""
    seeds: int = 3

    def scores(self, data: str, table: Table) -> pd.DataFrame:
        """On the test classes, a row for each finished seed."""
        base = self.changes if self.chosen_with is None else self.chosen_with
        trials = [Run(data, "validation", self.preset, base | each, 0) for each in self.choices]
        if len(tuning := table.scores(trials)) < len(trials):
            return tuning[:0]
        changes = self.changes | (self.choices[tuning["map@r"].argmax()] if trials else {})
        return table.scores([Run(data, "test", self.preset, changes, n) for n in range(self.seeds)])


@dataclass
class Study:
    data: list[str]
    settings: dict[str, Setting]
    scores: dict[str, str]
    scores_are_rows: bool = False

    def markdown(self, name: str, table: Table) -> str:
        """In percent, with the standard deviation over seeds if there are several."""
        cells: dict[str, dict[str, str]] = {}
        for data in self.data:
            for title, setting in self.settings.items():
                runs = 100 * setting.scores(data, table)
                for score, heading in self.scores.items() if len(runs) else []:
                    spread = f" ± {runs[score].std():.1f}" if len(runs) > 1 else ""
                    row, column = (heading, title) if self.scores_are_rows else (title, heading)
                    cell = f"{runs[score].mean():.1f}{spread}"
                    cells.setdefault(row, {})[f"{data}: {column}"] = cell
        frame = pd.DataFrame.from_dict(cells, orient="index").fillna("").reset_index(names=name)
        header, *rows = ("| " + " | ".join(row) + " |" for row in [frame.columns, *frame.values])
        return "\n".join([header, "|---" * len(frame.columns) + "|", *rows])


def _one_of(key: str, *values: float) -> list[Changes]:
    return [{key: value} for value in values]


_CHEAP = DATA[2:]
_ONE_LEVEL, _BASE_ALONE = {"model.levels": 1}, {"loss.distance": "none"}
_ANCHOR = _ONE_LEVEL | _BASE_ALONE
# Each of the three levels alone, pooled as it is there, and with the four blocks up to it trained.
_LEVELS: list[Changes] = [
    {
        "model.stages": [stage - 2, stage - 1, stage],
        "model.patch_weights": [weight] * 3,
        "train.frozen_stages": stage - 3,
    }
    for stage, weight in [(-5, 1), (-3, 1), (-1, 0.25)]
]
_THREE_LEVELS = {"AVSL": Setting("photos", _BASE_ALONE), "joined": Setting("photos")}
_ABLATION = {"level1": "level 1 alone", "level2": "level 2 alone", "level3": "+M: level 3 alone"}
_ABLATION |= {"weighted": "+MR", "joined": "+M concat", "recall@1": "rectified"}


def _distance(name: str, changes: Changes) -> Setting:
    alone = {"loss.distance": name, "loss.omega": 0}
    return Setting("frozen", alone | changes, _one_of("loss.logit_scale", 1, 3, 8), alone)


STUDIES = {
    "presets": Study(
        DATA,
        {
            "`photos`": Setting("photos"),
            "`frozen`": Setting("frozen"),
            "the peer": Setting(
                "peer", {"train.epochs": 2}, _one_of("train.lr.backbone", 3e-6, 1e-5, 3e-5, 1e-4)
            ),
        },
        HEADLINE,
    ),
    "methods": Study(
        _CHEAP,
        {
            "ProxyAnchor, on its best level": Setting("photos", _ANCHOR, _LEVELS),
            "the same with EL-nivMF": Setting("photos", _ONE_LEVEL, _LEVELS, _ANCHOR),
            **_THREE_LEVELS,
        },
        HEADLINE | {"norm_auroc": "norm's AUROC", "kappa_auroc": "κ's AUROC"},
    ),
    "middle": Study(
        DATA[:2],
        {
            "ProxyAnchor, last stage": Setting("laptop", _ANCHOR, seeds=1),
            "ProxyAnchor, middle stage": Setting(
                "laptop", _ANCHOR | {"model.stages": [-4, -3, -2]}, seeds=1
            ),
            "joined": Setting("laptop", seeds=1),
        },
        HEADLINE,
    ),
    "ablation": Study(_CHEAP, _THREE_LEVELS, _ABLATION, scores_are_rows=True),
    "edges": Study(_CHEAP, _THREE_LEVELS, {f"k={k}": str(k) for k in EDGES}, scores_are_rows=True),
    "sizes": Study(
        _CHEAP,
        {
            str(size): Setting(
                "photos",
                _BASE_ALONE | {"model.embedding_size": size, "model.edges": size // 3},
                seeds=1,
            )
            for size in (32, 128, 512)
        },
        HEADLINE,
    ),
    "distances": Study(_CHEAP, {f"`{name}`": _distance(name, {}) for name in DISTANCES}, HEADLINE),
    "draws": Study(
        _CHEAP, {str(n): _distance("el_nivmf", {"loss.draws": n}) for n in (1, 2, 20)}, HEADLINE
    ),
    "omega": Study(
        _CHEAP,
        {str(w): _distance("el_nivmf", {"loss.omega": w}) for w in (0, 0.1, 1, 10)},
        HEADLINE,
    ),
}
