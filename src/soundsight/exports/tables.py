"""CSV that is safe to open in a spreadsheet."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from soundsight.progress import printable

if TYPE_CHECKING:
    from soundsight.search.hits import Hit


Row = Mapping[str, object]

_FORMULA_STARTS = ("=", "+", "-", "@")


_COLUMNS = ("video", "start", "end", "score", "time", "name")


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


def hits_csv(hits: Iterable["Hit"]) -> str:
    """A row for each hit. `video` is its path, `time` its best moment, and `name` its name in the index."""
    return inert_csv((vars(hit) | {"video": str(hit.video)} for hit in hits), _COLUMNS)
