"""The list of commands."""

from importlib.metadata import version
from typing import Annotated

import typer

from soundsight.cli import audit, contact, draw, evaluate, export, learn, locate, match, search, serve

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (learn.demo, learn.run, learn.prepare, learn.train, search.index, search.search, locate.locate):
    app.command()(command)
app.command()(audit.audit)
app.command()(match.match)
app.command()(contact.sync)
app.command()(contact.embed)
app.command()(serve.serve)
app.command()(export.export)
app.command()(export.vectors)
app.add_typer(draw.app, name="draw")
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
