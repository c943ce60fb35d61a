"""Choosing a run's figures, and the images that they show."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from pdml.report import charts
from pdml.report.graph import graph_figure
from pdml.report.matches import Row, Tile, certainty_figure, matches_figure
from pdml.report.nodes import nodes_figure
from pdml.report.places import clues_figure, places_figure
from pdml.report.results import Results
from pdml.report.style import save_figure, with_caveat

_QUERIES = 4  # in the retrieval figure
_EXTREMES = 4  # images at each end of κ
ROLES = {
    "match": ("Query", "Right match", "Wrong match"),
    "mistake": ("Query", "Wrong match", "Right match"),
}


def write_figures(results: Results, folder: Path) -> dict[str, Path]:
    """Write every figure that the results allow, and return the files by the figures' names."""
    files = {}
    for name, figure in figures(results):
        files[name] = folder / f"{name}.png"
        save_figure(figure, files[name])
    return files


def figures(results: Results) -> Iterator[tuple[str, Figure]]:
    for name, figure in _figures(results):
        yield name, with_caveat(figure, results.caveat)


def _figures(results: Results) -> Iterator[tuple[str, Figure]]:
    yield "training", charts.training_figure(results.history)
    if "anisotropy" in results.history and results.history["anisotropy"].notna().any():
        yield "anisotropy", charts.anisotropy_figure(results.history)
    yield "recall", charts.recall_figure(results.metrics, results.model_name)
    yield "retrieval", matches_figure(*retrieval_rows(results))
    yield "certainty", certainty_figure(certainty_groups(results))
    yield "risk_coverage", charts.risk_coverage_figure(results.queries)
    yield "reliability", charts.reliability_figure(results.queries, results.facts["absent_share"])
    yield "faithfulness", charts.faithfulness_figure(results.faithfulness)
    seen: Counter[str] = Counter()
    for triplet in results.triplets:
        seen[triplet.kind] += 1
        name = (
            f"attribution_{triplet.kind}_{seen[triplet.kind]}"
            if seen.total() > 1
            else "attribution"
        )
        why, labels = triplet.explanation, [results.photo(row).label for row in triplet.rows]
        roles = ROLES[triplet.kind]
        if triplet.kind == "match":
            yield name, places_figure(why, labels[:2], roles[:2])
        else:
            yield name, clues_figure(why, labels, roles)
        if why.nodes:
            yield "nodes", nodes_figure(why, labels, roles)
        if why.nodes and why.nodes.unreliable:
            yield "graph", graph_figure(why.nodes.unreliable, why.images, labels[:2])


def retrieval_rows(results: Results) -> tuple[list[Row], str]:
    """Right answers from high confidence to low, then a typical mistake; and their caption."""
    ranked = results.queries.assign(label=results.test["label"])
    if ranked["label"].nunique() > _QUERIES:  # then no two right answers need share a class
        drawn = ranked.groupby(["right", "label"]).sample(random_state=0)
        ranked = ranked[ranked.index.isin(drawn.index)]
    right, wrong = ranked.index[ranked["right"]], ranked.index[~ranked["right"]]
    chosen = _spread(right, _QUERIES - min(1, len(wrong)))
    chosen += _spread(wrong, _QUERIES - len(chosen))
    caption = (
        "Right answers, from high confidence to low" if len(right) else "No top match was right"
    )
    if len(right) and len(wrong):
        caption += ", then a typical mistake"
    caption += ". ✓ marks the query's class, ✗ another."
    return [_row(results, row) for row in chosen], caption


def _spread(rows: pd.Index, count: int) -> list[int]:
    """Up to `count` evenly spaced rows. If `count` is 1, it is the middle row."""
    shares = np.linspace(0.03, 0.97, count) if count != 1 else [0.5]
    positions = sorted({int(share * len(rows)) for share in shares})
    return list(rows if len(rows) <= count else rows[positions])


def _row(results: Results, row: int) -> Row:
    query, labels, matches = results.queries.loc[row], results.test["label"], []
    for found, distance in zip(
        query.filter(like="neighbour_"), query.filter(like="distance_"), strict=True
    ):
        if found >= 0:
            is_right = bool(labels[found] == labels[row])
            matches.append(_tile(results, found, f"distance {distance:.2f}", is_right))
    return Row(_tile(results, row, f"confidence {query['confidence']:.1%}"), matches)


def _tile(results: Results, row: int, note: str, right: bool | None = None) -> Tile:
    photo = results.photo(row)
    return Tile(photo.thumbnail(), f"{note}\n{photo.label}", right)


def certainty_groups(results: Results) -> dict[str, tuple[list[Tile], list[Tile]]]:
    """The images of lowest and highest κ: overall, and in the two classes where it varies most."""
    kappa = results.queries["kappa"].sort_values(kind="stable")

    def ends(rows: pd.Index) -> tuple[list[Tile], list[Tile]]:
        count = max(1, min(_EXTREMES, len(rows) // 2))
        tiles = [
            _tile(results, row, f"κ = {kappa[row]:,.0f}") for row in [*rows[:count], *rows[-count:]]
        ]
        return tiles[:count], tiles[count:]

    classes = kappa.groupby(results.test["label"])
    spans = pd.DataFrame(
        {"size": classes.size().clip(upper=2 * _EXTREMES), "span": classes.max() - classes.min()}
    )
    groups = {"Among all test queries": ends(kappa.index)}
    for label in spans[spans["size"] > 1].nlargest(2, ["size", "span"]).index:
        groups[f"Within the class {label}"] = ends(classes.get_group(label).index)
    return groups
