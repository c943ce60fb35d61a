"""Answers, as the command line shows them."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from pdml.core.spreadsheet import write_spreadsheet
from pdml.images.manifest import BOX_COLUMNS, absolute, any_file_name
from pdml.images.reading import read_image
from pdml.model.answers import Answer, Match


@any_file_name()
def show_answers(
    answers: Sequence[Answer],
    queries: pd.DataFrame,
    threshold: float,
    as_json: bool,
    csv: Path | None,
    picture: Path | None,
) -> None:
    """Print and write the answers to the queries that `list_queries` gave."""
    if csv:
        write_spreadsheet(_answers_table(answers, queries, threshold), csv)
    if as_json:
        print(json.dumps([answer.as_json() for answer in answers], indent=2))
    elif csv:
        blank = sum(answer.label is None for answer in answers)
        note = f" {blank} of {len(answers)} have no label, and the column `note` says why."
        print(f"The answers are in {csv}.{note if blank else ''}")
    elif len(answers) > 1 or not answers[0].error:
        print("\n\n".join(_answer_text(answer, threshold) for answer in answers))
    if picture:
        _draw_answers(answers, queries, picture)


def _answer_text(answer: Answer, threshold: float) -> str:
    if answer.error:
        return _printable(f"error: {answer.error}")
    lines = [f"{', '.join(answer.queries or [answer.query])}: {'; '.join(_verdict(answer))}"]
    if answer.labels and not answer.label:
        lines.append(f"It has no label, because {answer.why_no_label(threshold)}.")
    if answer.in_gallery:
        lines.append("Its own file is in the gallery, and was left out.")
    lines = list(map(_printable, lines))
    if answer.matches:
        table = pd.DataFrame(answer.as_json()["matches"]).fillna("-")
        table[["path", "label"]] = table[["path", "label"]].map(_printable)
        lines.append(table.to_string(index=False, float_format="{:.4f}".format))
    return "\n".join(lines)


def _answers_table(
    answers: Sequence[Answer], queries: pd.DataFrame, threshold: float
) -> pd.DataFrame:
    """A row for each image, which `pdml index` can read once the labels have been corrected."""
    rows: dict[int, dict[str, Any]] = {}
    for answer in answers:
        cells = {
            "label": answer.label,
            "likeliest_label": answer.labels[0].label if answer.labels else None,
            "probability": answer.labels[0].probability if answer.labels else None,
            "unknown": answer.unknown,
            "confidence": answer.confidence,
            "error": answer.error,
            "note": answer.why_no_label(threshold),
        }
        for match in answer.matches:
            values = {"path": match.path, "label": match.label, "distance": match.distance}
            cells |= {f"{name}_{match.rank}": value for name, value in values.items()}
        rows |= dict.fromkeys(answer.positions, cells)
    table = pd.DataFrame([rows[position] for position in range(len(queries))])
    table.insert(0, "query", queries["path"].map(absolute))
    if queries["sequence"].ne("").any():
        table["sequence"] = queries["sequence"]
    if queries["box"].notna().any():
        edges = [box or [None] * 4 for box in queries["box"]]
        table[BOX_COLUMNS] = pd.DataFrame(edges, dtype="Int64")
    return table


def _draw_answers(answers: Sequence[Answer], queries: pd.DataFrame, path: Path) -> None:
    """Each query that could be read, beside its matches."""
    from pdml.report.matches import Row, Tile, matches_figure  # matplotlib is slow to import
    from pdml.report.style import save_figure

    def tile(match: Match) -> Tile:
        caption = f"{match.label or Path(match.path).name}\n{match.distance:.3f}"
        return Tile(read_image(match.path, match.box), caption)

    rows = []
    for answer in answers:
        if not answer.error:
            caption = "\n".join([Path(answer.query).name, *_verdict(answer)])
            query = Tile(read_image(answer.query, queries["box"][answer.positions[0]]), caption)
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
        f"{scores['copies']:,} copies of gallery images or of other queries were left out.\n"
    ]
    for name, meaning in meanings.items():
        value, low, high = (scores[name + end] for end in ("", "_low", "_high"))
        shown = "undefined" if value is None else f"{value:6.1%}"
        interval = "" if low is None else f"({low:.1%} to {high:.1%})"
        lines.append(f"{name:14}{shown} {interval:19}{meaning}")
    table = thresholds.to_string(index=False, float_format="{:.1%}".format, na_rep="-")
    promise = "These queries are too few, or too often wrong, to promise any precision."
    if highest := scores["highest_precision"]:
        promise = f"The highest precision that `pdml calibrate` can promise on them is {highest:g}."
    return "\n".join([*lines, "Intervals are 95%.", "", table, "", promise])


def _verdict(answer: Answer) -> list[str]:
    parts = [f"unknown {answer.unknown:.0%}", f"confidence {answer.confidence:.0%}"]
    for best in answer.labels[:1]:
        likeliest = f"{best.label} {best.probability:.0%}"
        parts.insert(0, likeliest if answer.label else f"no match (likeliest: {likeliest})")
    return parts


def _printable(text: str) -> str:
    """Keep a name's control characters from acting on the terminal."""
    return text if text.isprintable() else repr(text)
