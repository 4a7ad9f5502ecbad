"""Random access that carries on from the last place read, where that is quicker than seeking."""

import math
from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from soundsight.media.frame_choice import ROUNDING, Pictures, TimedFrame
from soundsight.media.recording import Recording
from soundsight.media.sound_runs import SoundOfRuns
from soundsight.media.source import Source
from soundsight.media.types import Pixels, Samples, Sound

_SEEK_COST = 1.0  # as seconds of video decoded
_SOUND_AHEAD = 5  # seconds of sound that are decoded rather than sought over
_BLOCKS_KEPT = 16  # about a second each, for windows that overlap


class Cursor:
    """An open recording, and the place reached in each of its tracks."""

    def __init__(self, source: Source):
        self.recording = recording = Recording(source)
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
