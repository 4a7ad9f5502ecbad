"""How an index keeps its vectors on disk: reading, writing and merging its shards.

A shard is a safetensors file that never changes. The catalogue says which rows of which shard belong to each file. Rows
that it no longer names are dead, and stay on disk until `compact` merges their shard.
"""

import json
import secrets
import time
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import NamedTuple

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
from soundsight.models.saved import mmap_tensors
from soundsight.search.sketch import Sketch

MODALITIES: tuple[Modality, ...] = ("frames", "sounds")
SHARDS = "shards"
_ROWS_PER_SHARD = 262_144
_SECONDS_PER_SHARD = 30.0  # the most finished work that a kill can lose
_SKETCHED = ("embeddings", "features")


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
    """

    times: Tensor
    embeddings: Tensor
    features: Tensor | None = None

    @property
    def rows(self) -> int:
        """The number of rows."""
        return len(self.times)

    def take(self, rows: slice | Tensor) -> "Vectors":
        """Return the rows that a slice or a tensor of row numbers selects."""
        return Vectors._make(None if part is None else part[rows] for part in self)


def concatenate(pieces: Sequence[Vectors]) -> Vectors:
    """Join the rows of `pieces`, in order."""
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
        """Return the number of the file called `name`, or None if there is none."""
        file = bisect_left(self._names, key := key_of(name))
        return file if self._names[file : file + 1] == [key] else None


class ShardPart(NamedTuple):
    """The vectors and sketches of one modality in one shard."""

    vectors: Vectors
    sketches: dict[str, Sketch]  # by field of `vectors`; any may be missing


Shard = dict[Modality, ShardPart]


class Snapshot(NamedTuple):
    """An index at one instant: its list of files, and its memory-mapped shards by name."""

    listing: FileListing
    shards: dict[str, Shard]

    def vectors(self, file: int) -> dict[Modality, Vectors]:
        """Return the rows of the file with this number, for each modality in which it has any."""
        shard, ranges = self.shards.get(self.listing.shard_of[file], {}), self.listing.ranges
        return {name: shard[name].vectors.take(slice(*own[file])) for name, own in ranges.items() if own[file, 1]}


def read_snapshot(catalogue: Catalogue) -> Snapshot:
    """Read a consistent snapshot, even while the index is being written. Damage raises a `SoundsightError`."""
    listing = FileListing(catalogue)
    while True:
        try:
            return Snapshot(listing, {name: _map_shard(catalogue, name, listing) for name in listing.shards})
        except SoundsightError:
            # A writer deletes a shard only after it has moved the rows, so unmoved rows mean real damage.
            before, listing = listing, FileListing(catalogue)
            if listing.shard_of == before.shard_of:
                raise


class ShardWriter(AbstractContextManager["ShardWriter"]):
    """A context manager that gathers the vectors of videos, and commits them one shard at a time.

    The shard's file is written before the catalogue names it, so a kill leaves the index valid.
    """

    def __init__(self, catalogue: Catalogue) -> None:
        self._catalogue = catalogue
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
        waiting, name = self._waiting, secrets.token_hex(8)
        self._begin()
        ends, rows = Counter[Modality](), []
        for video, vectors in waiting:
            ranges = {str(modality): [ends[modality], ends[modality] + own.rows] for modality, own in vectors.items()}
            ends.update({modality: own.rows for modality, own in vectors.items()})
            rows.append((video, {"shard": name, **ranges} if ranges else None))
        if shard := {key: concatenate([own[key] for _, own in waiting if key in own]) for key in ends}:
            _write_shard(_path(self._catalogue, name), shard)
        self._catalogue.put(rows)


def forget_lost_shards(catalogue: Catalogue) -> None:
    """Remove the videos whose shard is missing or damaged, so that they count as new."""
    listing = FileListing(catalogue)
    for name, files in listing.shards.items():
        try:
            _map_shard(catalogue, name, listing)
        except SoundsightError:
            catalogue.remove(listing[file].name for file in files)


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
        with suppress(OSError):  # Windows refuses while a reader has it mapped; the next run sweeps it
            orphan.unlink()


def _path(catalogue: Catalogue, name: str) -> Path:
    return catalogue.path.parent / SHARDS / f"{name}.safetensors"


def _write_shard(path: Path, by_modality: dict[Modality, Vectors]) -> None:
    tensors = {}
    for modality, vectors in by_modality.items():
        for field, values in vectors._asdict().items():
            if values is not None:
                tensors[f"{modality}.{field}"] = values
                if field in _SKETCHED and (sketch := Sketch.of(values)):
                    tensors |= {f"{modality}.{field}.{name}": part for name, part in sketch._asdict().items()}
    path.parent.mkdir(exist_ok=True)
    with folders.atomic(path) as partial:
        partial.write_bytes(save(tensors))


def _map_shard(catalogue: Catalogue, name: str, listing: FileListing) -> Shard:
    path = _path(catalogue, name)
    tensors = mmap_tensors(path, "index")
    with suppress(KeyError, TypeError, IndexError):
        shard = {modality: _part(tensors, modality) for modality in MODALITIES if f"{modality}.times" in tensors}
        if all(_has_rows(shard.get(key), ranges[listing.shards[name]]) for key, ranges in listing.ranges.items()):
            return shard
    raise folders.damaged(path, "index", "it lacks rows that the catalogue names")


def _part(tensors: dict[str, Tensor], modality: Modality) -> ShardPart:
    """Pick one modality's tensors out of a shard's file. A sketch of the wrong shape is ignored."""
    own = {name.partition(".")[2]: tensor for name, tensor in tensors.items() if name.startswith(f"{modality}.")}
    sketches = {}
    for field in _SKETCHED:
        if f"{field}.axes" in own:
            sketch = Sketch._make(own[f"{field}.{name}"] for name in Sketch._fields)
            if sketch.fits(own[field]):
                sketches[field] = sketch
    return ShardPart(Vectors(own["times"], own["embeddings"], own.get("features")), sketches)


def _has_rows(part: ShardPart | None, ranges: NDArray[np.int64]) -> bool:
    """Return whether the fields of `part` are equally long, and contain all the (files, 2) `ranges`."""
    (rows, *other), (firsts, stops) = {len(own) for own in part.vectors if own is not None} if part else {0}, ranges.T
    return not other and bool(((firsts >= 0) & (firsts <= stops) & (stops <= rows)).all())
