"""Random access to the frames and sound of a recording.

A `Clip` reads through a cursor, which continues from the last position when that is quicker than seeking.
"""

import math
import operator
import os
import weakref
from collections import OrderedDict, deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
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
from soundsight.media.sound_track import SoundReader
from soundsight.media.source import Arrays, Frames, Source, check_frames
from soundsight.media.tensors import as_array
from soundsight.media.tracks import Tracks
from soundsight.media.types import SAMPLE_RATE, Pixels, Samples, Sound
from soundsight.spelling import on_disk

_MAX_OPEN_CLIPS = 4
_BEYOND_ANY_END = 1e9  # seconds
_SEEK_COST = 1.0  # a seek takes about as long as decoding this many seconds of video
_SOUND_AHEAD = 5  # seconds; a shorter step forward is decoded, and a longer one seeks
_BLOCKS_KEPT = 16  # recent blocks of about a second each, cached because windows overlap

# Only the clips used last keep their files open, so a list of thousands of clips has enough handles.
# The key holds the process, since a forked child must not share its parent's place in a file.
_idle_cursors: OrderedDict[tuple[int, int], "Cursor"] = OrderedDict()


def read(
    path: PathLike | Frames,
    audio: PathLike | ArrayLike | None = None,
    channel: int | None = None,
    offset: float = 0.0,
    fps: float | None = None,
    sample_rate: int | None = None,
    track: int | None = None,
) -> "Clip":
    """Open a recording, so that its frames and sound can be read at any time.

    Args:
        path: A video, sound or image file, a folder of numbered images, an array of frames of shape (T, H, W, 3), or a
            list of images.
        audio: A file or an array of samples to use as the sound.
        channel: The one sound channel to read, counted from 0. By default all are mixed.
        offset: The seconds by which the sound is late.
        fps: The frame rate. Images need it. For a video it replaces the file's own rate.
        sample_rate: The rate of `audio` in hertz, if that is an array.
        track: The one sound track to read, counted from 0. By default it is one that has sound.

    Raises:
        SoundsightError: An argument is invalid, or a file cannot be read.
    """
    frames = samples = sound_file = None
    if not isinstance(path, str | os.PathLike):
        frames, path = path, "<arrays>"
        check_frames(frames)
        if fps is None:
            raise SoundsightError("Frames need a frame rate. Give it as fps, such as fps=30.")
    if isinstance(audio, str | os.PathLike):
        sound_file = on_disk(Path(audio))
    elif audio is not None:
        samples = channels_first(as_array(audio))
    if (samples is None) != (sample_rate is None):
        raise SoundsightError("An array of samples needs a sample_rate, and a file has its own. Give both or neither.")
    if sample_rate is not None:
        check_sample_rate(sample_rate)
    arrays = None if frames is None and samples is None else Arrays(frames, samples, int(sample_rate or 0))
    # NumPy scalars, such as HDF5 attributes, cannot be saved in a catalogue as JSON.
    channel, track = (None if number is None else operator.index(number) for number in (channel, track))
    return Clip(Source(on_disk(Path(path)), sound_file, channel, float(offset), fps=fps, arrays=arrays, track=track))


class Clip(AbstractContextManager["Clip"]):
    """A recording whose frames and sound can be read at any time. Make one with `read`.

    Times are seconds from the first frame, or from the first sample if there is no picture.

    Attributes:
        source: The files or arrays that are read.
        has_picture: Whether there is a video or a still image.
        has_sound: Whether there is a sound track.
        is_still: Whether the picture is a single image.
        frame_rate: The frames per second, or None if there is no video or its rate is unknown.
    """

    def __init__(self, source: Source):
        self.source = source
        weakref.finalize(self, _close_cursor, id(self))
        with self._cursor() as cursor:
            tracks = cursor.tracks
            self.has_picture = tracks.has_picture
            self.has_sound = tracks.sound is not None
            self.is_still = tracks.is_still
            self.frame_rate = tracks.picture.frame_rate if tracks.picture else None
            self._video_size = tracks.picture.size if tracks.picture else (0, 0)

    def __repr__(self) -> str:
        return f"Clip({str(self.source.path)!r})"

    def __reduce__(self) -> tuple[type[Self], tuple[Source]]:
        return type(self), (self.source,)

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the files now, without waiting for garbage collection. Using the clip again reopens them."""
        _close_cursor(id(self))

    @cached_property
    def duration(self) -> float:
        """The seconds until both picture and sound have ended."""
        with Tracks(self.source) as opened:
            return max([0.0, *(track.find_end() for track in opened.tracks)])

    @cached_property
    def size(self) -> tuple[int, int]:
        """The width and height as displayed, or `(0, 0)` if there is no picture."""
        if not self.is_still:
            return self._video_size
        height, width, _ = load_image(self.source.path).shape
        return width, height

    def frame_at(self, t: float) -> Pixels:
        """Return the RGB frame, of shape (height, width, 3), that a player shows at `t` seconds.

        A time outside the clip gives the first or last frame. Raises `MediaError` if there is no picture.
        """
        if math.isnan(t):
            raise SoundsightError(f"{self.source.path}: the time is {t}. Give a number of seconds.")
        if self.is_still:
            return load_image(self.source.path)
        with self._cursor() as cursor:
            if cursor.picture is None:
                raise MediaError(self.source.path, "it has no picture", "Give a video or an image.")
            return cursor.picture.frame_at(min(t, _BEYOND_ANY_END))

    def frame_time(self, t: float) -> float:
        """Return the time at which the frame that is shown at `t` seconds appears. It is 0 if there is no video."""
        with self._cursor() as cursor:
            return cursor.picture.move_to(min(t, _BEYOND_ANY_END))[0] if cursor.picture else 0.0

    def sound(self, start: float, end: float, sample_rate: int = SAMPLE_RATE) -> Samples:
        """Return the mono samples from `start` to `end` seconds, with zeros wherever there is no sound.

        The shape is `(round((end - start) * sample_rate),)`. Raises `SoundsightError` if `end` is before `start`.
        """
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
        """Yield this clip's cursor, which is out of the cache during the block so that no other thread uses it."""
        key = (os.getpid(), id(self))
        cursor = _idle_cursors.pop(key, None) or Cursor(self.source)
        try:
            yield cursor
        except BaseException:
            cursor.tracks.close()
            raise
        if _idle_cursors.setdefault(key, cursor) is not cursor:
            cursor.tracks.close()
        if len(_idle_cursors) > _MAX_OPEN_CLIPS:
            _idle_cursors.popitem(last=False)[1].tracks.close()


def _close_cursor(clip_id: int) -> None:
    if cursor := _idle_cursors.pop((os.getpid(), clip_id), None):
        cursor.tracks.close()


class Cursor:
    """The open tracks of a source, and the position reached in each."""

    def __init__(self, source: Source):
        self.tracks = tracks = Tracks(source)
        self.picture = _PictureCursor(tracks.picture) if tracks.picture else None
        self.sound = _SoundCursor(tracks.sound) if tracks.sound else None


class _PictureCursor:
    """Reads frames at any time, and seeks only when decoding forward would be slower."""

    def __init__(self, track: Pictures):
        self._track = track
        self._frames: Iterator[TimedFrame] = iter(())
        self._shown: TimedFrame | None = None
        self._following: TimedFrame | None = None
        self._key_time = 0.0

    def frame_at(self, time: float) -> Pixels:
        frame: Any = self.move_to(time)[1]
        return self._track.pixels(frame, self._track.size_of(frame))

    def move_to(self, time: float) -> TimedFrame:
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
        return self._shown

    def _should_seek(self, shown_time: float, time: float) -> bool:
        if time < shown_time:
            return True
        # A seek may land on the same key frame again, so the step must be longer than the distance back to it.
        return self._following is not None and time - self._following[0] > shown_time - self._key_time + _SEEK_COST


class _SoundCursor:
    """Reads any range of samples, and caches the most recent blocks."""

    def __init__(self, track: SoundReader):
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
