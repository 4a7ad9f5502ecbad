"""How an index keeps its vectors on disk: reading, writing and merging its shards.

A shard is a safetensors file that never changes. The catalogue says which rows of which shard belong to each file. Rows
that it no longer names are dead, and stay on disk until `compact` merges their shard.

Reading a whole large index would take far longer than a search, so there are three checksums. That of a shard's layout
is checked when it is opened, that of a row when the row is given out, and that of the whole file by `repair`. Shards of
format version 1 have none, and their rows are only checked to be of unit length.
"""

import json
import os
import secrets
import time
import zlib
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, suppress
from functools import cached_property
from itertools import filterfalse
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import save
from torch import Tensor

from soundsight import folders
from soundsight.data.catalogue import Catalogue, decode_row, key_of, read_fact
from soundsight.data.onsets import SHORTEST_GAP
from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.media.types import Modality
from soundsight.models.saved import mmap_tensors
from soundsight.progress import count, note
from soundsight.search.sketch import Sketch
from soundsight.spelling import plain_name

MODALITIES: tuple[Modality, ...] = ("frames", "sounds")
SHARDS = "shards"
_ROWS_PER_SHARD = 262_144
_SECONDS_PER_SHARD = 30.0  # the most finished work that a kill can lose
_SKETCHED = ("embeddings", "features")
_SMALL_INDEX = 32_000_000  # bytes; so few are checked in full whenever they are opened
_BYTES_AT_ONCE = 1 << 20
_LENGTH_ROUNDING = 0.003  # more than float16 can add to a unit vector's length


# SQLite takes the JSON apart, since Python objects for 100,000 files would take longer than the rest of a search.
_COLUMNS = """
SELECT name, fields, CAST(json_extract(fields, '$.source.path') AS BLOB), json_extract(location, '$.shard'),
    trim(ifnull(json_extract(location, '$.frames'), '0,0'), '[]'),
    trim(ifnull(json_extract(location, '$.sounds'), '0,0'), '[]')
FROM videos ORDER BY name
"""


class Vectors(NamedTuple):
    """Rows of an index in one modality.

    Attributes:
        times: float64 (rows,): the time of each moment in seconds.
        embeddings: float16 (rows, 128), of unit length.
        features: float16 (rows, width), of unit length: the frozen features, if the encoder has any.
        ends: float64 (rows,): for the sounds of an event model, the end of the event that each row stands for, or
            minus infinity. An event's first row is at its start.
    """

    times: Tensor
    embeddings: Tensor
    features: Tensor | None = None
    ends: Tensor | None = None

    @property
    def rows(self) -> int:
        """The number of rows."""
        return len(self.times)

    @property
    def frozen(self) -> Tensor:
        """The features, which training does not change, or the embeddings if the encoder has none."""
        return self.embeddings if self.features is None else self.features

    @property
    def nbytes(self) -> int:
        """The size of the rows in bytes."""
        return sum(part.nbytes for part in self if part is not None)

    def take(self, rows: slice | Tensor) -> "Vectors":
        """Return the rows that a slice or a tensor of row numbers selects."""
        return Vectors._make(None if part is None else part[rows] for part in self)


def ends_of_hits(times: Tensor) -> Tensor:
    """Stand in for the `ends` that an earlier release did not store. Its rows are at hits, or else at half seconds."""
    return torch.where(times % 1 == 0.5, -torch.inf, times + SHORTEST_GAP)


def concatenate(pieces: Sequence[Vectors]) -> Vectors:
    """Join the rows of `pieces`, in order."""
    if any(piece.ends is not None for piece in pieces):
        pieces = [own._replace(ends=ends_of_hits(own.times)) if own.ends is None else own for own in pieces]
    return Vectors._make(None if parts[0] is None else torch.cat(parts) for parts in zip(*pieces, strict=True))


class FileListing:
    """The catalogue at one instant, as columns, which are quick to read however many files there are.

    Files are numbered in order of name. `listing[number]` decodes a file's `Video` when it is first asked for.

    Attributes:
        shard_of: The name of each file's shard, or None if it has no rows.
        ranges: For each modality, (files, 2): a file's first row in its shard, and one past its last.
        shards: The numbers of the files in each shard.
        videos: (files,): a number for each file's video. A manifest may list several cuts of one video.
        is_cut: (files,): whether a file shares its video with another.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        with catalogue.transaction() as database:
            self._root = Path(read_fact(database, "root") or "")
            rows = database.execute(_COLUMNS).fetchall()
            self._names, self._fields, paths, self.shard_of, *spans = ([row[at] for row in rows] for at in range(6))
            # Each range is a pair of row numbers within the file's own shard.
            self.ranges = {
                modality: np.array(json.loads(f"[{','.join(ranges)}]"), np.int64).reshape(len(rows), 2)
                for modality, ranges in zip(MODALITIES, spans, strict=True)
            }
        shards = defaultdict(list)
        for file, shard in enumerate(self.shard_of):
            shards[shard].append(file)
        self.shards = {name: np.array(files) for name, files in shards.items() if name}
        firsts: dict[bytes, int] = {}
        self.videos = np.array([firsts.setdefault(path, file) for file, path in enumerate(paths)], int)
        self.is_cut = np.bincount(self.videos)[self.videos] > 1
        self._decoded: dict[int, Video] = {}

    def __len__(self) -> int:
        return len(self._names)

    def __getitem__(self, file: int) -> Video:
        if file not in self._decoded:
            with self._catalogue.errors():
                self._decoded[file] = decode_row(self._names[file], self._fields[file], self._root)
        return self._decoded[file]

    def find(self, name: str) -> int | None:
        """Return the number of the file called `name`, however that is spelled, or None if there is none."""
        file = bisect_left(self._names, key := key_of(name))
        if self._names[file : file + 1] == [key]:
            return file
        return self._by_plain_name.get(plain_name(name))

    def find_path(self, path: Path) -> list[int]:
        """Return the numbers of the files at `path`. There are several if a manifest cuts it."""
        return self._by_path.get(plain_name(os.path.realpath(path)), [])

    @cached_property
    def _by_path(self) -> dict[str, list[int]]:
        files = defaultdict(list)
        for file in range(len(self)):
            files[plain_name(os.path.realpath(self[file].path))].append(file)
        return files

    @cached_property
    def _by_plain_name(self) -> dict[str, int]:
        return {plain_name(name.decode(errors="surrogatepass")): file for file, name in enumerate(self._names)}


class ShardPart(NamedTuple):
    """The vectors, sketches and checksums of one modality in the shard at `path`."""

    vectors: Vectors
    sketches: dict[str, Sketch]  # by field of `vectors`; any may be missing
    checksums: Tensor | None
    path: Path

    def row_check(self) -> Callable[[int], bool]:
        """Return a function that says whether the row of a given number is as it was written."""
        if self.checksums is None:
            arrays = [own.numpy() for own in self.vectors[1:] if own is not None]
            return lambda row: all(_is_unit_or_zero(array[row].astype(np.float32)) for array in arrays)
        expected, checksum = self.checksums.numpy().view(np.uint32), _row_checksum(self.vectors)
        return lambda row: checksum(row) == expected[row]

    def take(self, first: int, stop: int) -> Vectors:
        """Return the rows from `first` up to `stop`, or raise a `SoundsightError` if any of them is damaged."""
        if not all(map(self.row_check(), range(first, stop))):
            raise damaged_shard(self.path)
        return self.vectors.take(slice(first, stop))


def _row_checksum(vectors: Vectors) -> Callable[[int], int]:
    """Return a function that gives the CRC-32 of a row's fields."""
    arrays = [(own[:, None] if own.ndim == 1 else own).numpy() for own in vectors if own is not None]

    def checksum(row: int) -> int:
        crc = 0
        for array in arrays:
            crc = zlib.crc32(array[row], crc)
        return crc

    return checksum


def _is_unit_or_zero(vector: NDArray[np.float32]) -> bool:
    length = float(vector @ vector) ** 0.5
    return length == 0 or abs(length - 1) < _LENGTH_ROUNDING


Shard = dict[Modality, ShardPart]


class Snapshot(NamedTuple):
    """An index at one instant: its list of files, and its memory-mapped shards by name."""

    listing: FileListing
    shards: dict[str, Shard]

    def vectors(self, file: int) -> dict[Modality, Vectors]:
        """Return the rows of the file with this number, for each modality in which it has any."""
        shard, ranges = self.shards.get(self.listing.shard_of[file], {}), self.listing.ranges
        return {name: shard[name].take(*own[file]) for name, own in ranges.items() if own[file, 1]}

    def mapped_again(self, files: NDArray[np.int64]) -> "Snapshot":
        """Return a copy that has its own mapping of the shards that hold `files`."""
        shards = dict(self.shards)
        for name in {self.listing.shard_of[file] for file in files.tolist()}:
            with suppress(SoundsightError):  # a writer has merged it since, so only the old mapping is left
                parts = self.shards[name].items()
                tensors = mmap_tensors(next(iter(parts))[1].path, "index")
                shards[name] = {modality: _part(tensors, modality, part.path) for modality, part in parts}
        return Snapshot(self.listing, shards)


def read_snapshot(catalogue: Catalogue) -> Snapshot:
    """Read a consistent snapshot, even while the index is being written. Damage raises a `SoundsightError`."""
    listing = FileListing(catalogue)
    while True:
        try:
            snapshot = Snapshot(listing, {name: _map_shard(catalogue, name, listing) for name in listing.shards})
            paths = [_path(catalogue, name) for name in listing.shards if _has_checksums(name)]
            if sum(part.vectors.nbytes for shard in snapshot.shards.values() for part in shard.values()) < _SMALL_INDEX:
                for path in filterfalse(_is_as_written, paths):
                    raise damaged_shard(path)
            return snapshot
        except SoundsightError:
            # A writer deletes a shard only after it has moved the rows, so unmoved rows mean real damage.
            before, listing = listing, FileListing(catalogue)
            if listing.shard_of == before.shard_of:
                raise


class ShardWriter(AbstractContextManager["ShardWriter"]):
    """A context manager that gathers the vectors of videos, and commits them one shard at a time.

    The shard's file is written before the catalogue names it, so a kill leaves the index valid. `on_commit` is then
    called with the videos.
    """

    def __init__(self, catalogue: Catalogue, on_commit: Callable[[list[Video]], None] = lambda videos: None) -> None:
        self._catalogue, self._on_commit = catalogue, on_commit
        self._begin()

    def __exit__(self, *_: object) -> None:
        self._flush()  # after an error or Ctrl-C too, since only whole videos are added

    def add(self, video: Video, vectors: dict[Modality, Vectors]) -> None:
        """Queue a video with its vectors, and commit the shard if it is large or old enough."""
        self._waiting.append((video, vectors))
        self._rows += sum(own.rows for own in vectors.values())
        if self._rows >= _ROWS_PER_SHARD or time.monotonic() - self._began >= _SECONDS_PER_SHARD:
            self._flush()

    def _begin(self) -> None:
        self._waiting: list[tuple[Video, dict[Modality, Vectors]]] = []
        self._rows, self._began = 0, time.monotonic()

    def _flush(self) -> None:
        waiting = self._waiting
        self._begin()
        ends, ranges = Counter[Modality](), []
        for _, vectors in waiting:
            ranges.append({str(key): [ends[key], ends[key] + own.rows] for key, own in vectors.items()})
            ends.update({modality: own.rows for modality, own in vectors.items()})
        shard = {key: concatenate([own[key] for _, own in waiting if key in own]) for key in ends}
        name = _write_shard(self._catalogue, shard) if shard else None
        locations = [{"shard": name, **own} if own else None for own in ranges]
        self._catalogue.put([(video, location) for (video, _), location in zip(waiting, locations, strict=True)])
        self._on_commit([video for video, _ in waiting])


def repair(catalogue: Catalogue) -> bool:
    """Check every byte of every shard, and return whether any was missing or damaged.

    The intact files of a damaged shard move to a new one, and the others are removed so that they count as new. Shards
    of format version 1 are rewritten in the same way, which gives them checksums.
    """
    listing, was_damaged = FileListing(catalogue), False
    for name, files in listing.shards.items():
        path, snapshot, lost = _path(catalogue, name), None, []
        with suppress(SoundsightError):
            snapshot = Snapshot(listing, {name: _map_shard(catalogue, name, listing)})
        if snapshot and _is_as_written(path):
            continue
        with ShardWriter(catalogue) as writer:
            for file in files:
                vectors = None
                with suppress(SoundsightError):
                    vectors = snapshot and snapshot.vectors(file)
                if vectors:
                    writer.add(listing[file], vectors)
                else:
                    lost.append(listing[file].name)
        catalogue.remove(lost)
        folders.discard(path)  # now, so that rewriting a whole index takes little room
        if lost or _has_checksums(name):
            was_damaged = True
            outcome = f"{count(len(lost), 'file')} will be indexed again" if lost else "It has been repaired"
            note(f"{path} was missing or damaged. {outcome}.")
    return was_damaged


def compact(catalogue: Catalogue) -> None:
    """Merge the shards that are small or mostly dead."""
    listing, shards = snapshot = read_snapshot(catalogue)
    rows = np.sum([own[:, 1] - own[:, 0] for own in listing.ranges.values()], 0)
    live = {name: rows[files].sum() for name, files in listing.shards.items()}
    stored = {name: sum(part.vectors.rows for part in shard.values()) for name, shard in shards.items()}
    wasteful = {name for name in shards if 2 * live[name] <= stored[name]}
    to_merge = wasteful | {name for name in shards if 2 * live[name] < _ROWS_PER_SHARD}
    if wasteful or len(to_merge) > 1:
        with ShardWriter(catalogue) as writer:
            for name in [name for name in shards if name in to_merge]:
                for file in listing.shards[name]:
                    writer.add(listing[file], snapshot.vectors(file))
                del shards[name]  # unmaps it once its rows are written


def sweep(catalogue: Catalogue) -> None:
    """Delete the shards that the catalogue does not name, which a merge or a kill leaves behind."""
    named = {_path(catalogue, name) for name in FileListing(catalogue).shards}
    for orphan in set((catalogue.path.parent / SHARDS).glob("*.safetensors")) - named:
        folders.discard(orphan)


def _path(catalogue: Catalogue, name: str) -> Path:
    return catalogue.path.parent / SHARDS / f"{name}.safetensors"


def _write_shard(catalogue: Catalogue, by_modality: dict[Modality, Vectors]) -> str:
    """Write a shard and return its name: a random word, and the checksums of its layout and of the whole file."""
    tensors = {}
    for modality, vectors in by_modality.items():
        checksums = np.fromiter(map(_row_checksum(vectors), range(vectors.rows)), np.uint32)
        tensors[f"{modality}.checksums"] = torch.from_numpy(checksums.view(np.int32))
        for field, values in vectors._asdict().items():
            if values is not None:
                tensors[f"{modality}.{field}"] = values
                if field in _SKETCHED and (sketch := Sketch.of(values)):
                    tensors |= {f"{modality}.{field}.{name}": part for name, part in sketch._asdict().items()}
    data = save(tensors)
    name = f"{secrets.token_hex(8)}-{_layout_checksum(tensors)}-{zlib.crc32(data):08x}"
    path = _path(catalogue, name)
    path.parent.mkdir(exist_ok=True)
    with folders.atomic(path) as partial:
        partial.write_bytes(data)
    return name


def _has_checksums(name: str) -> bool:
    return "-" in name


def _layout_checksum(tensors: dict[str, Tensor]) -> str:
    """Return the CRC-32 of what bears on every row: the tensors' names, types and shapes, and the sketches' axes."""
    crc = 0
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name} {tensor.element_size()} {tensor.is_floating_point()} {[*tensor.shape]}".encode(), crc)
        if name.endswith((".axes", ".energies")):
            crc = zlib.crc32(tensor.numpy().data, crc)
    return f"{crc:08x}"


def _is_as_written(path: Path) -> bool:
    """Return whether the whole file has the checksum that its name ends with."""
    crc = 0
    with suppress(FileNotFoundError), path.open("rb") as file:
        while _has_checksums(path.stem) and (block := file.read(_BYTES_AT_ONCE)):
            crc = zlib.crc32(block, crc)
    return path.stem.endswith(f"-{crc:08x}")


def damaged_shard(path: Path) -> SoundsightError:
    """Return the error to raise when the shard at `path` is not as it was written."""
    return SoundsightError(f"{path} is missing or damaged. Repeat `soundsight index`, or `run`, to repair it.")


def _map_shard(catalogue: Catalogue, name: str, listing: FileListing) -> Shard:
    path = _path(catalogue, name)
    with suppress(SoundsightError, KeyError, TypeError, IndexError):
        tensors = mmap_tensors(path, "index")
        shard = {key: _part(tensors, key, path) for key in MODALITIES if f"{key}.times" in tensors}
        fits = all(_has_rows(shard.get(key), ranges[listing.shards[name]]) for key, ranges in listing.ranges.items())
        if fits and (not _has_checksums(name) or name.split("-")[1] == _layout_checksum(tensors)):
            return shard
    raise damaged_shard(path)


def _part(tensors: dict[str, Tensor], modality: Modality, path: Path) -> ShardPart:
    """Pick one modality's tensors out of a shard's file. A sketch of the wrong shape is ignored."""
    own = {name.partition(".")[2]: tensor for name, tensor in tensors.items() if name.startswith(f"{modality}.")}
    sketches = {}
    for field in _SKETCHED:
        if f"{field}.axes" in own:
            sketch = Sketch._make(own[f"{field}.{name}"] for name in Sketch._fields)
            if sketch.fits(own[field]):
                sketches[field] = sketch
    vectors = Vectors(own["times"], own["embeddings"], own.get("features"), own.get("ends"))
    return ShardPart(vectors, sketches, own.get("checksums"), path)


def _has_rows(part: ShardPart | None, ranges: NDArray[np.int64]) -> bool:
    """Return whether the fields of `part` are equally long, and contain all the (files, 2) `ranges`."""
    (rows, *other), (firsts, stops) = {len(own) for own in part.vectors if own is not None} if part else {0}, ranges.T
    return not other and bool(((firsts >= 0) & (firsts <= stops) & (stops <= rows)).all())
