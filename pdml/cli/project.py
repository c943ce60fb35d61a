"""Commands on a project: its params, its metrics and its experiments."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from pdml.core.errors import PdmlError

app = Typer()

Data = Annotated[Path | None, Option(help="Your images: a folder, an archive or a CSV.")]


@app.command()
def init(
    folder: Path,
    data: Data = None,
    preset: Annotated[
        str | None, Option(help="[default: photos with --data, else quickstart]")
    ] = None,
) -> None:
    """Create a pipeline in a folder, with git and DVC set up."""
    from pdml.project.init import init

    init(folder, data, preset)
    print(f"The pipeline is ready: run `dvc repro` in {folder}.")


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
        Option(help="Any score by name; repeat for several. [default: MAP@R and Recall@1]"),
    ] = None,
    out: Annotated[Path, Option(help="The figure.")] = Path("reports/compare.png"),
    all_commits: Annotated[bool, Option("--all-commits", help="Include other commits.")] = False,
) -> None:
    """Tabulate and draw the baseline and its experiments, as mean ± deviation over seeds."""
    from pdml.project.compare import compare
    from pdml.report.comparison import comparison_figure
    from pdml.report.style import save_figure

    comparison = compare(metric or (), by, all_commits)
    print(comparison)
    save_figure(comparison_figure(comparison.scores, by), out)
    print(f"The figure is {out}.")
