"""An index's embeddings as Parquet or NumPy, written a piece at a time."""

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


class _Piece(NamedTuple):
    """Some rows of one side of one video."""

    video: int  # its place in the index's list
    side: Modality
    times: NDArray[np.float64]
    embeddings: NDArray[np.float16]  # a view of the index's file, not a copy


def export_vectors(index: Index | PathLike, out: PathLike) -> int:
    """Write every embedding of an index, with its video, side and time, as .parquet or .npz. Gives their number."""
    path = Path(out)
    write = {".parquet": _write_parquet, ".npz": _write_npz}.get(path.suffix.lower())
    if write is None:
        raise SoundsightError(f"{path} names no known format. Give --out a file that ends in .parquet or .npz.")
    if not _is_our_parquet(path):
        refuse_foreign_file(path)
    index = index if isinstance(index, Index) else open_index(index)
    index.refuse_output(path)
    if not (pieces := list(_pieces(index))):
        raise SoundsightError(f"{index.folder} holds no embeddings. Index footage that can be read.")
    if index.unfinished:
        progress.note(f"{index.folder} is not finished, so some of the footage is missing from {path}.")
    files = {"video": [_text(video.path) for video in index.videos], "name": [_text(v.name) for v in index.videos]}
    path.parent.mkdir(parents=True, exist_ok=True)
    with folders.atomic(path) as partial:
        write(partial, pieces, files, index.model.card.fingerprint)
    return _count(pieces)


def _pieces(index: Index) -> Iterator[_Piece]:
    for number, video in enumerate(index.videos):
        for side in MODALITIES:
            if (vectors := index.vectors(video.name, side)) is not None:
                times, embeddings = vectors.times.numpy(), vectors.embeddings.numpy()
                for first in range(0, len(times), _ROWS_AT_ONCE):
                    rows = slice(first, first + _ROWS_AT_ONCE)
                    yield _Piece(number, side, times[rows], embeddings[rows])


def _groups(pieces: list[_Piece], title: str) -> Iterator[list[_Piece]]:
    """Runs of pieces, each of about as many rows as are held at once."""
    group, rows = [], 0
    with progress.track(title, _count(pieces)) as advance:
        for piece in pieces:
            group.append(piece)
            rows += len(piece.times)
            if rows >= _ROWS_AT_ONCE or piece is pieces[-1]:
                yield group
                advance(rows)
                group, rows = [], 0


def _column(name: str, group: list[_Piece]) -> np.ndarray:
    if name == "embedding":
        return np.concatenate([piece.embeddings for piece in group], dtype=np.float32)
    if name == "time":
        return np.concatenate([piece.times for piece in group])
    values = np.array([getattr(piece, name) for piece in group], "U6" if name == "side" else np.int32)
    return values.repeat([len(piece.times) for piece in group])


def _write_parquet(path: Path, pieces: list[_Piece], files: dict[str, list[str]], model: str) -> None:
    texts, width = {name: pa.array(values) for name, values in files.items()}, pieces[0].embeddings.shape[1]
    types = {"side": pa.string(), "time": pa.float64(), "embedding": pa.list_(pa.float32(), width)}
    schema = pa.schema(dict.fromkeys(files, pa.string()) | types, {"comment": TAG, "model": model})
    with path.open("wb") as file, pq.ParquetWriter(file, schema, use_dictionary=[*files, "side"]) as writer:
        for group in _groups(pieces, "Writing"):
            embeddings = pa.FixedSizeListArray.from_arrays(_column("embedding", group).ravel(), width)
            columns = [text.take(_column("video", group)) for text in texts.values()]
            writer.write(
                pa.table([*columns, _column("side", group), _column("time", group), embeddings], schema=schema)
            )


def _write_npz(path: Path, pieces: list[_Piece], files: dict[str, list[str]], model: str) -> None:
    """NumPy pads all text to the longest, so rows give their video by number."""
    with ZipFile(path, "w") as archive:
        archive.comment = TAG.encode()
        for name, value in {"videos": files["video"], "names": files["name"], "model": model}.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.save(file, value, allow_pickle=False)
        for name in ("video", "side", "time", "embedding"):
            first = _column(name, pieces[:1])
            header = np.lib.format.header_data_from_array_1_0(first) | {"shape": (_count(pieces), *first.shape[1:])}
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array_header_1_0(file, header)
                for group in _groups(pieces, f"Writing each {name}"):
                    file.write(_column(name, group).tobytes())


def _is_our_parquet(path: Path) -> bool:
    if not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return (pq.read_schema(file).metadata or {}).get(b"comment") == TAG.encode()
    except (OSError, pa.ArrowException):
        return False


def _count(pieces: Iterable[_Piece]) -> int:
    return sum(len(piece.times) for piece in pieces)


def _text(name: object) -> str:
    """Parquet's text must be UTF-8, and a file's name need not be."""
    return str(name).encode(errors="backslashreplace").decode()
