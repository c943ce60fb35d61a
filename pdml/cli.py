"""The `pdml` command. Each subcommand imports what it needs, so that `--help` is instant."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from pdml.console import plain_errors, spare_the_collector
from pdml.core.errors import PdmlError, require_extra

app = typer.Typer(
    help="Image retrieval that says how sure it is and why two images match.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

MODEL = Path("data/model")
Data = Annotated[Path | None, Option(help="Your images: a folder, an archive or a CSV.")]
ModelFolder = Annotated[Path, Option(help="The model's folder.")]
GalleryFolder = Annotated[Path, Option(help="What `pdml index` wrote.")]
Queries = Annotated[Path, Argument(help="A folder with a subfolder for each label, or a CSV.")]
AbsentShare = Annotated[
    float | None, Option(help="The share of queries expected to have no match.")
]
Json = Annotated[bool, Option("--json", help="Print JSON, not a table.")]
Skip = Annotated[bool, Option("--skip-unreadable")]
Device = Annotated[str, Option(help="auto (CUDA, else MPS, else the CPU), cpu, cuda or mps.")]


def main() -> None:
    spare_the_collector()
    with plain_errors():
        app()


def _require(*paths: Path) -> None:
    """Name a wrong path before the slow imports."""
    for path in paths:
        if not path.exists():
            raise PdmlError(f"{path} does not exist")


def _require_model(folder: Path) -> None:
    if str(folder) != "pretrained" and not (folder / "model.json").is_file():
        raise PdmlError(
            f"there is no model in {folder}: `dvc repro` writes one to {MODEL}, and "
            "--model pretrained needs no training"
        )


def _require_gallery(folder: Path) -> None:
    if not (folder / "model").is_dir():
        raise PdmlError(f"there is no gallery in {folder}: make one with `pdml index`")


@app.command()
def preset(name: Annotated[str | None, Argument()] = None, data: Data = None) -> None:
    """Write a recipe into params.yaml. With no name, list the recipes."""
    from pdml.project.presets import preset_values, presets, set_params

    if name is None and data is not None:
        raise PdmlError("--data needs the name of a preset, such as photos")
    if name is None:
        for each, recipe in presets().items():
            print(f"{each:19}{recipe['about']}")
        return
    set_params(Path("params.yaml"), preset_values(name, data))
    recipe = presets()[name]
    print(f"params.yaml now holds {name}: {recipe['about']}.")
    if "published" in recipe:
        print(f"Published: {', '.join(sorted(recipe['published']))}. All other values are ours.")


@app.command()
def init(
    folder: Path,
    data: Data = None,
    preset: Annotated[
        str | None, Option(help="[default: photos with --data, else quickstart]")
    ] = None,
) -> None:
    """Make a ready pipeline in a folder, with git and DVC set up."""
    from pdml.project.init import init

    init(folder, data, preset)
    print(f"The pipeline is ready: run `dvc repro` in {folder}.")


@app.command()
def upgrade() -> None:
    """Bring this project's stages, dvc.yaml and params up to the installed pdml."""
    from pdml.project.upgrade import upgrade

    print("\n".join(upgrade(Path.cwd())) or "The project is up to date.")


@app.command()
def check(
    against: Annotated[str | None, Option(help="A git revision to compare with.")] = None,
) -> None:
    """Fail if the metrics are missing, stale, below their floors or worse than a revision's."""
    from pdml.project.check import problems

    if found := list(problems(against)):
        raise PdmlError("\n".join(found))
    print("The metrics are fresh, and pass.")


@app.command()
def compare(
    by: Annotated[str | None, Option(help="The param to draw the first metric against.")] = None,
    metric: Annotated[
        list[str] | None,
        Option(help="Repeat for several. [default: validation's, then the test's]"),
    ] = None,
    out: Annotated[Path, Option(help="The figure.")] = Path("reports/compare.png"),
    all_commits: Annotated[bool, Option("--all-commits", help="Not only this commit's.")] = False,
) -> None:
    """Tabulate and draw DVC's experiments, as mean ± standard deviation over seeds."""
    from pdml.project.compare import as_text, experiments, group_over_seeds, headline
    from pdml.report.comparison import comparison_figure
    from pdml.report.style import save_figure

    settings, metrics = experiments(all_commits)
    metric = metric or headline(metrics)
    groups = group_over_seeds(settings, metrics, metric, by)
    print(as_text(groups))
    save_figure(comparison_figure(groups[metric[0]], metric[0], by or groups.index.names[0]), out)
    print(f"The figure is {out}.")


@app.command()
def index(
    images: Annotated[Path, Argument(help="A folder, a CSV or one image.")],
    out: Annotated[Path, Option(help="The gallery's folder.")],
    model: Annotated[
        Path | None,
        Option(help=f"A model's folder, or `pretrained`. [default: the gallery's own, or {MODEL}]"),
    ] = None,
    labels: Annotated[
        bool | None, Option(help="Whether the folders' names are labels. It is remembered.")
    ] = None,
    approximate: Annotated[
        bool | None,
        Option("--approximate/--exact", help="Add a faiss index for fast search, or delete it."),
    ] = None,
    skip_unreadable: Skip = False,
    device: Device = "auto",
) -> None:
    """Embed images into a gallery. Run again, it embeds only what is new or changed."""
    _require(images)
    if approximate:
        require_extra("faiss", "approximate", "--approximate")
    model = model or (out / "model" if (out / "model/model.json").exists() else MODEL)
    _require_model(model)
    from pdml.gallery.index import index, update_approximate
    from pdml.serving.model import load

    index(images, out, load(model, device), has_labels=labels, skip_unreadable=skip_unreadable)
    update_approximate(out, approximate, device)


@app.command()
def remove(
    paths: Annotated[list[Path], Argument(help="Files, folders, or CSV files that were indexed.")],
    gallery: GalleryFolder,
) -> None:
    """Take images out of a gallery. Their files are not touched, and need not exist."""
    from pdml.gallery.remove import remove

    print(f"Removed {remove(paths, gallery):,} images from {gallery}.")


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
    exact: Annotated[bool, Option("--exact", help="Pass over an approximate index.")] = False,
    device: Device = "auto",
) -> None:
    """Give each image a label or "no match", with the probabilities and its nearest matches."""
    _require_gallery(gallery)
    if not (as_json or csv or any(map(Path.exists, images))):  # else each gets its row
        _require(*images)
    from pdml.evaluation.spreadsheet import write_spreadsheet
    from pdml.gallery.gallery import load_gallery
    from pdml.serving import display
    from pdml.serving.model import load
    from pdml.sources.custom import list_queries

    paths, boxes = list_queries(images)
    stored = load_gallery(gallery, device, exact)
    for output in (csv, out):
        display.refuse_to_overwrite(output, [*images, *paths, *stored.sources])
    if model:
        (other := load(model, device)).require_own(stored)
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
    _require(queries)
    _require_gallery(gallery)
    from pdml.gallery.gallery import load_gallery
    from pdml.gallery.trial import Trial
    from pdml.serving.display import scores_text

    trial = Trial(load_gallery(gallery, device), queries, skip_unreadable)
    scores, thresholds = trial.scores(absent_share)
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
    if not 0 < precision < 1:
        raise PdmlError(f"--precision must lie between 0 and 1, such as 0.95, not {precision:g}")
    _require(queries)
    _require_gallery(gallery)
    from pdml.gallery.database import writing
    from pdml.gallery.gallery import read_gallery
    from pdml.gallery.trial import Trial

    trial = Trial(read_gallery(gallery, device), queries, skip_unreadable)
    calibration = trial.calibration(precision)
    with writing(gallery) as store:
        calibration.save(store)


@app.command()
def explain(
    a: Path,
    b: Path,
    rather_than: Annotated[
        Path | None, Option(help="A third image: show what in A favours B over it.")
    ] = None,
    out: Annotated[Path, Option(help="The figure.")] = Path("explanation.png"),
    figure: Annotated[
        Literal["places", "nodes", "graph"], Option(help="The last two are the AVSL paper's.")
    ] = "places",
    model: ModelFolder = MODEL,
    device: Device = "auto",
) -> None:
    """Show which places make two images alike, and where they differ."""
    paths = [a, b, rather_than] if rather_than else [a, b]
    _require(*paths)
    _require_model(model)
    from pdml.serving.display import draw_explanation, explanation_text, refuse_to_overwrite
    from pdml.serving.model import load

    refuse_to_overwrite(out, paths)
    explanation = load(model, device).explain(a, b, rather_than, nodes=figure != "places")
    draw_explanation(explanation, [str(Path(*path.parts[-2:])) for path in paths], figure, out)
    print(f"{explanation_text(explanation)}\nThe figure is {out}.")


@app.command()
def serve(
    gallery: GalleryFolder,
    port: Annotated[int, Option(min=0, max=65535)] = 8000,
    host: Annotated[str, Option(help="Any but a loopback address needs a token.")] = "127.0.0.1",
    token: Annotated[
        str | None, Option(envvar="PDML_TOKEN", help="A secret that each request must bear.")
    ] = None,
    device: Device = "auto",
) -> None:
    """Serve a gallery's answers over HTTP, with a page to drop photographs on."""
    _require_gallery(gallery)
    require_extra("fastapi_offline", "serve", "The server")
    from pdml.server.run import serve

    serve(gallery, host, port, token, device)


@app.command()
def export(
    out: Annotated[Path, Option(help="The ONNX file, or with --gallery the Parquet file.")],
    model: ModelFolder = MODEL,
    gallery: Annotated[Path | None, Option(help="Export this gallery, not a model.")] = None,
) -> None:
    """Export the embedding to ONNX, or a gallery's vectors and rows to Parquet."""
    if (gallery is None) == (out.suffix.lower() == ".parquet"):
        raise PdmlError("a --gallery goes to a .parquet file, and a model to an .onnx file")
    if gallery:
        _require_gallery(gallery)
        from pdml.gallery.gallery import load_gallery
        from pdml.gallery.parquet import export_parquet

        export_parquet(load_gallery(gallery, "cpu", exact=True), out)
        print(f"The gallery is {out}.")
        return
    _require_model(model)
    from pdml.serving.export import export_onnx
    from pdml.serving.model import load

    export_onnx(load(model, "cpu").network, out)
    print(f"The model is {out}.")
