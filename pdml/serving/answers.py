"""Search results and explanations, as the command line gives them."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from pdml.confidence.calibration import NEIGHBOURS
from pdml.core.errors import PdmlError
from pdml.explain.explanation import Explanation
from pdml.images.reading import read_image
from pdml.report.matches import Row, Tile, matches_figure
from pdml.report.style import save_figure
from pdml.serving.gallery import Gallery
from pdml.serving.model import Model

Answer = dict[str, Any]


def find(images: Sequence[Path], gallery: Gallery, model: Model, k: int) -> list[Answer]:
    """For each image its `query`, `confidence` and `matches`, as JSON can hold them."""
    items = model.embed(images)
    neighbours, sure = model.search(items, gallery, max(k, NEIGHBOURS)), [None] * len(items)
    if model.calibration:
        sure = model.calibration(items.kappa, neighbours, gallery.labels).tolist()
    answers = []
    for image, confidence, near, rows in zip(images, sure, *neighbours.nearest(k), strict=True):
        found = gallery.table.iloc[rows.tolist()].assign(distance=near.tolist()).itertuples()
        matches = [
            {"rank": rank, "path": row.path, "label": row.label or None, "distance": row.distance}
            | ({"box": row.box} if row.box else {})
            for rank, row in enumerate(found, 1)
        ]
        answers.append({"query": str(image), "confidence": confidence, "matches": matches})
    return answers


def matches_text(answers: list[Answer]) -> str:
    tables = []
    for answer in answers:
        table = pd.DataFrame(answer["matches"]).fillna("-")
        table[["path", "label"]] = table[["path", "label"]].map(_printable)
        lines = table.to_string(index=False, float_format="{:.4f}".format)
        tables.append(f"{_printable(answer['query'])}: {_confidence(answer)}\n{lines}")
    return "\n\n".join(tables)


def draw_matches(answers: list[Answer], path: Path) -> None:
    def tile(match: Answer) -> Tile:
        caption = f"{match['label'] or Path(match['path']).name}\n{match['distance']:.3f}"
        return Tile(read_image(match["path"], match.get("box")), caption)

    rows = []
    for answer in answers:
        refuse_to_overwrite(path, [answer["query"], *(m["path"] for m in answer["matches"])])
        caption = f"{Path(answer['query']).name}\n{_confidence(answer)}"
        rows.append(
            Row(Tile(read_image(answer["query"]), caption), list(map(tile, answer["matches"])))
        )
    save_figure(matches_figure(rows), path)


def explanation_text(explanation: Explanation, count: int = 5) -> str:
    """The distance, each level's share of it, and the nodes that add most."""
    shares = explanation.contributions
    levels = ", ".join(f"level {n} {share:.4f}" for n, share in enumerate(shares.sum(1), 1))
    lines = [f"distance {explanation.distance:.4f}: {levels}", "largest contributions:"]
    for place in shares.flatten().argsort(descending=True)[:count].tolist():
        level, node = divmod(place, shares.shape[1])
        lines.append(
            f"  level {level + 1} node {node:<5}{shares[level, node]:.4f}"
            f"  (reliability {explanation.reliabilities[level, node]:.2f})"
        )
    return "\n".join(lines)


def refuse_to_overwrite(out: Path, images: Iterable[str | Path]) -> None:
    if any(out.resolve() == Path(image).resolve() for image in images):
        raise PdmlError(f"--out {out} is one of the images, and would overwrite it")


def _confidence(answer: Answer) -> str:
    sure = answer["confidence"]
    return "no confidence fitted" if sure is None else f"confidence {sure:.0%}"


def _printable(text: str) -> str:
    """Keep a name's control characters from acting on the terminal."""
    return text if text.isprintable() else repr(text)
