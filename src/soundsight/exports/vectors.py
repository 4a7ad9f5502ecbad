"""Exports an index's embeddings as Parquet or NumPy, in chunks, so that they need not fit in memory."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from soundsight import folders, progress
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.media.types import Modality
from soundsight.media.writing import TAG, refuse_foreign_file
from soundsight.search.index import Index, open_index
from soundsight.search.shards import MODALITIES

_ROWS_AT_ONCE = 32_768


class _VectorChunk(NamedTuple):
    """Consecutive embeddings of one modality of one video. `video` and `side` are named after their columns."""

    video: int  # its place in the index's list
    side: Modality
    times: NDArray[np.float64]
    embeddings: NDArray[np.float16]  # a view of the index's file, not a copy


def export_vectors(index: Index | PathLike, out: PathLike) -> int:
    """Write every embedding of an index, with its video, its modality (the column `side`) and its time.

    Args:
        index: An index, its folder, or the output folder of `run`.
        out: The file to write. Its suffix, .parquet or .npz, chooses the format.

    Returns:
        The number of embeddings written.

    Raises:
        SoundsightError: The suffix is unknown, the index is empty, `out` is inside the footage, or it is a file that
            soundsight did not write.
    """
    path = Path(out)
    write = {".parquet": _write_parquet, ".npz": _write_npz}.get(path.suffix.lower())
    if write is None:
        raise SoundsightError(f"{path} names no known format. Give --out a file that ends in .parquet or .npz.")
    refuse_foreign_file(path)
    index = index if isinstance(index, Index) else open_index(index)
    index.refuse_output(path)
    if not (chunks := list(_chunks(index))):
        raise SoundsightError(f"{index.folder} holds no embeddings. Index footage that can be read.")
    if index.unfinished:
        progress.note(f"{index.folder} is not finished, so some of the footage is missing from {path}.")
    files = {"video": [_as_utf8(v.path) for v in index.videos], "name": [_as_utf8(v.name) for v in index.videos]}
    path.parent.mkdir(parents=True, exist_ok=True)
    with folders.atomic(path) as partial:
        write(partial, chunks, files, index.model.card.fingerprint)
    return _count(chunks)


def _chunks(index: Index) -> Iterator[_VectorChunk]:
    for number, video in enumerate(index.videos):
        for modality in MODALITIES:
            if (vectors := index.vectors(video.name, modality)) is not None:
                times, embeddings = vectors.times.numpy(), vectors.embeddings.numpy()
                for first in range(0, len(times), _ROWS_AT_ONCE):
                    rows = slice(first, first + _ROWS_AT_ONCE)
                    yield _VectorChunk(number, modality, times[rows], embeddings[rows])


def _groups(chunks: list[_VectorChunk], title: str) -> Iterator[list[_VectorChunk]]:
    """Yield the chunks in groups of about `_ROWS_AT_ONCE` rows, under a progress bar called `title`."""
    group, rows = [], 0
    with progress.track(title, _count(chunks)) as advance:
        for chunk in chunks:
            group.append(chunk)
            rows += len(chunk.times)
            if rows >= _ROWS_AT_ONCE or chunk is chunks[-1]:
                yield group
                advance(rows)
                group, rows = [], 0


def _column(name: str, group: list[_VectorChunk]) -> np.ndarray:
    if name == "embedding":
        return np.concatenate([chunk.embeddings for chunk in group], dtype=np.float32)
    if name == "time":
        return np.concatenate([chunk.times for chunk in group])
    values = np.array([getattr(chunk, name) for chunk in group], "U6" if name == "side" else np.int32)
    return values.repeat([len(chunk.times) for chunk in group])


def _write_parquet(path: Path, chunks: list[_VectorChunk], files: dict[str, list[str]], model: str) -> None:
    texts, width = {name: pa.array(values) for name, values in files.items()}, chunks[0].embeddings.shape[1]
    types = {"side": pa.string(), "time": pa.float64(), "embedding": pa.list_(pa.float32(), width)}
    schema = pa.schema(dict.fromkeys(files, pa.string()) | types, {"comment": TAG, "model": model})
    with path.open("wb") as file, pq.ParquetWriter(file, schema, use_dictionary=[*files, "side"]) as writer:
        for group in _groups(chunks, "Writing"):
            embeddings = pa.FixedSizeListArray.from_arrays(_column("embedding", group).ravel(), width)
            names = [text.take(_column("video", group)) for text in texts.values()]
            writer.write(pa.table([*names, _column("side", group), _column("time", group), embeddings], schema=schema))


def _write_npz(path: Path, chunks: list[_VectorChunk], files: dict[str, list[str]], model: str) -> None:
    """Write the arrays. NumPy pads all strings to the longest, so each row gives its video by number."""
    with ZipFile(path, "w") as archive:
        archive.comment = TAG.encode()
        for name, value in {"videos": files["video"], "names": files["name"], "model": model}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, value, allow_pickle=False)
        for name in ("video", "side", "time", "embedding"):
            first = _column(name, chunks[:1])
            header = np.lib.format.header_data_from_array_1_0(first) | {"shape": (_count(chunks), *first.shape[1:])}
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array_header_1_0(file, header)
                for group in _groups(chunks, f"Writing each {name}"):
                    file.write(_column(name, group).tobytes())


def _count(chunks: Iterable[_VectorChunk]) -> int:
    return sum(len(chunk.times) for chunk in chunks)


def _as_utf8(name: object) -> str:
    """Escape what is not valid UTF-8, which a file name may hold but Parquet may not."""
    return str(name).encode(errors="backslashreplace").decode()
