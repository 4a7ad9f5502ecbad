"""Vectors on disk. A shard never changes, and the catalogue says which of its rows still count."""

import secrets
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Self

from safetensors.torch import save

from soundsight import folders
from soundsight.data.catalogue import Catalogue
from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.models.saved import map_tensors
from soundsight.search.vectors import MODALITIES, Modality, Vectors, concatenate

SHARDS = "shards"
_ROWS_PER_SHARD = 65_536
_SECONDS_PER_SHARD = 30.0  # the most finished work that a kill can lose

Shard = dict[Modality, Vectors]


class Placed(NamedTuple):
    """A video, and where its rows are."""

    video: Video
    shard: str
    ranges: dict[Modality, slice]

    def vectors(self, shard: Shard) -> dict[Modality, Vectors]:
        return {side: shard[side].take(rows) for side, rows in self.ranges.items()}


class Contents(NamedTuple):
    videos: list[Video]
    placed: list[Placed]
    shards: dict[str, Shard]


def read_contents(catalogue: Catalogue) -> Contents:
    """The index as of one moment, even while it is being written."""
    rows = catalogue.rows()
    while True:
        placed = _placed(catalogue, rows)
        try:
            shards = {name: _map_shard(catalogue, name, own) for name, own in _by_shard(placed).items()}
            return Contents([video for video, _ in rows], placed, shards)
        except SoundsightError:
            # A writer deletes a shard only after it has moved the rows, so unmoved rows mean real damage.
            before, rows = rows, catalogue.rows()
            if rows == before:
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
    for name, own in _by_shard(_placed(catalogue, catalogue.rows())).items():
        try:
            _map_shard(catalogue, name, own)
        except SoundsightError:
            catalogue.remove(place.video.name for place in own)


def compact(catalogue: Catalogue) -> None:
    """Merge the shards that are small or mostly dead."""
    _, placed, shards = read_contents(catalogue)
    live = Counter[str]()
    for place in placed:
        live[place.shard] += sum(rows.stop - rows.start for rows in place.ranges.values())
    wasteful = {name for name, shard in shards.items() if 2 * live[name] <= sum(own.rows for own in shard.values())}
    to_merge = wasteful | {name for name in shards if 2 * live[name] < _ROWS_PER_SHARD}
    if wasteful or len(to_merge) > 1:
        with ShardWriter(catalogue) as writer:
            for place in placed:
                if place.shard in to_merge:
                    writer.add(place.video, place.vectors(shards[place.shard]))


def sweep(catalogue: Catalogue) -> None:
    """Delete the shards that no row names, as a merge or a kill leaves them."""
    named = {_path(catalogue, place.shard) for place in _placed(catalogue, catalogue.rows())}
    for orphan in set((catalogue.path.parent / SHARDS).glob("*.safetensors")) - named:
        with suppress(OSError):  # Windows refuses while a reader has it mapped; the next run sweeps it
            orphan.unlink()


def _path(catalogue: Catalogue, name: str) -> Path:
    return catalogue.path.parent / SHARDS / f"{name}.safetensors"


def _placed(catalogue: Catalogue, rows: list[tuple[Video, Any]]) -> list[Placed]:
    try:
        return [
            Placed(video, where["shard"], {side: slice(*where[side]) for side in MODALITIES if side in where})
            for video, where in rows
            if where
        ]
    except (KeyError, TypeError) as error:
        raise folders.damaged(catalogue.path, "index", error) from None


def _by_shard(placed: Iterable[Placed]) -> dict[str, list[Placed]]:
    groups: dict[str, list[Placed]] = {}
    for place in placed:
        groups.setdefault(place.shard, []).append(place)
    return groups


def _write_shard(path: Path, shard: Shard) -> None:
    parts = {f"{side}.{field}": part for side, own in shard.items() for field, part in own._asdict().items()}
    path.parent.mkdir(exist_ok=True)
    with folders.atomic(path) as partial:
        partial.write_bytes(save({key: part for key, part in parts.items() if part is not None}))


def _map_shard(catalogue: Catalogue, name: str, placed: list[Placed]) -> Shard:
    path = _path(catalogue, name)
    tensors = map_tensors(path, "index")
    try:
        shard = {
            side: Vectors(tensors[f"{side}.times"], tensors[f"{side}.embeddings"], tensors.get(f"{side}.features"))
            for side in MODALITIES
            if f"{side}.times" in tensors
        }
        lengths = {side: min(len(part) for part in own if part is not None) for side, own in shard.items()}
        if all(0 <= rows.start < rows.stop <= lengths[side] for own in placed for side, rows in own.ranges.items()):
            return shard
    except (KeyError, TypeError):
        pass
    raise folders.damaged(path, "index", "it lacks rows that the catalogue names")
