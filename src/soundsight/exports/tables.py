"""Hits and events as tables: CSV, JSON and Parquet. Events are written a piece at a time."""

import json
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from soundsight import folders
from soundsight.data.table import spreadsheet_safe_csv
from soundsight.errors import SoundsightError
from soundsight.progress import printable

if TYPE_CHECKING:
    from soundsight.search.events import Event
    from soundsight.search.hits import Hit

_HIT_COLUMNS = ("video", "start", "end", "score", "time", "name")
_EVENT_COLUMNS = {
    "video": "string",
    "start": "double",
    "end": "double",
    "label": "string",
    "score": "double",
    "in_view": "bool",
}
_ROWS_AT_ONCE = 8192


def hits_csv(hits: Iterable["Hit"]) -> str:
    """Return hits as CSV. `video` is the path, `time` the best moment, and `name` the video's name in the index."""
    return spreadsheet_safe_csv((vars(hit) | {"video": str(hit.video)} for hit in hits), _HIT_COLUMNS)


def events_csv(events: Iterable["Event"]) -> Iterator[str]:
    """Yield events as CSV. `in_view` is "true", "false" or empty."""
    words = {True: "true", False: "false", None: ""}
    yield spreadsheet_safe_csv([], list(_EVENT_COLUMNS))
    for rows in _pieces(events):
        yield spreadsheet_safe_csv(
            (row | {"in_view": words[row["in_view"]]} for row in rows), list(_EVENT_COLUMNS), False
        )


def events_json(events: Iterable["Event"]) -> Iterator[str]:
    """Yield events as one line that holds a JSON list."""
    before = "["
    for rows in _pieces(events):
        yield before + json.dumps(rows, allow_nan=False)[1:-1]
        before = ", "
    yield "[]\n" if before == "[" else "]\n"


def write_parquet(events: Iterable["Event"], out: folders.PathLike) -> None:
    """Write events as a Parquet file, with the columns of `Event.as_json`.

    Raises:
        SoundsightError: If `out` does not end in .parquet.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    if (path := Path(out)).suffix.lower() != ".parquet":
        raise SoundsightError(f"{path} is to hold Parquet. Give a name that ends in .parquet.")
    path.parent.mkdir(parents=True, exist_ok=True)
    schema = pa.schema(_EVENT_COLUMNS.items())
    with folders.atomic(path) as partial, partial.open("wb") as file, pq.ParquetWriter(file, schema) as writer:
        for rows in _pieces(events):
            writer.write_table(pa.Table.from_pylist([row | {"video": printable(row["video"])} for row in rows], schema))


def _pieces(events: Iterable["Event"]) -> Iterator[list[dict[str, Any]]]:
    rows = (event.as_json() for event in events)
    while piece := list(islice(rows, _ROWS_AT_ONCE)):
        yield piece
