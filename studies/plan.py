"""The arms and claims of each study."""

from dataclasses import replace

from pdml.project.presets import preset_values
from pdml.sources.benchmarks import BENCHMARKS
from studies.runs import EDGES
from studies.study import Arm, Changes, Claim, Study

DATA = ["cars", "birds", "plankton", "nyala"]
"""Small sets of photographs. docs/results.md describes them."""
EPOCHS = {"cars": 10, "birds": 6}

_RESEMBLES = {"cars": "cars196", "birds": "cub200"}
_HEADLINE = {"recall@1": "Recall@1", "map@r": "MAP@R"}
_ONE_LEVEL = {"model.levels": 1}
_BASE_ALONE = {"loss.distance": "none"}
_FAST_HEAD = 1.7e-5
"""The rate at which our projection changes as fast as a plain linear layer does at 1e-5."""


def _one_of(key: str, *values: float) -> list[Changes]:
    return [{key: value} for value in values]


def _presets(data: str) -> dict[str, Arm]:
    rates = _one_of("train.lr.backbone", 3e-6, 1e-5, 3e-5, 1e-4)
    return {
        "`photos`": Arm("photos"),
        "`photos` with one level and ProxyAnchor alone": Arm("photos", _ONE_LEVEL | _BASE_ALONE),
        "`photos-large`": Arm("photos-large"),
        "`frozen`": Arm("frozen"),
        "the baseline": Arm("photos", {"train.epochs": 2}, [rates], "baseline"),
    }


def _shortened(data: str) -> Changes:
    """What both papers' recipes change for a short training on small images."""
    return {
        "model.image_size": 112,
        "model.test_crop": None,
        "augment.crop_scale": 0.25,
        "train.epochs": EPOCHS[data],
        "train.min_steps": 0,
        "train.schedule": "cosine",
        "train.milestones": [],
        "train.ramp": 0.1,
    }


def _nivmf(data: str) -> dict[str, Arm]:
    """Each arm tries three values of its own loss's main setting, and then the slow head."""
    preset = f"{_RESEMBLES[data]}-nivmf-128"
    recipe, speedup = preset_values(preset), {"cars": 10, "birds": 3}[data]
    backbone, fast, slow = (
        float(f"{speedup * rate:.2g}")
        for rate in (recipe["train.lr.backbone"], _FAST_HEAD, recipe["train.lr.projection"])
    )
    common = _shortened(data) | {"train.lr.backbone": backbone, "train.lr.projection": fast}
    heads = _one_of("train.lr.projection", fast, slow)

    def arm(changes: Changes, key: str, *values: float) -> Arm:
        return Arm(preset, common | changes, [_one_of(key, *values), heads], "short")

    omegas, scales = ("loss.omega", 0.1, 2, 30), ("loss.logit_scale", 8, 24, 64)
    alone = arm({"loss.omega": 0}, *scales)
    authors_rate = {"train.lr.concentration": {"cars": 0.075, "birds": 0.2}[data]}
    return {
        "ProxyAnchor": arm(_BASE_ALONE, "loss.proxy_anchor.scale", 8, 16, 32),
        "ProxyAnchor + EL-nivMF": arm({}, *omegas),
        "ProxyAnchor + `cos`": arm({"loss.distance": "cos"}, *omegas),
        "`cos`": arm({"loss.distance": "cos", "loss.omega": 0}, *scales),
        "EL-nivMF": alone,
        "EL-nivMF, the authors' K": replace(
            alone, changes=alone.changes | authors_rate, training="short_direct_k", tuned_as=alone
        ),
    }


def _avsl(data: str) -> dict[str, Arm]:
    preset, common = f"{_RESEMBLES[data]}-avsl", _shortened(data) | {"train.warmup_epochs": 1}
    rates = [_one_of("train.lr.backbone", 3e-5, 1e-4, 3e-4)]
    return {
        "ProxyAnchor": Arm(preset, common | _ONE_LEVEL, rates, "short"),
        "AVSL": Arm(preset, common, rates, "short"),
    }


def _nivmf_table(data: str) -> dict[str, Arm]:
    """Table 1 of the EL-nivMF paper: M = 128, and no schedule."""
    preset, common = f"{data}-nivmf-128", dict[str, object]({"train.milestones": []})
    if data == "sop":
        preset, common = "sop-nivmf", common | {"model.embedding_size": 128, "model.kappa": 100}
    plain = common | _BASE_ALONE | {"train.lr.projection": _FAST_HEAD}
    return _published(
        data,
        preset,
        ("Margin", plain | {"loss.base": "margin"}, 62.9, 80.1, 78.4),
        ("Multi-similarity", plain | {"loss.base": "multi_similarity"}, 62.8, 81.6, 76.0),
        ("ProxyNCA", plain | {"loss.distance": "cos", "loss.omega": 0}, 63.2, 78.8, 76.2),
        ("EL-nivMF", common | {"loss.omega": 0}, 64.8, 82.1, 76.6),
        ("ProxyAnchor", plain, 64.4, 82.4, 78.0),
        ("ProxyAnchor + EL-nivMF", common, 66.5, 83.6, 78.2),
    )


def _avsl_table(data: str) -> dict[str, Arm]:
    """Table 1 of the AVSL paper: M = 512."""
    return _published(
        data,
        f"{data}-avsl",
        ("Margin", _ONE_LEVEL | {"loss.base": "margin"}, 65.6, 78.2, 72.4),
        ("Margin + AVSL", {"loss.base": "margin"}, 68.8, 81.1, 76.8),
        ("ProxyAnchor", _ONE_LEVEL, 69.7, 87.7, 78.4),
        ("ProxyAnchor + AVSL", {}, 71.9, 91.5, 79.6),
    )


def _published(data: str, preset: str, *rows: tuple) -> dict[str, Arm]:
    """Arms from rows of a title, changes, and the paper's Recall@1 on CUB, Cars and SOP."""
    column = ["cub200", "cars196", "sop"].index(data)
    return {title: Arm(preset, changes, published=row[column]) for title, changes, *row in rows}


def _beats(higher: str, lower: str, score: str = "recall@1", **published: float) -> Claim:
    return Claim(f"{higher} beats {lower}", (higher, score), (lower, score), published)


_NIVMF_CLAIMS = [
    _beats("ProxyAnchor + EL-nivMF", "ProxyAnchor", cars=1.2, birds=2.1),
    _beats("ProxyAnchor + EL-nivMF", "ProxyAnchor + `cos`"),
    _beats("EL-nivMF", "`cos`", cars=3.3, birds=1.6),
    _beats("EL-nivMF, the authors' K", "`cos`", cars=3.3, birds=1.6),
    Claim(
        "EL-nivMF's norm has a higher AUROC than `cos`'s",
        ("EL-nivMF", "kappa_auroc"),
        ("`cos`", "kappa_auroc"),
    ),
]
_AVSL_CLAIMS = [
    _beats("AVSL", "ProxyAnchor", cars=3.8, birds=2.2),
    Claim("+M beats ProxyAnchor", ("AVSL", "top_level"), ("ProxyAnchor", "recall@1"), {"cars": 2}),
    Claim("+MR beats +M", ("AVSL", "weighted"), ("AVSL", "top_level"), {"cars": 0.2}),
    Claim("+M concat beats +M", ("AVSL", "joined"), ("AVSL", "top_level"), {"cars": 0.9}),
    Claim("AVSL beats +M concat", ("AVSL", "recall@1"), ("AVSL", "joined"), {"cars": 0.9}),
]
_NIVMF_COLUMNS = _HEADLINE | {"kappa_auroc": "the norm's AUROC", "anisotropy": "anisotropy"}
_AVSL_COLUMNS = _HEADLINE | {"level1": "level 1", "level2": "level 2", "top_level": "top level"}
_AVSL_COLUMNS |= {"weighted": "+MR", "joined": "+M concat"} | {f"k={k}": f"k = {k}" for k in EDGES}

STUDIES = {
    "presets": Study(DATA, _presets, _HEADLINE | {"top_level": "Recall@1 of the top level alone"}),
    "nivmf": Study(list(EPOCHS), _nivmf, _NIVMF_COLUMNS, _NIVMF_CLAIMS, seeds=5),
    "avsl": Study(list(EPOCHS), _avsl, _AVSL_COLUMNS, _AVSL_CLAIMS, seeds=6),
    "nivmf-table": Study(list(BENCHMARKS), _nivmf_table, _HEADLINE, seeds=1),
    "avsl-table": Study(list(BENCHMARKS), _avsl_table, _HEADLINE, seeds=1),
}
