"""The Typer application, which lists every command in the order that `--help` shows."""

from importlib.metadata import version
from typing import Annotated

import typer

from soundsight.cli import analysis, evaluate, events, export, search, train

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    *(train.demo, train.run, train.prepare, train.train, search.index, search.search),
    *(events.events, events.teach, search.serve),
    *(analysis.locate, analysis.match, analysis.sync, analysis.embed, export.export, export.vectors, evaluate.audit),
):
    app.command()(command)
app.add_typer(export.draw, name="draw")
app.add_typer(evaluate.app, name="evaluate")


def _print_version(asked: bool) -> None:
    if asked:
        print(version("soundsight"))
        raise typer.Exit


@app.callback()
def _soundsight(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Learn from unlabelled video which pictures go with which sounds; search it, and see what makes a sound."""
