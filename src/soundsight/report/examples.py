"""Searches and heatmaps for the report, from moments chosen by a rule that cannot see how they turn out."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from soundsight.analysis.paint import paint
from soundsight.data.recording import Recording, decoded_part
from soundsight.data.sample import whole_name
from soundsight.data.split import Segment, split_footage, videos_to_train_on
from soundsight.data.store import Store
from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.media import encode_jpeg, encode_mp3
from soundsight.media.types import Pixels
from soundsight.models.inputs import is_silent
from soundsight.models.model import Model
from soundsight.search.index import Index
from soundsight.training.job import footage_digest

Given = Literal["sound", "picture"]
Wanted = Literal["frames", "sounds"]
Place = tuple[Path, float]  # a manifest may cut one file many ways, and so may a sample

_MOMENTS, _SEARCHES, _HITS = 6, 3, 4
_HITS_ASKED = 40  # more than are shown, since many repeat a video
_APART = 10.0  # seconds between two moments shown together, where one video is all there is
_PLAYED = 2.0  # seconds
_MARGIN = 3  # seconds decoded on either side of a hit that the store lacks
_TILE = (400, 300)


@dataclass(frozen=True)
class Spot:
    """One moment of one video."""

    video: Video
    recording: Recording
    time: float

    @property
    def place(self) -> Place:
        return self.video.path, self.time


@dataclass(frozen=True)
class Tile:
    name: str
    time: float
    jpeg: bytes | None
    mp3: bytes | None
    score: float | None


class Examples:
    def __init__(self, store: Store, model: Model, index: Index) -> None:
        self._store, self._model, self._index = store, model, index
        readable = [video for video in store.videos if video.readable]
        self.is_one_video = len({video.path for video in index.videos if video.readable}) == 1

        split = split_footage(videos_to_train_on(store))
        self.are_held_out = bool(split.held_out) and footage_digest(split.videos) == model.card.training.footage
        videos = split.videos or readable
        segments = split.held_out or [Segment(n, video.start, video.end) for n, video in enumerate(videos)]
        chosen = np.linspace(0, len(segments), min(_MOMENTS, len(segments)), endpoint=False).astype(int)
        self.queries = [self._query(videos[segments[number].video], segments[number]) for number in chosen]

    def searches(self, given: Given, wanted: Wanted) -> list[tuple[Tile, list[Tile]]]:
        """Each query with its hits, best first."""
        usable = [s for s in self.queries if (self._is_audible(s) if given == "sound" else s.video.has_picture)]
        spread = usable[:: max(len(usable) // _SEARCHES, 1)][:_SEARCHES]
        return [(self._tile(spot, with_sound=given == "sound"), self._hits(spot, given, wanted)) for spot in spread]

    def heatmaps(self) -> list[list[Tile]]:
        """Each picture with its own sound, then with the next query's from another video, if there is one."""
        spots = [spot for spot in self.queries if spot.video.has_picture and self._is_audible(spot)]
        rows = []
        for number, spot in enumerate(spots):
            others = [
                other for other in spots[number + 1 :] + spots[:number] if self._are_apart(spot.place, other.place)
            ]
            rows.append([self._heatmap(spot, heard) for heard in (spot, *others[:1])])
        return rows

    def _query(self, video: Video, segment: Segment) -> Spot:
        recording = self._store.open(video)
        return Spot(video, recording, self._model.inputs.task.example_time(recording, segment.start, segment.end))

    def _hits(self, query: Spot, given: Given, wanted: Wanted) -> list[Tile]:
        inputs = self._model.inputs
        hits = self._index.search(
            sound=inputs.window_at(query.recording, query.time) if given == "sound" else None,
            image=inputs.stack_at(query.recording, query.time) if given == "picture" else None,
            find=wanted,
            k=_HITS_ASKED,
            sample_rate=inputs.sample_rate,
        )
        shown, tiles = [query.place], list[Tile]()
        for hit in hits:
            if len(tiles) < _HITS and all(self._are_apart(place, (hit.video, hit.time)) for place in shown):
                with suppress(SoundsightError), self._visit(self._index.video(hit.name), hit.time) as spot:
                    tiles.append(self._tile(spot, wanted == "sounds", hit.score))
                    shown.append(spot.place)
        return tiles

    @contextmanager
    def _visit(self, video: Video, time: float) -> Iterator[Spot]:
        """From the store, or else from a few seconds of the footage. Raises if that is out of reach."""
        if stored := self._store.copy_of(video):
            yield Spot(video, stored, time)
            return
        start, end = max(math.floor(time) - _MARGIN, video.start), min(time + _MARGIN, video.end)
        with decoded_part(video.source, start, end, self._store.sampling) as part:
            yield Spot(replace(video, frame_count=len(part.frame_times)), part, time)

    def _is_audible(self, spot: Spot) -> bool:
        return not is_silent(self._model.inputs.window_at(spot.recording, spot.time))

    def _are_apart(self, first: Place, second: Place) -> bool:
        return abs(first[1] - second[1]) >= _APART if self.is_one_video else first[0] != second[0]

    def _heatmap(self, seen: Spot, heard: Spot) -> Tile:
        inputs = self._model.inputs
        stack = inputs.stack_at(seen.recording, seen.time)
        found = self._model.locate(stack, inputs.window_at(heard.recording, heard.time), inputs.sample_rate)
        jpeg = _small_jpeg(paint(stack[len(stack) // 2], found))
        return Tile(whole_name(heard.video.name), heard.time, jpeg, _mp3(heard), found.score)

    def _tile(self, spot: Spot, with_sound: bool, score: float | None = None) -> Tile:
        jpeg = None
        if spot.video.has_picture:
            stack = self._model.inputs.stack_at(spot.recording, spot.time)
            jpeg = _small_jpeg(stack[len(stack) // 2])
        return Tile(whole_name(spot.video.name), spot.time, jpeg, _mp3(spot) if with_sound else None, score)


def _small_jpeg(pixels: Pixels) -> bytes:
    image = Image.fromarray(pixels)
    image.thumbnail(_TILE)
    return encode_jpeg(np.asarray(image), quality=80)


def _mp3(spot: Spot) -> bytes:
    recording = spot.recording
    start, end = max(spot.time - _PLAYED / 2, recording.start), min(spot.time + _PLAYED / 2, recording.end)
    return encode_mp3(recording.sound(start, end), recording.sample_rate)
