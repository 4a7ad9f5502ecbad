"""Writes the steps of many episodes as one Parquet file, a few thousand rows at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from soundsight.data.entry import Entry
from soundsight.media.writing import TAG, new_file
from soundsight.models.steps import Timesteps
from soundsight.progress import count

_ROWS_AT_ONCE = 8192
_TEXTS = ("episode", "video")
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

    def __init__(self, table: StepTable, writer: pq.ParquetWriter, example: Timesteps) -> None:
        self.table, self._writer, self._rows = table, writer, 0
        self._columns = {name: np.empty(_ROWS_AT_ONCE, object) for name in _TEXTS}
        self._columns |= {"step": np.empty(_ROWS_AT_ONCE, np.int64), **_named(example.resized(_ROWS_AT_ONCE))}

    def add(self, entry: Entry, steps: Timesteps) -> None:
        """Add the next steps of an episode. The embeddings of a picture or a sound that it lacks are NaN."""
        texts = (text.encode(errors="backslashreplace").decode() for text in (entry.name, str(entry.path)))
        same, arrays, done = dict(zip(_TEXTS, texts, strict=True)), _named(steps), 0
        first = self.table.episodes.get(entry.name, 0)
        arrays["step"] = first + np.arange(len(steps.times))
        while rows := min(len(steps.times) - done, _ROWS_AT_ONCE - self._rows):
            for name, column in self._columns.items():
                values = arrays[name][done : done + rows] if name in arrays else same.get(name, np.nan)
                column[self._rows : self._rows + rows] = values
            done, self._rows = done + rows, self._rows + rows
            self.table.episodes[entry.name] = first + done
            if self._rows == _ROWS_AT_ONCE:
                self.flush()

    def flush(self) -> None:
        """Write the rows that are waiting."""
        if self._rows:
            columns = [_to_arrow(column[: self._rows]) for column in self._columns.values()]
            self._writer.write_table(pa.table(columns, schema=self._writer.schema))
        self._rows = 0


@contextmanager
def writing_table(path: Path, example: Timesteps, model: str) -> Iterator[TableWriter]:
    """Yield a writer of a table with the arrays of `example`, made by the model of this fingerprint.

    The file appears only if the block succeeds.
    """
    types = {**dict.fromkeys(_TEXTS, pa.string()), "step": pa.int64()}
    for name, values in _named(example).items():
        number = pa.from_numpy_dtype(values.dtype)
        types[name] = pa.list_(number, values.shape[1]) if values.ndim == 2 else number
    schema = pa.schema(types, {"comment": TAG, "model": model})
    with (
        new_file(path) as partial,
        partial.open("wb") as file,
        pq.ParquetWriter(file, schema, use_dictionary=list(_TEXTS)) as parquet,
    ):
        yield (writer := TableWriter(StepTable(path, schema.names), parquet, example))
        writer.flush()


def _to_arrow(column: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(column.ravel(), column.shape[1]) if column.ndim == 2 else pa.array(column)


def _named(steps: Timesteps) -> dict[str, np.ndarray]:
    return {_COLUMNS.get(name, name): values for name, values in steps.arrays().items()}
