"""The report: one page that needs no other file and no network, and its summary as text."""

import re
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path, PurePath
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape
from markupsafe import Markup
from PIL import Image

from pdml.core.files import atomic
from pdml.evaluation.evaluate import class_table
from pdml.images.manifest import boxes
from pdml.report.charts import CONTROLS
from pdml.report.explanation import STYLESHEET, explanation_html, jpeg_url
from pdml.report.figures import ROLES, certainty_groups, retrieval_rows
from pdml.report.results import Photo, Results

_EXAMPLES = 6  # the most classes, or pairs of images, in a section


def write_page(results: Results, figures: Mapping[str, Path], path: Path) -> None:
    """Write the page, with the charts from `write_figures` inside it."""
    params = pd.json_normalize(results.params).to_dict("records")[0]
    mistakes = results.queries[~results.queries["right"]]
    page = _render(
        "page.html",
        results,
        figures=figures,
        stylesheet=Markup(STYLESHEET.read_text(encoding="utf-8")),
        explanation=explanation_html,
        roles=ROLES,
        controls=CONTROLS,
        retrieval=retrieval_rows(results),
        certainty=certainty_groups(results),
        worst_classes=list(_worst_classes(results, mistakes)),
        mistakes=mistakes.head(_EXAMPLES).to_dict("index"),
        suspect_pairs=list(zip(_suspects(results, ""), _suspects(results, "likely_"), strict=True)),
        params={key: _without_folders(value) for key, value in params.items()},
    )
    with atomic(path) as unfinished:
        unfinished.write_text(page, encoding="utf-8", errors="replace")


def summary(results: Results) -> str:
    """The verdict and the main scores, in a few lines for the terminal."""
    return _render("summary.txt", results).strip()


def _render(template: str, results: Results, **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("pdml.report"),
        autoescape=select_autoescape(),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": _percent, "count": "{:,}".format, "breakable": _breakable}
    environment.filters |= {"inline": jpeg_url, "inline_file": lambda at: jpeg_url(Image.open(at))}
    environment.globals |= {"results": results, **vars(results), **values}
    return environment.get_template(template).render()


def _worst_classes(results: Results, mistakes: pd.DataFrame) -> Iterator[dict[str, Any]]:
    """The worst rows of `class_table`, with their wrong `pairs` and the labels that were found."""
    labels = results.test["label"]
    table = class_table(results.queries, labels).query("mistakes > 0")
    for row in table.head(_EXAMPLES).to_dict("records"):
        found = mistakes.loc[labels[mistakes.index] == row["label"], "neighbour_1"]
        yield row | {"pairs": list(found.items()), "found": labels[found].value_counts().to_dict()}


def _suspects(results: Results, prefix: str) -> list[Photo]:
    """The first suspect images, or with the prefix "likely_" the images that they resemble."""
    table = results.suspects.head(_EXAMPLES).filter(regex=f"^{prefix}")
    table = table.rename(columns=lambda name: name.removeprefix(prefix))
    return list(map(partial(Photo, results.root), table["path"], boxes(table), table["label"]))


def _without_folders(value: Any) -> Any:
    """Of an absolute path only its last name, since the page gets shared."""
    is_absolute = isinstance(value, str) and PurePath(value).is_absolute()
    return f"…/{PurePath(value).name}" if is_absolute else value


def _breakable(name: str) -> Markup:
    """A label or path that a browser may wrap between its words."""
    return Markup("<wbr>").join(re.split(r"(?<=/)|(?<=_)(?=\D)", name))


def _percent(share: float | None) -> str:
    return "undefined" if share is None else f"{share:.1%}"
