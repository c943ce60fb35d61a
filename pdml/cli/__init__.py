"""The `pdml` command. Each subcommand imports what it needs, so that `--help` is instant."""

import sys
from importlib import import_module
from typing import Annotated

import typer

from pdml.cli import answers, explain, gallery, project, server
from pdml.core.console import plain_errors, tune_gc
from pdml.core.errors import PdmlError

app = typer.Typer(
    help="Image retrieval that says how sure it is and why two images match.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (project, gallery, answers, explain, server):
    app.add_typer(commands.app)


@app.callback()
def options(
    modules: Annotated[
        list[str] | None,
        typer.Option("--import", help="Import a module first: one that registers your backbone."),
    ] = None,
) -> None:
    for name in modules or []:
        sys.path.append(".")
        try:
            import_module(name)
        except ImportError as error:
            raise PdmlError(f"--import {name}: {error}") from error


def main() -> None:
    tune_gc()
    with plain_errors():
        app()
