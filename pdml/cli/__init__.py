"""The `pdml` command. Each subcommand imports what it needs, so that `--help` is instant."""

import typer

from pdml.cli import answers, explain, gallery, project, server
from pdml.core.console import plain_errors, tune_gc

app = typer.Typer(
    help="Image retrieval that says how sure it is and why two images match.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (project, gallery, answers, explain, server):
    app.add_typer(commands.app)


def main() -> None:
    tune_gc()
    with plain_errors():
        app()
