"""Answers and explanations, as the command line shows them."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from pdml.core.errors import PdmlError
from pdml.explain.explanation import Explanation
from pdml.images.reading import Box, read_image
from pdml.serving.answers import Answer, Match


def answers_text(answers: Sequence[Answer]) -> str:
    def text(answer: Answer) -> str:
        if answer.error:
            return _printable(f"error: {answer.error}")
        table = pd.DataFrame(answer.as_json()["matches"]).fillna("-")
        table[["path", "label"]] = table[["path", "label"]].map(_printable)
        lines = table.to_string(index=False, float_format="{:.4f}".format)
        return f"{_printable(answer.query)}: {_printable('; '.join(_verdict(answer)))}\n{lines}"

    return "\n\n".join(map(text, answers))


def answers_table(answers: Sequence[Answer]) -> pd.DataFrame:
    """A row for each query."""

    def row(answer: Answer) -> dict[str, Any]:
        likeliest = answer.labels[0] if answer.labels else None
        cells = {
            "query": answer.query,
            "label": answer.label,
            "likeliest_label": likeliest and likeliest.label,
            "probability": likeliest and likeliest.probability,
            "unknown": answer.unknown,
            "confidence": answer.confidence,
            "error": answer.error,
        }
        for match in answer.matches:
            values = {"path": match.path, "label": match.label, "distance": match.distance}
            cells |= {f"{name}_{match.rank}": value for name, value in values.items()}
        return cells

    return pd.DataFrame(map(row, answers))


def draw_answers(answers: Sequence[Answer], boxes: Sequence[Box | None], path: Path) -> None:
    """Each query that could be read, beside its matches."""
    from pdml.report.matches import Row, Tile, matches_figure  # matplotlib is slow to import
    from pdml.report.style import save_figure

    def tile(match: Match) -> Tile:
        caption = f"{match.label or Path(match.path).name}\n{match.distance:.3f}"
        return Tile(read_image(match.path, match.box), caption)

    rows = []
    for answer, box in zip(answers, boxes, strict=True):
        refuse_to_overwrite(path, [match.path for match in answer.matches])
        if not answer.error:
            caption = "\n".join([Path(answer.query).name, *_verdict(answer)])
            query = Tile(read_image(answer.query, box), caption)
            rows.append(Row(query, list(map(tile, answer.matches))))
    save_figure(matches_figure(rows), path)


def scores_text(scores: dict[str, Any], thresholds: pd.DataFrame) -> str:
    """What `pdml evaluate` found."""
    meanings = {
        "accuracy": "of the likeliest label, where the gallery has the query's class",
        "ece": "the mean gap between that label's probability and how often it is right",
        "unknown_auroc": "how well absent classes are spotted; 50% is chance",
        "answered": "queries that were given a label",
        "precision": "of those, the right ones",
    }
    lines = [
        f"{scores['queries']:,} queries, {scores['absent']:,} of classes that the gallery lacks. "
        f"{scores['copies']:,} copies of gallery images were left out.\n"
    ]
    for name, meaning in meanings.items():
        value, low, high = (scores[name + end] for end in ("", "_low", "_high"))
        shown = "undefined" if value is None else f"{value:6.1%}"
        interval = "" if low is None else f"({low:.1%} to {high:.1%})"
        lines.append(f"{name:14}{shown} {interval:19}{meaning}")
    table = thresholds.to_string(index=False, float_format="{:.1%}".format, na_rep="-")
    return "\n".join([*lines, "Intervals are 95%.", "", table])


def explanation_text(explanation: Explanation) -> str:
    """The summary and the places, and the nodes that add most if they were asked for."""

    def at(point: tuple[float, float]) -> str:
        return f"({point[0]:.2f}, {point[1]:.2f})"

    lines = [explanation.summary]
    for part in explanation.parts:
        lines.append(f"  {at(part.a)} and {at(part.b)}: {part.share:.0%} of the likeness")
    if explanation.rival:
        lines.append(f"The third image is at {explanation.rival.distance:.2f}.")
    for clue in explanation.clues:
        side = "second" if clue.share > 0 else "third"
        lines.append(f"  {at(clue.a)}: favours the {side} image, {abs(clue.share):.0%}")
    shares, count = explanation.contributions, 5 if explanation.nodes else 0
    for place in shares.flatten().argsort(descending=True)[:count].tolist():
        level, node = divmod(place, shares.shape[1])
        lines.append(
            f"  level {level + 1} node {node:<5}adds {shares[level, node]:.4f}"
            f"  (reliability {explanation.reliabilities[level, node]:.2f})"
        )
    return "\n".join(lines)


def draw_explanation(why: Explanation, names: Sequence[str], kind: str, path: Path) -> None:
    """The figure of `places`, `nodes` or the `graph`, for two or three images."""
    from pdml.report.graph import graph_figure  # matplotlib is slow to import
    from pdml.report.nodes import nodes_figure
    from pdml.report.places import clues_figure, places_figure
    from pdml.report.style import save_figure

    roles = "ABC"[: len(names)]
    if kind == "places":
        figure = (clues_figure if why.rival else places_figure)(why, names, roles)
    elif kind == "nodes":
        figure = nodes_figure(why, names, roles)
    elif why.nodes and why.nodes.unreliable:
        figure = graph_figure(why.nodes.unreliable, why.images, names[:2])
    else:
        raise PdmlError("there is no graph to draw, as this model uses its top level alone")
    save_figure(figure, path)


def refuse_to_overwrite(out: Path | None, inputs: Iterable[str | Path]) -> None:
    if out and out.exists() and any(Path(each).resolve() == out.resolve() for each in inputs):
        raise PdmlError(f"{out} is one of the inputs, and writing there would overwrite it")


def _verdict(answer: Answer) -> list[str]:
    if answer.confidence is None:
        return ["no probabilities until `pdml calibrate`"]
    parts = [f"unknown {answer.unknown:.0%}", f"confidence {answer.confidence:.0%}"]
    for best in answer.labels[:1]:
        likeliest = f"{best.label} {best.probability:.0%}"
        parts.insert(0, likeliest if answer.label else f"no match (likeliest: {likeliest})")
    return parts


def _printable(text: str) -> str:
    """Keep a name's control characters from acting on the terminal."""
    return text if text.isprintable() else repr(text)
