"""Answers, as the command line shows them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from pdml.cli.options import refuse_to_overwrite
from pdml.images.manifest import any_file_name
from pdml.images.reading import Box, read_image
from pdml.model.answers import Answer, Match


@any_file_name()
def answers_text(answers: Sequence[Answer]) -> str:
    def text(answer: Answer) -> str:
        if answer.error:
            return _printable(f"error: {answer.error}")
        table = pd.DataFrame(answer.as_json()["matches"]).fillna("-")
        table[["path", "label"]] = table[["path", "label"]].map(_printable)
        lines = table.to_string(index=False, float_format="{:.4f}".format)
        return f"{_printable(answer.query)}: {_printable('; '.join(_verdict(answer)))}\n{lines}"

    return "\n\n".join(map(text, answers))


@any_file_name()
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
