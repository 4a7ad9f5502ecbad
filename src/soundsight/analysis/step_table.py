"""Writes the steps of many episodes as one Parquet file, a few thousand rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from soundsight.data.entry import Entry
from soundsight.media.writing import TAG, new_file
from soundsight.models.steps import Timesteps
from soundsight.progress import count

_BYTES_AT_ONCE = 16_000_000
_COLUMNS = {"times": "time"}  # the others are named as their arrays are


@dataclass
class StepTable:
    """What `embed` wrote to a Parquet file.

    Attributes:
        path: The file.
        columns: The names of its columns.
        episodes: The number of rows of each episode, by its name.
        problems: Why each episode that was skipped or read in part could not be read, by its name.
    """

    path: Path
    columns: list[str]
    episodes: dict[str, int] = field(default_factory=dict)
    problems: dict[str, str] = field(default_factory=dict)

    def as_json(self) -> dict[str, object]:
        """Return the same as plain values."""
        return {"out": str(self.path), "columns": self.columns, "episodes": self.episodes, "problems": self.problems}

    def summary(self) -> str:
        """Return a sentence for the user."""
        rows, episodes = count(sum(self.episodes.values()), "row"), count(len(self.episodes), "episode")
        problems = f" {count(len(self.problems), 'file')} could not be read whole." if self.problems else ""
        return f"Wrote {rows} of {episodes} to {self.path}.{problems}"


class TableWriter:
    """Adds rows to `table`. Get one from `writing_table`."""

    def __init__(self, table: StepTable, writer: pq.ParquetWriter) -> None:
        self.table, self._writer = table, writer
        self._batches: list[pa.RecordBatch] = []
        self._bytes = 0

    def add(self, entry: Entry, steps: Timesteps) -> None:
        """Add the next steps of an episode. The embeddings of a picture or a sound that it lacks are NaN."""
        if not (rows := len(steps.times)):
            return
        first, schema = self.table.episodes.get(entry.name, 0), self._writer.schema
        texts = {"episode": entry.name, "video": str(entry.path)}
        columns: dict[str, Any] = {
            name: [text.encode(errors="backslashreplace").decode()] * rows for name, text in texts.items()
        }
        columns |= {"step": np.arange(first, first + rows), **_named(steps)}
        for column in schema:
            if pa.types.is_fixed_size_list(column.type):
                width = column.type.list_size
                values = columns.get(column.name, np.full((rows, width), np.nan, np.float32))
                columns[column.name] = pa.FixedSizeListArray.from_arrays(np.ravel(values), width)
        self.table.episodes[entry.name] = first + rows
        self._batches.append(pa.RecordBatch.from_pydict(columns, schema))
        self._bytes += self._batches[-1].nbytes
        if self._bytes >= _BYTES_AT_ONCE:
            self.flush()

    def flush(self) -> None:
        """Write the rows that are waiting."""
        if self._batches:
            self._writer.write_table(pa.Table.from_batches(self._batches))
        self._batches, self._bytes = [], 0


@contextmanager
def writing_table(path: Path, example: Timesteps, model: str) -> Iterator[TableWriter]:
    """Yield a writer of a table with the arrays of `example`, made by the model of this fingerprint.

    The file appears only if the block succeeds.
    """
    types = {"episode": pa.string(), "video": pa.string(), "step": pa.int64()}
    for name, values in _named(example).items():
        number = pa.from_numpy_dtype(values.dtype)
        types[name] = pa.list_(number, values.shape[1]) if values.ndim == 2 else number
    schema = pa.schema(types, {"comment": TAG, "model": model})
    with (
        new_file(path) as partial,
        partial.open("wb") as file,
        pq.ParquetWriter(file, schema, use_dictionary=["episode", "video"]) as parquet,
    ):
        yield (writer := TableWriter(StepTable(path, schema.names), parquet))
        writer.flush()


def _named(steps: Timesteps) -> dict[str, np.ndarray]:
    return {_COLUMNS.get(name, name): values for name, values in steps.arrays().items()}
