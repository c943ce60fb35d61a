from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from pdml.evaluation.attribution import Triplet
from pdml.explain.explanation import Explanation, Photograph
from pdml.explain.pair import Node, Nodes
from pdml.explain.places import Clue, Part
from pdml.images.manifest import BOX_COLUMNS
from pdml.project.params import load_params
from pdml.report.results import Results

LABELS = [r"$\oops_{$ 5", "<script>alert(1)</script>", "=" + "W" * 300 + "雀\udcff"]


def node(level, traced=False):
    below = [(0.3, node(level - 1, True)) for _ in range(2)] if traced and level else []
    return Node(level, 7, 0.01, 0.5, 0.005, torch.linspace(-1, 1, 128).reshape(2, 8, 8), below)


def explanation(levels, is_rival=False):
    top = node(levels - 1)
    differences = torch.linspace(0, 0.1, levels * 4).reshape(levels, 4)
    return Explanation(
        distance=differences.sum().item() / levels,
        contributions=differences / levels,
        differences=differences,
        weights=torch.ones(levels, 4) / levels,
        reliabilities=torch.ones(levels, 4),
        images=torch.full((2, 3, 8, 8), 0.5),
        maps=node(0).maps,
        likeness=torch.zeros(2, 8, 8),
        summary="This may be a match. The distance is " + "long " * 35,
        parts=[Part((x / 4, x / 4), (1 - x / 4, 0.5), 0.1) for x in range(5)],
        photographs=[
            Photograph(torch.zeros(*shape, 3, dtype=torch.uint8), (1, 1))
            for shape in [(20, 40), (30, 20)]
        ],
        nodes=Nodes([top], [top], node(levels - 1, traced=True) if levels > 1 else None),
        rival=None if is_rival else explanation(levels, is_rival=True),
        clues=[Clue((x, x), (x, x), (x, x), 0.6 - x) for x in (0.1, 0.5, 0.9)],
    )


@pytest.fixture(scope="session")
def results(tmp_path_factory):
    """Six images in three classes with awkward names. The last class is always mistaken."""
    folder = tmp_path_factory.mktemp("images")
    files = [folder / f"<img src=x> $_{row}$.png" for row in range(6)]
    for row, file in enumerate(files):
        Image.new("RGB", (40, 20), (40 * row, 120, 200)).save(file)
    params = load_params(Path(__file__).parents[2] / "params.yaml").model_dump()
    params["dataset"] |= {"name": "toybirds", "path": str(folder)}
    params["loss"]["base"] = "</div><script>"
    scores = ["recall@1", "recall@2", "map@r"]
    trust = [
        f"{kind}confidence_{name}"
        for kind in ["", "unlabelled_"]
        for name in ["auroc", "ece", "if_absent"]
    ]
    trust += ["confidence_auroc_low", "confidence_auroc_high", "unknown_auroc"]
    trust += ["accuracy_1_image", "accuracy_5_images", "accuracy_with_absent"]
    trust += ["accuracy_always_no_match"]
    sizes = ["smallest_class", "median_class", "largest_class"]
    counts = {"images": 6, "classes": 3, "one_image_classes": 0, **dict.fromkeys(sizes, 2)}
    lead = {"mean": 0.1, "low": -0.1, "high": 0.3}
    gain = {"mean": 0.417, "low": 0.2, "high": 0.6}
    hiding = {"effect": {"map": 0.2, "random": 0.1}, "lead_over_random": lead}
    return Results(
        project="shelf",
        date=date(2031, 5, 4),
        params=params,
        audit={
            "splits": dict.fromkeys(["validation", "test"], counts),
            "held_out": "classes",
            "notes": [LABELS[1]],
            "skipped": [f"a/broken-{n}.jpg: not an image." for n in range(23)],
            "duplicates": {
                "within_split": [["a/1.jpg", "a/" + "copy" * 40 + ".jpg"]],
                "across_splits": [],
                "different_labels": [["a/2.jpg", "b/<script>.jpg"]],
            },
        },
        history=pd.DataFrame(
            {"epoch": [0, 1], "loss": [np.nan, 2], "recall@1": 0.5, "map@r": 0.4, "kept": [0, 1]}
        ).assign(anisotropy=[0, 0.2]),
        metrics={
            **dict.fromkeys(scores, 4 / 6),
            **{f"untrained_{name}": 0.25 for name in scores},
            **dict.fromkeys([*trust, "r_auroc", "similarity_auroc", "nmi", "map@1000"], 0.75),
            **{"recall@1_low": 0.301, "recall@1_high": 0.902, "level1_recall@1": 0.123},
            "held_out": 1,
        },
        facts={
            "test_set": "abc",
            "queries": 6,
            "gallery": 6,
            "mistakes": 2,
            "absent_share": 0.25,
            "gain": dict.fromkeys(["recall@1", "map@r"], gain),
        },
        test=pd.DataFrame({"path": [file.name for file in files], "label": sorted(LABELS * 2)}),
        queries=pd.DataFrame(
            {
                "kappa": [60.0, 50, 40, 30, 20, 10],
                "right": [True] * 4 + [False] * 2,
                "confidence": [1, 0.9, 0.8, 0.4, 0.7, 0.1],
                "confidence_if_absent": 0.3,
                "neighbour_1": [1, 0, 3, 2, 0, 0],
                "distance_1": np.linspace(0.1, 0.6, 6),
                "neighbour_2": [-1, 2, 0, 0, 5, 4],
                "distance_2": [np.inf, 1, 1, 1, 1, 1],
                "map@r": [1, 1, 1, 1, 0, 0],
            }
        ),
        suspects=pd.DataFrame(
            {"path": [files[0].name], "split": "train", "label": LABELS[1], "probability": 0.9}
            | {"likely_path": files[1].name, "likely_label": LABELS[0]}
            | {"x_1": 2, "y_1": 3, "x_2": 12, "y_2": 18}
            | {f"likely_{name}": np.nan for name in BOX_COLUMNS}
        ),
        root=folder,
        triplets=[
            Triplet("match", (0, 1, 2), explanation(3)),
            Triplet("mistake", (4, 0, 5), replace(explanation(3), nodes=None)),
        ],
        faithfulness={
            "pairs": 4,
            "reliability": {"least": 0.2, "greatest": 0.8},
            **dict.fromkeys(["hiding", "places"], hiding),
        },
    )


@pytest.fixture(scope="session")
def bare(results):
    """A single-level model with no training and no validation, which is never wrong."""
    undefined = [
        name
        for name in results.metrics
        if any(part in name for part in ["auroc", "nmi", "map@1000"])
    ]
    return replace(
        results,
        params=results.params
        | {"dataset": {"name": "custom"}, "model": {"backbone": "b", "levels": 1}},
        audit=results.audit | {"splits": {"test": results.audit["splits"]["test"]}},
        history=pd.DataFrame({"epoch": [0], "loss": [np.nan], "kept": [1]}),
        metrics=results.metrics | dict.fromkeys(undefined) | {"held_out": 0},
        queries=results.queries.assign(right=True, neighbour_1=[1, 0, 3, 2, 5, 4]),
        suspects=results.suspects[:0],
        triplets=[Triplet("match", (0, 1, 2), explanation(1))],
    )
