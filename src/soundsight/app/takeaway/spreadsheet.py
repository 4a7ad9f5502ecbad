"""CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence

from soundsight.progress import printable

Row = Mapping[str, object]

_FORMULA_STARTS = ("=", "+", "-", "@")


def inert_csv(rows: Iterable[Row], columns: Sequence[str]) -> str:
    """A header and a line for each row, in which text stays text."""
    text = io.StringIO()
    lines = ([_inert(row[column]) for column in columns] for row in rows)
    csv.writer(text, lineterminator="\n").writerows([columns, *lines])
    return text.getvalue()


def one_line(text: object) -> str:
    return printable(text).replace("\n", r"\n")


def _inert(value: object) -> object:
    """A spreadsheet runs text that begins like a formula, unless an apostrophe comes first."""
    if not isinstance(value, str):
        return value
    text = one_line(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
