"""Commands that query a gallery, and that measure and calibrate its answers."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import pdml
from pdml.cli.options import Device, GalleryFolder, Skip, refuse_to_overwrite, require_paths
from pdml.core.errors import PdmlError
from pdml.gallery.folder import require_gallery

app = Typer()

_QUERIES = "A folder with a subfolder for each label, or a CSV."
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
    csv: Annotated[Path | None, Option(help="Write a row for each image to this file.")] = None,
    out: Annotated[Path | None, Option(help="Draw the matches in this picture too.")] = None,
    absent_share: AbsentShare = None,
    model: Annotated[Path | None, Option(help="[default: the gallery's own]")] = None,
    exact: Annotated[bool, Option("--exact", help="Do not use an approximate index.")] = False,
    device: Device = "auto",
) -> None:
    """Give each image a label or "no match", with the probabilities and its nearest matches."""
    require_gallery(gallery)
    if not (as_json or csv or any(map(Path.exists, images))):  # otherwise each gets an error row
        require_paths(*images)
    from pdml.cli.display import show_answers
    from pdml.gallery.labelled import list_queries

    queries, stored = list_queries(images), pdml.load_gallery(gallery, device, exact)
    for output in (csv, out):
        refuse_to_overwrite(output, [*images, *queries["path"]], stored)
    if model:
        (other := pdml.load(model, device)).own(stored)
        stored = replace(stored, model=other)
    answers = stored.query(
        queries["path"],
        k,
        absent_share=absent_share,
        boxes=queries["box"].tolist(),
        sequences=queries["sequence"].tolist(),
        skip_unreadable=True,
    )
    show_answers(answers, queries, stored.threshold, as_json, csv, out)
    if errors := [answer.error for answer in answers if answer.error]:
        raise PdmlError(f"{len(errors)} of {len(queries)} queries could not be read. {errors[0]}")


@app.command()
def evaluate(
    queries: Annotated[Path, Argument(help=_QUERIES)],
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
    gallery: GalleryFolder,
    queries: Annotated[
        Path | None,
        Argument(help=f"{_QUERIES} By default the review's decisions, or the gallery's images."),
    ] = None,
    precision: Annotated[
        float | None, Option(help="Promise that this share of the given labels is right.")
    ] = None,
    threshold: Annotated[
        float | None, Option(help="Set the probability that a label needs by hand.")
    ] = None,
    skip_unreadable: Skip = False,
    device: Device = "auto",
) -> None:
    """Fit a gallery's probabilities to labelled queries, and set when it answers "no match"."""
    require_paths(*filter(None, [queries]))
    require_gallery(gallery)
    pdml.calibrate(
        queries,
        gallery,
        precision=precision,
        threshold=threshold,
        skip_unreadable=skip_unreadable,
        device=device,
    )
