"""The report's example searches and heatmaps. Their moments are evenly spaced, not picked for good results."""

import math
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from PIL import Image

from soundsight.analysis.paint import paint
from soundsight.data.recording import Recording, temporary_recording
from soundsight.data.sample import whole_name
from soundsight.data.split import Segment, split_footage, videos_to_train_on
from soundsight.data.store import Store
from soundsight.data.video import Video, why_unavailable
from soundsight.errors import SoundsightError
from soundsight.media import encode_jpeg, encode_mp3
from soundsight.media.types import Modality, Pixels
from soundsight.models.inputs import is_silent
from soundsight.models.model import Model
from soundsight.search.index import Index
from soundsight.training.job import footage_digest

QueryKind = Literal["sound", "picture"]
Place = tuple[Path, float]  # by path, since a manifest or a sample may cut one file into many videos

_MOMENTS, _SEARCHES, _HITS = 6, 3, 4
_HITS_ASKED = 40  # more than are shown, since many repeat a video
_MIN_SECONDS_APART = 10.0  # between two moments shown together, if the footage is one video
_SOUND_SECONDS = 2.0
_MARGIN = 3  # seconds decoded on either side of a hit that the store lacks
_TILE_SIZE = (400, 300)


@dataclass(frozen=True)
class ExampleMoment:
    """One moment of one video, with a recording that covers it."""

    video: Video
    recording: Recording
    time: float

    @property
    def place(self) -> Place:
        """The file and the time, which decide whether two moments are too close to be shown together."""
        return self.video.path, self.time


@dataclass(frozen=True)
class Tile:
    """What the report shows of one moment: its video's name, its time, and any picture, sound and score."""

    name: str
    time: float
    jpeg: bytes | None
    mp3: bytes | None
    score: float | None


class Examples:
    """Chooses example moments from `store`, and makes the report's searches and heatmaps for them.

    Attributes:
        queries: The chosen moments, which come from the held-out footage if there is any.
        are_held_out: Whether the model is known not to have trained on them.
        is_one_video: Whether the footage is a single file.
    """

    def __init__(self, store: Store, model: Model, index: Index) -> None:
        self._store, self._model, self._index = store, model, index
        readable = [video for video in store.videos if video.readable]
        self.is_one_video = len({video.path for video in index.videos if video.readable}) == 1

        split = split_footage(videos_to_train_on(store), model.inputs.span)
        split = replace(split, held_out=model.held_out_of(store, split))
        self.are_held_out = bool(split.held_out) and footage_digest(split.videos) == model.card.training.footage
        videos = split.videos or readable
        segments = split.held_out or [Segment(n, video.start, video.end) for n, video in enumerate(videos)]
        chosen = np.linspace(0, len(segments), min(_MOMENTS, len(segments)), endpoint=False).astype(int)
        self.queries = [self._query(videos[segments[number].video], segments[number]) for number in chosen]

    def searches(self, given: QueryKind, wanted: Modality) -> list[tuple[Tile, list[Tile]]]:
        """Search for `wanted` by the sound or picture of a few queries. Returns each with its hits, best first."""
        usable = [s for s in self.queries if (self._is_audible(s) if given == "sound" else s.video.has_picture)]
        spread = usable[:: max(len(usable) // _SEARCHES, 1)][:_SEARCHES]
        return [(self._tile(query, with_sound=given == "sound"), self._hits(query, given, wanted)) for query in spread]

    def heatmaps(self) -> list[list[Tile]]:
        """Return a row for each query: its heatmap for its own sound, then for a sound from elsewhere, if any."""
        moments = [moment for moment in self.queries if moment.video.has_picture and self._is_audible(moment)]
        rows = []
        for number, moment in enumerate(moments):
            following = moments[number + 1 :] + moments[:number]
            others = [other for other in following if self._are_apart(moment.place, other.place)]
            rows.append([self._heatmap(moment, sound) for sound in (moment, *others[:1])])
        return rows

    def _query(self, video: Video, segment: Segment) -> ExampleMoment:
        recording = self._store.open(video)
        time = self._model.inputs.task.example_time(recording, segment.start, segment.end)
        return ExampleMoment(video, recording, time)

    def _hits(self, query: ExampleMoment, given: QueryKind, wanted: Modality) -> list[Tile]:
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
                with suppress(SoundsightError), self._open_moment(self._index.video(hit.name), hit.time) as moment:
                    tiles.append(self._tile(moment, wanted == "sounds", hit.score))
                    shown.append(moment.place)
        return tiles

    @contextmanager
    def _open_moment(self, video: Video, time: float) -> Iterator[ExampleMoment]:
        """Open a moment from the store, or else decode it. Raises `SoundsightError` if its file is gone or changed."""
        if stored := self._store.copy_of(video):
            yield ExampleMoment(video, stored, time)
            return
        if problem := why_unavailable(video):
            raise SoundsightError(problem)
        start, end = max(math.floor(time) - _MARGIN, video.start), min(time + _MARGIN, video.end)
        with temporary_recording(video.source, start, end, self._store.sampling) as part:
            yield ExampleMoment(replace(video, frame_count=len(part.frame_times)), part, time)

    def _is_audible(self, moment: ExampleMoment) -> bool:
        return not is_silent(self._model.inputs.window_at(moment.recording, moment.time))

    def _are_apart(self, first: Place, second: Place) -> bool:
        return abs(first[1] - second[1]) >= _MIN_SECONDS_APART if self.is_one_video else first[0] != second[0]

    def _heatmap(self, picture: ExampleMoment, sound: ExampleMoment) -> Tile:
        inputs = self._model.inputs
        stack = inputs.stack_at(picture.recording, picture.time)
        found = self._model.locate_windows(stack, inputs.windows_at(sound.recording, sound.time))
        jpeg = _small_jpeg(paint(stack[len(stack) // 2], found))
        return Tile(whole_name(sound.video.name), sound.time, jpeg, _mp3(sound), found.score)

    def _tile(self, moment: ExampleMoment, with_sound: bool, score: float | None = None) -> Tile:
        jpeg = None
        if moment.video.has_picture:
            stack = self._model.inputs.stack_at(moment.recording, moment.time)
            jpeg = _small_jpeg(stack[len(stack) // 2])
        return Tile(whole_name(moment.video.name), moment.time, jpeg, _mp3(moment) if with_sound else None, score)


def _small_jpeg(pixels: Pixels) -> bytes:
    image = Image.fromarray(pixels)
    image.thumbnail(_TILE_SIZE)
    return encode_jpeg(np.asarray(image), quality=80)


def _mp3(moment: ExampleMoment) -> bytes:
    recording, time = moment.recording, moment.time
    start, end = max(time - _SOUND_SECONDS / 2, recording.start), min(time + _SOUND_SECONDS / 2, recording.end)
    return encode_mp3(recording.sound(start, end), recording.sample_rate)
