"""Rows of results as an aligned table, or as CSV that is safe to open in a spreadsheet."""

from collections.abc import Mapping, Sequence

from soundsight.progress import printable

Row = Mapping[str, object]

_FORMULA_STARTS = ("=", "+", "-", "@")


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
    from soundsight.evaluation.listings import as_csv

    print(as_csv([{name: _inert(value) for name, value in row.items()} for row in rows]), end="")


def one_line(text: object) -> str:
    return printable(text).replace("\n", r"\n")


def _inert(value: object) -> object:
    """A spreadsheet runs text that begins like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    text = one_line(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
