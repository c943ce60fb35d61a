"""The command that explains a match."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option, Typer

import pdml
from pdml.cli.options import Device, ModelFolder, refuse_to_overwrite, require_paths
from pdml.core.errors import PdmlError
from pdml.network.folder import DEFAULT_MODEL, require_model

if TYPE_CHECKING:
    from pdml.explain.explanation import Explanation

app = Typer()


@app.command()
def explain(
    a: Path,
    b: Path,
    rather_than: Annotated[
        Path | None, Option(help="A third image: show what in A favours B over it.")
    ] = None,
    out: Annotated[Path, Option(help="The figure.")] = Path("explanation.png"),
    figure: Annotated[
        Literal["places", "nodes", "graph"],
        Option(help="places shows matching regions; nodes and graph are the AVSL paper's figures."),
    ] = "places",
    model: ModelFolder = DEFAULT_MODEL,
    device: Device = "auto",
) -> None:
    """Show which regions make two images alike, and where they differ."""
    paths = [a, b, rather_than] if rather_than else [a, b]
    require_paths(*paths)
    require_model(model)
    refuse_to_overwrite(out, paths)
    explanation = pdml.load(model, device).explain(a, b, rather_than, nodes=figure != "places")
    draw_explanation(explanation, [str(Path(*path.parts[-2:])) for path in paths], figure, out)
    print(f"{explanation_text(explanation)}\nThe figure is {out}.")


def explanation_text(explanation: "Explanation") -> str:
    """The summary and the regions, and the nodes that add most distance if they were computed."""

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
    for index in shares.flatten().argsort(descending=True)[:count].tolist():
        level, node = divmod(index, shares.shape[1])
        lines.append(
            f"  level {level + 1} node {node:<5}adds {shares[level, node]:.4f}"
            f"  (reliability {explanation.reliabilities[level, node]:.2f})"
        )
    return "\n".join(lines)


def draw_explanation(why: "Explanation", names: Sequence[str], kind: str, path: Path) -> None:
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
