"""Rows of results as an aligned table, or as CSV that is safe to open in a spreadsheet."""

from collections.abc import Mapping, Sequence
from typing import Annotated

from typer import Option

from soundsight.app.takeaway.spreadsheet import Row, inert_csv, one_line
from soundsight.errors import SoundsightError

Csv = Annotated[bool, Option("--csv", help="Print CSV.")]


def print_table(rows: Sequence[Row], formats: Mapping[str, str]) -> None:
    """The columns that `formats` names, each by its format: "" for text. Those with nothing in them are left out."""
    columns = []
    for name, spec in formats.items():
        cells = [name, *("" if row[name] is None else one_line(format(row[name], spec)) for row in rows)]
        if any(cells[1:]):
            width = max(map(len, cells))
            columns.append([cell.rjust(width) if spec else cell.ljust(width) for cell in cells])
    for line in zip(*columns, strict=True):
        print("  ".join(line).rstrip())


def print_csv(rows: Sequence[Row]) -> None:
    print(inert_csv(rows, list(rows[0])), end="")


def refuse_two_formats(as_csv: bool, as_json: bool) -> None:
    if as_csv and as_json:
        raise SoundsightError("--csv and --json both set the format. Give one of them.")
