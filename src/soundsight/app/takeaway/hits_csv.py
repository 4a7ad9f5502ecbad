"""Hits as CSV."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

from soundsight.app.takeaway.spreadsheet import inert_csv

if TYPE_CHECKING:
    from soundsight.search.hits import Hit

_COLUMNS = ("video", "start", "end", "score", "time", "name")


def hits_csv(hits: Iterable["Hit"]) -> str:
    """A row for each hit. `video` is its path, `time` its best moment, and `name` its name in the index."""
    return inert_csv((vars(hit) | {"video": str(hit.video)} for hit in hits), _COLUMNS)
