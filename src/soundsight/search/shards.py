"""Vectors on disk. A shard never changes, and the catalogue says which of its rows still count."""

import json
import secrets
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import save
from torch import Tensor

from soundsight import folders
from soundsight.data.catalogue import Catalogue, decode_row, key_of, read_fact
from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.media.types import Modality
from soundsight.models.saved import map_tensors
from soundsight.search.sketch import Sketch

MODALITIES: tuple[Modality, ...] = ("frames", "sounds")


# SQLite takes the JSON apart, since Python objects for 100,000 files would take longer than the rest of a search.
_COLUMNS = """
SELECT name, fields, CAST(json_extract(fields, '$.source.path') AS BLOB), json_extract(location, '$.shard'),
    trim(ifnull(json_extract(location, '$.frames'), '0,0'), '[]'),
    trim(ifnull(json_extract(location, '$.sounds'), '0,0'), '[]')
FROM videos ORDER BY name
"""


SHARDS = "shards"
_ROWS_PER_SHARD = 262_144
_SECONDS_PER_SHARD = 30.0  # the most finished work that a kill can lose
_SKETCHED = ("embeddings", "features")


class Vectors(NamedTuple):
    times: Tensor  # float64 (rows,)
    embeddings: Tensor  # float16 (rows, width), of unit length
    features: Tensor | None = None  # the same, of another width

    @property
    def rows(self) -> int:
        return len(self.times)

    def take(self, rows: slice | Tensor) -> "Vectors":
        return Vectors._make(None if part is None else part[rows] for part in self)


def concatenate(pieces: Sequence[Vectors]) -> Vectors:
    return Vectors._make(None if parts[0] is None else torch.cat(parts) for parts in zip(*pieces, strict=True))


class Listing:
    """The catalogue as of one moment. Files are numbered in order of name, and decoded only when asked for."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        with catalogue.transaction() as database:
            self._root = Path(read_fact(database, "root") or "")
            rows = database.execute(_COLUMNS).fetchall()
            self._names, self._fields, paths, self.homes, *sides = (list(map(itemgetter(at), rows)) for at in range(6))
            # (files, 2): a first row in the file's home shard, and one past the last.
            self.ranges = {
                side: np.array(json.loads(f"[{','.join(ranges)}]"), np.int64).reshape(len(rows), 2)
                for side, ranges in zip(MODALITIES, sides, strict=True)
            }
        shards = defaultdict(list)
        for file, home in enumerate(self.homes):
            shards[home].append(file)
        self.shards = {name: np.array(files) for name, files in shards.items() if name}  # the files of each
        firsts: dict[bytes, int] = {}
        # The number of each file's video. A manifest may list several cuts of one.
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
        file = bisect_left(self._names, key := key_of(name))
        return file if self._names[file : file + 1] == [key] else None


class Part(NamedTuple):
    """One side of a shard."""

    vectors: Vectors
    sketches: dict[str, Sketch]  # by field of `vectors`; any may be missing


Shard = dict[Modality, Part]


class Contents(NamedTuple):
    listing: Listing
    shards: dict[str, Shard]

    def vectors(self, file: int) -> dict[Modality, Vectors]:
        """The sides that a file has rows for."""
        ranges = {side: slice(*own[file]) for side, own in self.listing.ranges.items() if own[file, 1]}
        return {side: self.shards[self.listing.homes[file]][side].vectors.take(rows) for side, rows in ranges.items()}


def read_contents(catalogue: Catalogue) -> Contents:
    """The index as of one moment, even while it is being written."""
    listing = Listing(catalogue)
    while True:
        try:
            return Contents(listing, {name: _map_shard(catalogue, name, listing) for name in listing.shards})
        except SoundsightError:
            # A writer deletes a shard only after it has moved the rows, so unmoved rows mean real damage.
            before, listing = listing, Listing(catalogue)
            if listing.homes == before.homes:
                raise


class ShardWriter:
    """Gathers videos, and commits them a shard at a time: first the file, then the rows that name it."""

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._begin()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._flush()  # after an error or Ctrl-C too, since only whole videos are added

    def add(self, video: Video, vectors: dict[Modality, Vectors]) -> None:
        self._waiting.append((video, vectors))
        self._rows += sum(own.rows for own in vectors.values())
        if self._rows >= _ROWS_PER_SHARD or time.monotonic() - self._began >= _SECONDS_PER_SHARD:
            self._flush()

    def _begin(self) -> None:
        self._waiting: list[tuple[Video, dict[Modality, Vectors]]] = []
        self._rows, self._began = 0, time.monotonic()

    def _flush(self) -> None:
        waiting, name = self._waiting, secrets.token_hex(8)
        self._begin()
        ends, rows = Counter[Modality](), []
        for video, vectors in waiting:
            ranges = {str(side): [ends[side], ends[side] + own.rows] for side, own in vectors.items()}
            ends.update({side: own.rows for side, own in vectors.items()})
            rows.append((video, {"shard": name, **ranges} if ranges else None))
        if shard := {side: concatenate([own[side] for _, own in waiting if side in own]) for side in ends}:
            _write_shard(_path(self._catalogue, name), shard)
        self._catalogue.put(rows)


def forget_lost(catalogue: Catalogue) -> None:
    """Remove the videos whose shard is missing or damaged, so that they count as new."""
    listing = Listing(catalogue)
    for name, files in listing.shards.items():
        try:
            _map_shard(catalogue, name, listing)
        except SoundsightError:
            catalogue.remove(listing[file].name for file in files)


def compact(catalogue: Catalogue) -> None:
    """Merge the shards that are small or mostly dead."""
    listing, shards = contents = read_contents(catalogue)
    rows = np.sum([own[:, 1] - own[:, 0] for own in listing.ranges.values()], 0)
    live = {name: rows[files].sum() for name, files in listing.shards.items()}
    stored = {name: sum(part.vectors.rows for part in shard.values()) for name, shard in shards.items()}
    wasteful = {name for name in shards if 2 * live[name] <= stored[name]}
    to_merge = wasteful | {name for name in shards if 2 * live[name] < _ROWS_PER_SHARD}
    if wasteful or len(to_merge) > 1:
        with ShardWriter(catalogue) as writer:
            for name in [name for name in shards if name in to_merge]:
                for file in listing.shards[name]:
                    writer.add(listing[file], contents.vectors(file))
                del shards[name]  # unmaps it once its rows are written


def sweep(catalogue: Catalogue) -> None:
    """Delete the shards that no row names, as a merge or a kill leaves them."""
    named = {_path(catalogue, name) for name in Listing(catalogue).shards}
    for orphan in set((catalogue.path.parent / SHARDS).glob("*.safetensors")) - named:
        with suppress(OSError):  # Windows refuses while a reader has it mapped; the next run sweeps it
            orphan.unlink()


def _path(catalogue: Catalogue, name: str) -> Path:
    return catalogue.path.parent / SHARDS / f"{name}.safetensors"


def _write_shard(path: Path, sides: dict[Modality, Vectors]) -> None:
    tensors = {}
    for side, vectors in sides.items():
        for field, values in vectors._asdict().items():
            if values is not None:
                tensors[f"{side}.{field}"] = values
                if field in _SKETCHED and (sketch := Sketch.of(values)):
                    tensors |= {f"{side}.{field}.{name}": part for name, part in sketch._asdict().items()}
    path.parent.mkdir(exist_ok=True)
    with folders.atomic(path) as partial:
        partial.write_bytes(save(tensors))


def _map_shard(catalogue: Catalogue, name: str, listing: Listing) -> Shard:
    path = _path(catalogue, name)
    tensors = map_tensors(path, "index")
    with suppress(KeyError, TypeError, IndexError):
        shard = {side: _part(tensors, side) for side in MODALITIES if f"{side}.times" in tensors}
        if all(_holds(shard.get(side), listing.ranges[side][listing.shards[name]]) for side in MODALITIES):
            return shard
    raise folders.damaged(path, "index", "it lacks rows that the catalogue names")


def _part(tensors: dict[str, Tensor], side: Modality) -> Part:
    vectors = Vectors(tensors[f"{side}.times"], tensors[f"{side}.embeddings"], tensors.get(f"{side}.features"))
    sketches = {
        field: Sketch._make(tensors[f"{side}.{field}.{name}"] for name in Sketch._fields)
        for field in _SKETCHED
        if f"{side}.{field}.axes" in tensors
    }
    return Part(vectors, {field: own for field, own in sketches.items() if own.fits(tensors[f"{side}.{field}"])})


def _holds(part: Part | None, ranges: NDArray[np.int64]) -> bool:
    (rows, *other), (firsts, stops) = {len(own) for own in part.vectors if own is not None} if part else {0}, ranges.T
    return not other and bool(((firsts >= 0) & (firsts <= stops) & (stops <= rows)).all())
