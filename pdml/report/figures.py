"""Which figures a run gets, and which images they show."""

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
_ROLES = {
    "match": ("Query", "Right match", "Wrong match"),
    "mistake": ("Query", "Wrong match", "Right match"),
}


def write_figures(results: Results, folder: Path) -> dict[str, Path]:
    """Write every figure that the results allow, and give their files by name."""
    files = {}
    for name, figure in figures(results):
        files[name] = folder / f"{name}.png"
        save_figure(figure, files[name])
    return files


def figures(results: Results) -> Iterator[tuple[str, Figure]]:
    for name, figure in _figures(results):
        yield name, with_caveat(figure, results.caveat)


def example_names(results: Results) -> list[str]:
    """The name of each triplet's figure."""
    seen: Counter[str] = Counter()
    names: list[str] = []
    for triplet in results.triplets:
        seen[triplet.kind] += 1
        names.append(f"attribution_{triplet.kind}_{seen[triplet.kind]}" if names else "attribution")
    return names


def _figures(results: Results) -> Iterator[tuple[str, Figure]]:
    yield "training", charts.training_figure(results.history)
    yield "recall", charts.recall_figure(results.metrics)
    yield "retrieval", _retrieval(results)
    yield "certainty", _certainty(results)
    yield "risk_coverage", charts.risk_coverage_figure(results.queries)
    if results.calibrated:
        yield (
            "reliability",
            charts.reliability_figure(results.queries, results.facts["absent_share"]),
        )
    yield "faithfulness", charts.faithfulness_figure(results.faithfulness)
    for name, triplet in zip(example_names(results), results.triplets, strict=True):
        why, labels = triplet.explanation, [results.label(row) for row in triplet.rows]
        roles = _ROLES[triplet.kind]
        if triplet.kind == "match":
            yield name, places_figure(why, labels[:2], roles[:2])
        else:
            yield name, clues_figure(why, labels, roles)
        if why.nodes:
            yield "nodes", nodes_figure(why, labels, roles)
        if why.nodes and why.nodes.unreliable:
            yield "graph", graph_figure(why.nodes.unreliable, why.images, labels[:2])


def _retrieval(results: Results) -> Figure:
    """Right answers over the range of sureness, then a typical mistake."""
    ranked = results.queries.assign(label=results.test["label"])
    if ranked["label"].nunique() > _QUERIES:  # then no two right answers need share a class
        drawn = ranked.groupby(["right", "label"]).sample(random_state=0)
        ranked = ranked[ranked.index.isin(drawn.index)]
    right, wrong = ranked.index[ranked["right"]], ranked.index[~ranked["right"]]
    chosen = _spread(right, _QUERIES - min(1, len(wrong)))
    chosen += _spread(wrong, _QUERIES - len(chosen))
    caption = "Right answers, sure to unsure" if len(right) else "No top match was right"
    if len(right) and len(wrong):
        caption += ", then a typical mistake"
    caption += ". ✓ marks the query's class."
    if results.calibrated:
        caption += " Confidence is the chance that match 1 is right."
    return matches_figure([_row(results, row) for row in chosen], caption)


def _spread(rows: pd.Index, count: int) -> list[int]:
    """Up to `count` rows, evenly from near the first to near the last. One is the middle one."""
    shares = np.linspace(0.03, 0.97, count) if count != 1 else [0.5]
    places = sorted({int(share * len(rows)) for share in shares})
    return list(rows if len(rows) <= count else rows[places])


def _row(results: Results, row: int) -> Row:
    query, labels, matches = results.queries.loc[row], results.test["label"], []
    for found, distance in zip(
        query.filter(like="neighbour_"), query.filter(like="distance_"), strict=True
    ):
        if found >= 0:
            caption = f"distance {distance:.2f}\n{results.label(found)}"
            matches.append(Tile(results.image(found), caption, labels[found] == labels[row]))
    sureness = f"confidence {query['confidence']:.1%}\n" if results.calibrated else ""
    return Row(Tile(results.image(row), sureness + results.label(row)), matches)


def _certainty(results: Results) -> Figure:
    """The ends of κ overall, and in the two classes that span most of it."""
    kappa = results.queries["kappa"].sort_values(kind="stable")

    def ends(rows: pd.Index, labelled: bool) -> tuple[list[Tile], list[Tile]]:
        count = max(1, min(_EXTREMES, len(rows) // 2))
        tiles = [
            Tile(results.image(row), f"κ = {kappa[row]:,.0f}\n{results.label(row) * labelled}")
            for row in [*rows[:count], *rows[-count:]]
        ]
        return tiles[:count], tiles[count:]

    classes = kappa.groupby(results.test["label"])
    spans = pd.DataFrame(
        {"size": classes.size().clip(upper=2 * _EXTREMES), "span": classes.max() - classes.min()}
    )
    groups = {"Among all test queries": ends(kappa.index, labelled=True)}
    for label in spans[spans["size"] > 1].nlargest(2, ["size", "span"]).index:
        groups[f"Within the class {label}"] = ends(classes.get_group(label).index, labelled=False)
    return certainty_figure(groups)
