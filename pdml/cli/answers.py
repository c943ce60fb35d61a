"""Commands that query a gallery, and that measure and calibrate its answers."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import pdml
from pdml.cli.options import (
    Device,
    GalleryFolder,
    Skip,
    refuse_to_overwrite,
    require_paths,
)
from pdml.core.errors import PdmlError
from pdml.gallery.folder import require_gallery

app = Typer()

Queries = Annotated[Path, Argument(help="A folder with a subfolder for each label, or a CSV.")]
AbsentShare = Annotated[
    float | None, Option(help="The share of queries expected to have no match.")
]
Json = Annotated[bool, Option("--json", help="Print JSON, not a table.")]


@app.command()
def search(
    images: Annotated[list[Path], Argument(help="Images, folders of them, or CSV files.")],
    gallery: GalleryFolder,
    k: Annotated[int, Option("-k", min=1, help="How many matches.")] = 5,
    as_json: Json = False,
    csv: Annotated[Path | None, Option(help="Write a row for each query to this file.")] = None,
    out: Annotated[Path | None, Option(help="Draw the matches in this picture too.")] = None,
    absent_share: AbsentShare = None,
    model: Annotated[Path | None, Option(help="[default: the gallery's own]")] = None,
    exact: Annotated[bool, Option("--exact", help="Do not use an approximate index.")] = False,
    device: Device = "auto",
) -> None:
    """Give each image a label or "no match", with the probabilities and its nearest matches."""
    require_gallery(gallery)
    if not (as_json or csv or any(map(Path.exists, images))):  # else each gets its row
        require_paths(*images)
    from pdml.cli import display
    from pdml.core.spreadsheet import write_spreadsheet
    from pdml.gallery.loading import load_gallery
    from pdml.model.model import load
    from pdml.sources.custom import list_queries

    paths, boxes = list_queries(images)
    stored = load_gallery(gallery, device, exact)
    for output in (csv, out):
        refuse_to_overwrite(output, [*images, *paths, *stored.sources])
    if model:
        (other := load(model, device)).own(stored)
        stored = replace(stored, model=other)
    answers = stored.query(paths, k, absent_share=absent_share, boxes=boxes, skip_unreadable=True)
    if csv:
        write_spreadsheet(display.answers_table(answers), csv)
    if as_json:
        print(json.dumps([answer.as_json() for answer in answers], indent=2))
    elif csv:
        print(f"The answers are in {csv}.")
    elif len(answers) > 1 or not answers[0].error:
        print(display.answers_text(answers))
    if out:
        display.draw_answers(answers, boxes, out)
    if errors := [answer.error for answer in answers if answer.error]:
        raise PdmlError(f"{len(errors)} of {len(answers)} queries could not be read. {errors[0]}")


@app.command()
def evaluate(
    queries: Queries,
    gallery: GalleryFolder,
    as_json: Json = False,
    absent_share: AbsentShare = None,
    skip_unreadable: Skip = False,
    device: Device = "auto",
) -> None:
    """Score a gallery's answers on labelled queries of your own."""
    require_paths(queries)
    require_gallery(gallery)
    from pdml.cli.display import scores_text

    scores, thresholds = pdml.evaluate(
        queries, gallery, absent_share=absent_share, skip_unreadable=skip_unreadable, device=device
    )
    print(json.dumps(scores, indent=2) if as_json else scores_text(scores, thresholds))


@app.command()
def calibrate(
    queries: Queries,
    gallery: GalleryFolder,
    precision: Annotated[float, Option(help="The share of given labels to be right.")] = 0.95,
    skip_unreadable: Skip = False,
    device: Device = "auto",
) -> None:
    """Fit a gallery's probabilities to labelled queries, and set when it answers "no match"."""
    require_paths(queries)
    require_gallery(gallery)
    pdml.calibrate(
        queries, gallery, precision=precision, skip_unreadable=skip_unreadable, device=device
    )
