"""Pictures and sound of a file at any time."""

import math
import operator
import os
import weakref
from collections import OrderedDict, deque
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.media.errors import MediaError
from soundsight.media.frame_choice import ROUNDING, Pictures, TimedFrame
from soundsight.media.images import load_image
from soundsight.media.mono import channels_first, check_sample_rate
from soundsight.media.sound_track import SoundOfRuns
from soundsight.media.source import Arrays, Frames, Source, check_frames
from soundsight.media.tracks import Tracks
from soundsight.media.types import SAMPLE_RATE, Pixels, Samples, Sound

_MOST_OPEN = 4
_BEYOND_ANY_END = 1e9  # seconds
# Only the clips used last keep their files open, so a list of thousands of clips runs out of nothing.
# The key holds the process, since a forked child must not share its parent's place in a file.
_idle_cursors: OrderedDict[tuple[int, int], "Cursor"] = OrderedDict()


_SEEK_COST = 1.0  # as seconds of video decoded
_SOUND_AHEAD = 5  # seconds of sound that are decoded rather than sought over
_BLOCKS_KEPT = 16  # about a second each, for windows that overlap


def read(
    path: PathLike | Frames,
    audio: PathLike | ArrayLike | None = None,
    channel: int | None = None,
    offset: float = 0.0,
    fps: float | None = None,
    sample_rate: int | None = None,
) -> "Clip":
    """Open a video, sound or image file, a folder of numbered images, or frames: `(T, H, W, 3)` or a list of images.

    `audio` is a file, or samples at `sample_rate`, to use as the sound; `channel` is one channel of the sound (from
    0), and `offset` the seconds by which it is late. Images need `fps`; for a video it replaces the file's own rate.
    """
    frames = samples = sound_file = None
    if not isinstance(path, str | os.PathLike):
        frames, path = path, "<arrays>"
        check_frames(frames)
        if fps is None:
            raise SoundsightError("Frames need a frame rate. Give it as fps, such as fps=30.")
    if isinstance(audio, str | os.PathLike):
        sound_file = Path(audio)
    elif audio is not None:
        samples = channels_first(np.asarray(audio))
    if (samples is None) != (sample_rate is None):
        raise SoundsightError("An array of samples needs a sample_rate, and a file has its own. Give both or neither.")
    if sample_rate is not None:
        check_sample_rate(sample_rate)
    arrays = None if frames is None and samples is None else Arrays(frames, samples, int(sample_rate or 0))
    # NumPy's own numbers, as HDF5 attributes are, would not go into a catalogue.
    channel = None if channel is None else operator.index(channel)
    return Clip(Source(Path(path), sound_file, channel, float(offset), fps=fps, arrays=arrays))


class Clip:
    """A recording on one clock, whose 0 is the first picture, or the first sample if there is none."""

    def __init__(self, source: Source):
        self.source = source
        weakref.finalize(self, _close_cursor, id(self))
        with self._cursor() as cursor:
            recording = cursor.recording
            self.has_picture = recording.has_picture
            self.has_sound = recording.sound is not None
            self.is_still = recording.is_still
            self.frame_rate = recording.picture.frame_rate if recording.picture else None
            self._video_size = recording.picture.size if recording.picture else (0, 0)

    def __repr__(self) -> str:
        return f"Clip({str(self.source.path)!r})"

    def __reduce__(self) -> tuple[type[Self], tuple[Source]]:
        return type(self), (self.source,)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Let go of the files now rather than when the clip is dropped. Using it again reopens them."""
        _close_cursor(id(self))

    @cached_property
    def duration(self) -> float:
        """Seconds until both picture and sound have ended."""
        with Tracks(self.source) as recording:
            return max([0.0, *(track.find_end() for track in recording.tracks)])

    @cached_property
    def size(self) -> tuple[int, int]:
        """Width and height as displayed; `(0, 0)` without a picture."""
        if not self.is_still:
            return self._video_size
        height, width, _ = load_image(self.source.path).shape
        return width, height

    def frame_at(self, t: float) -> Pixels:
        """`(H, W, 3)`: what a player shows at `t`, or the nearest frame past either end."""
        if math.isnan(t):
            raise SoundsightError(f"{self.source.path}: the time is {t}. Give a number of seconds.")
        if self.is_still:
            return load_image(self.source.path)
        with self._cursor() as cursor:
            if cursor.picture is None:
                raise MediaError(self.source.path, "it has no picture", "Give a video or an image.")
            return cursor.picture.frame_at(min(t, _BEYOND_ANY_END))

    def sound(self, start: float, end: float, sample_rate: int = SAMPLE_RATE) -> Samples:
        """Mono samples from `start` to `end`, and zeros wherever there is no sound."""
        if not -_BEYOND_ANY_END < start <= end < _BEYOND_ANY_END:
            raise SoundsightError(f"{self.source.path}: cannot read from {start} s to {end} s. Give start <= end.")
        check_sample_rate(sample_rate)
        # Windows of one length have one count of samples, however their ends round.
        first, count = round(start * sample_rate), round((end - start) * sample_rate)
        with self._cursor() as cursor:
            if cursor.sound is None:
                return np.zeros(count, np.float32)
            return cursor.sound.samples(first, first + count, int(sample_rate))

    @contextmanager
    def _cursor(self) -> Iterator["Cursor"]:
        """A cursor that no other thread can reach until the block ends."""
        key = (os.getpid(), id(self))
        cursor = _idle_cursors.pop(key, None) or Cursor(self.source)
        try:
            yield cursor
        except BaseException:
            cursor.recording.close()
            raise
        if _idle_cursors.setdefault(key, cursor) is not cursor:
            cursor.recording.close()
        if len(_idle_cursors) > _MOST_OPEN:
            _idle_cursors.popitem(last=False)[1].recording.close()


def _close_cursor(clip_id: int) -> None:
    if cursor := _idle_cursors.pop((os.getpid(), clip_id), None):
        cursor.recording.close()


class Cursor:
    """An open recording, and the place reached in each of its tracks."""

    def __init__(self, source: Source):
        self.recording = recording = Tracks(source)
        self.picture = _PictureCursor(recording.picture) if recording.picture else None
        self.sound = _SoundCursor(recording.sound) if recording.sound else None


class _PictureCursor:
    def __init__(self, track: Pictures):
        self._track = track
        self._frames: Iterator[TimedFrame] = iter(())
        self._shown: TimedFrame | None = None
        self._following: TimedFrame | None = None
        self._key_time = 0.0

    def frame_at(self, time: float) -> Pixels:
        time = max(time, 0) + ROUNDING / 2
        self._track.is_needed = lambda before, after: after >= time
        if self._shown is None or self._should_seek(self._shown[0], time):
            self._frames = self._track.frames(time)
            self._shown, self._following = next(self._frames), next(self._frames, None)
            self._key_time = self._shown[0]
        while self._following and self._following[0] <= time:
            self._shown, self._following = self._following, next(self._frames, None)
            if self._shown[1].key_frame:
                self._key_time = self._shown[0]
        frame: Any = self._shown[1]
        return self._track.pixels(frame, self._track.size_of(frame))

    def _should_seek(self, shown_time: float, time: float) -> bool:
        if time < shown_time:
            return True
        # A seek may land on the same key frame again, so it pays only for a step longer than the way back to that.
        return self._following is not None and time - self._following[0] > shown_time - self._key_time + _SEEK_COST


class _SoundCursor:
    def __init__(self, track: SoundOfRuns):
        self._track = track
        self._blocks: Iterator[Sound] = iter(())
        self._kept: deque[Sound] = deque(maxlen=_BLOCKS_KEPT)
        self._rate = 0
        self._position = 0

    def samples(self, start: int, end: int, rate: int) -> Samples:
        samples = np.zeros(end - start, np.float32)
        first = max(start, 0)
        earliest = self._kept[0].start if self._kept else math.inf
        if rate != self._rate or not earliest <= first <= self._position + _SOUND_AHEAD * rate:
            self._blocks, self._rate, self._position = self._track.blocks(first, rate), rate, first
            self._kept.clear()
        for block in self._blocks_until(end):
            low, high = max(block.start, start), min(block.end, end)
            if low < high:
                samples[low - start : high - start] = block.samples[low - block.start : high - block.start]
        return samples

    def _blocks_until(self, end: int) -> Iterator[Sound]:
        yield from self._kept
        while self._position < end and (block := next(self._blocks, None)):
            self._kept.append(block)
            self._position = block.end
            yield block
