"""Writes CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from soundsight.progress import printable

if TYPE_CHECKING:
    from soundsight.search.hits import Hit

Row = Mapping[str, object]

_FORMULA_STARTS = ("=", "+", "-", "@")

_HIT_COLUMNS = ("video", "start", "end", "score", "time", "name")


def hits_csv(hits: Iterable["Hit"]) -> str:
    """Return hits as CSV. `video` is the path, `time` the best moment, and `name` the video's name in the index."""
    return spreadsheet_safe_csv((vars(hit) | {"video": str(hit.video)} for hit in hits), _HIT_COLUMNS)


def spreadsheet_safe_csv(rows: Iterable[Row], columns: Sequence[str]) -> str:
    """Return `columns` of `rows` as CSV with a header, escaping text that a spreadsheet would run as a formula."""
    text = io.StringIO()
    lines = ([_escape_formula(row[column]) for column in columns] for row in rows)
    csv.writer(text, lineterminator="\n").writerows([columns, *lines])
    return text.getvalue()


def one_line(text: object) -> str:
    """Return `text` as a printable string with its line breaks escaped."""
    return printable(text).replace("\n", r"\n")


def _escape_formula(value: object) -> object:
    """Put an apostrophe before text that begins like a formula, so that a spreadsheet does not run it."""
    if not isinstance(value, str):
        return value
    text = one_line(value)
    return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
