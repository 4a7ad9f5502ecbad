"""The list in which `search` and `events` return their results, which a notebook shows as a table."""

from collections.abc import Sequence
from dataclasses import fields
from html import escape
from typing import Any, TypeVar

from soundsight.progress import printable

Row = TypeVar("Row")

_MOST_ROWS = 100
_HIDDEN = ("video", "caption")  # a name and a label say the same
# Without these classes, Jupyter would typeset whatever lies between two dollar signs in a name.
_TABLE = '<table class="tex2jax_ignore mathjax_ignore">'


class Results(list[Row]):
    """A list of hits or events."""

    def __getitem__(self, place: Any) -> Any:
        chosen = super().__getitem__(place)
        return Results(chosen) if isinstance(place, slice) else chosen

    def _repr_html_(self) -> str | None:
        return as_table(self)


def as_table(rows: Sequence[Any]) -> str | None:
    """Return an HTML table of the first of some dataclasses, or None if there are none."""
    if not rows:
        return None
    names = sorted((field.name for field in fields(rows[0]) if field.name not in _HIDDEN), key="name".__ne__)
    lines = [
        _line("th", names),
        *(_line("td", [getattr(row, name, None) for name in names]) for row in rows[:_MOST_ROWS]),
    ]
    caption = f"<caption>The first {_MOST_ROWS} of {len(rows):,}</caption>" if len(rows) > _MOST_ROWS else ""
    return f"{_TABLE}{caption}<thead>{lines[0]}</thead><tbody>{''.join(lines[1:])}</tbody></table>"


def _line(tag: str, values: Sequence[object]) -> str:
    texts = ("" if value is None else f"{value:.2f}" if isinstance(value, float) else value for value in values)
    return f"<tr>{''.join(f'<{tag}>{escape(printable(text))}</{tag}>' for text in texts)}</tr>"
