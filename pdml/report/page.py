"""One page with all of a run's results, which needs no other file and no network."""

import base64
import io
import json
from collections.abc import Mapping
from pathlib import Path

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from PIL import Image

from pdml.core.files import atomic
from pdml.evaluation.evaluate import class_table
from pdml.report.charts import HIDINGS
from pdml.report.figures import example_names
from pdml.report.results import Results, percent

_CLASSES, _MISTAKES = 10, 6  # the most that the page lists


def write_page(results: Results, figures: Mapping[str, Path], path: Path) -> None:
    """Write the page, with the figures that `write_figures` gave inside it."""
    environment = Environment(
        loader=PackageLoader("pdml.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "inline": _inline, "count": "{:,}".format}
    ranked, classes = results.queries, class_table(results.queries, results.test["label"])
    params = pd.json_normalize(results.params).to_dict("records")[0]
    page = environment.get_template("page.html").render(
        results=results,
        hidings=HIDINGS,
        figures={name: _inline_file(file) for name, file in figures.items()},
        examples=list(zip(example_names(results), results.triplets, strict=True)),
        classes=classes.head(_CLASSES).fillna({"mistaken_for": ""}).to_dict("records"),
        mistakes=ranked[~ranked["right"]].head(_MISTAKES).to_dict("index"),
        suspects=results.suspects.head(_MISTAKES).to_dict("records"),
        params={key: json.dumps(value, ensure_ascii=False) for key, value in params.items()},
    )
    with atomic(path) as partial:
        partial.write_text(page, encoding="utf-8", errors="replace")


def _inline(image: Image.Image) -> str:
    buffer = io.BytesIO()
    image.convert("RGB").save(buffer, "JPEG", quality=88, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _inline_file(path: Path) -> str:
    with Image.open(path) as image:
        return _inline(image)
