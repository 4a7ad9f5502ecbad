"""Decoded sound, placed by its timestamps."""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator

import av

from soundsight.media.demuxer import Demuxer, TimedPacket
from soundsight.media.limits import check_sound
from soundsight.media.mono import to_float
from soundsight.media.sound_runs import Run, SoundOfRuns
from soundsight.media.track import Track

_WARM_UP = 0.5  # seconds that a codec may need after a seek before its output is right
# Samples are joined end to end unless their timestamps disagree by a lot, or by a little for many frames in a row.
_HOLE = 0.1
_DRIFT = 0.015
_DRIFT_FRAMES = 8
_ROUNDING = 0.0011  # seconds: half a millisecond in each of two timestamps


class SoundTrack(Track[av.AudioFrame], SoundOfRuns):
    def __init__(self, demuxer: Demuxer, index: int):
        super().__init__(demuxer, index)
        check_sound(demuxer.path, self._codec.channels, self._codec.sample_rate)
        self._end = -math.inf
        self._first_end: float | None = None

    def remove_bias(self) -> None:
        if self._codec.codec.lossless:  # other codecs have already lost whatever lay far below it
            super().remove_bias()
            self._failures = 0  # the top is read again

    def begin(self) -> av.AudioFrame | None:
        first = super().begin()
        self._channels = first.layout.nb_channels if first else 0
        return first

    @property
    def end(self) -> float:
        """Where the sound read so far ends."""
        return self._end - self.origin

    def find_end(self) -> float:
        deque(self.frames(self.demuxer.declared_end() - self.origin - _WARM_UP), maxlen=0)
        return self.end

    def _runs(self, start: float) -> Iterator[Run]:
        """FFmpeg gathers them: NumPy is too slow for every frame."""
        frames = self.frames(start - _WARM_UP)
        for (rate, _, _), alike in itertools.groupby(frames, lambda timed: _sample_format(timed[1])):
            gathered = av.AudioFifo()
            end = 0
            for position, frame in _place(alike, rate):
                if position != end or gathered.samples >= rate:
                    yield from self._drain(gathered, end)
                    check_sound(self.demuxer.path, frame.layout.nb_channels, rate)
                frame.pts = None  # or the queue insists on perfect timestamps
                gathered.write(frame)
                end = position + frame.samples
            yield from self._drain(gathered, end)

    def _drain(self, gathered: av.AudioFifo, end: int) -> Iterator[Run]:
        frame = gathered.read()
        if frame is None:
            return
        samples = frame.to_ndarray()
        if frame.format.is_packed:
            samples = samples.reshape(frame.samples, -1).T
        if self._channel is not None:
            if self._channel >= len(samples):  # the layout shrank part-way
                return
            samples = samples[self._channel, None]
        yield Run(end - frame.samples, frame.sample_rate, to_float(samples))

    def _timed_frames(self, packets: Iterator[TimedPacket]) -> Iterator[tuple[float, av.AudioFrame]]:
        end = 0.0
        for frame in self._decode(timed.packet for timed in packets):
            if frame.sample_rate > 0:
                length = frame.samples / frame.sample_rate
                time = end if frame.pts is None else self._unround(frame.pts * self._tick, length)
                end = self._end = time + length
                if self._first_end is None:
                    self._first_end = end
                yield time, frame

    def _unround(self, time: float, length: float) -> float:
        """Matroska and FLV keep milliseconds. Frames of one length give back the exact sample after a seek."""
        if self._first_end is None or not length or self.demuxer.counts_time:
            return time
        error = math.remainder(time - self._first_end, length)
        return time - error if abs(error) < _ROUNDING else time


def _sample_format(frame: av.AudioFrame) -> tuple[int, str, str]:
    return frame.sample_rate, frame.format.name, frame.layout.name


def _place(frames: Iterable[tuple[float, av.AudioFrame]], rate: int) -> Iterator[tuple[int, av.AudioFrame]]:
    """Each frame with the index of its first sample: straight after the one before, unless time really has moved."""
    position = None
    doubtful: list[tuple[int, av.AudioFrame]] = []  # all off their timestamps, and in the same direction
    direction = 0
    for time, frame in frames:
        stamped = round(time * rate)
        position = stamped if position is None else position
        error = stamped - position
        is_off = abs(error) > _DRIFT * rate
        if abs(error) > _HOLE * rate:
            position, is_off = stamped, False
        if not is_off or error * direction < 0:
            yield from doubtful
            doubtful = []
        if is_off:
            doubtful.append((position, frame))
            direction = error
        else:
            yield position, frame
        if len(doubtful) == _DRIFT_FRAMES:
            yield from ((place + error, moved) for place, moved in doubtful)
            position, doubtful = stamped, []
        position += frame.samples
    yield from doubtful
