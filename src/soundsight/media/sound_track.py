"""Decoded sound placed by its timestamps: continuous, mono, at one rate."""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import av
import numpy as np

from soundsight.media.demuxer import Demuxer, TimedPacket
from soundsight.media.errors import MediaError
from soundsight.media.limits import check_sound
from soundsight.media.mono import mix, resample, to_float
from soundsight.media.track import Track
from soundsight.media.types import Samples, Sound

_WARM_UP = 0.5  # seconds that a codec may need after a seek before its output is right
# Samples are joined end to end unless their timestamps disagree by a lot, or by a little for many frames in a row.
_HOLE = 0.1
_DRIFT = 0.015
_DRIFT_FRAMES = 8
_ROUNDING = 0.0011  # seconds: half a millisecond in each of two timestamps


class _Run(NamedTuple):
    start: int  # index of the first sample, at `rate`
    rate: int
    samples: Samples  # (channels, n)


class SoundTrack(Track[av.AudioFrame]):
    def __init__(self, demuxer: Demuxer, index: int):
        super().__init__(demuxer, index)
        check_sound(demuxer.path, self._codec.channels, self._codec.sample_rate)
        self._channels = 0
        self._channel: int | None = None
        self._end = -math.inf
        self._first_end: float | None = None

    def begin(self) -> av.AudioFrame | None:
        first = super().begin()
        self._channels = first.layout.nb_channels if first else 0
        return first

    def choose_channel(self, channel: int | None) -> None:
        if channel is not None and channel >= self._channels:
            remedy = f"Channels are counted from 0, and its last is {self._channels - 1}."
            raise MediaError(self.demuxer.path, f"it has no channel {channel}", remedy)
        self._channel = channel

    @property
    def end(self) -> float:
        """Where the sound read so far ends."""
        return self._end - self.origin

    def find_end(self) -> float:
        deque(self.frames(self.demuxer.declared_end() - self.origin - _WARM_UP), maxlen=0)
        return self.end

    def blocks(self, start: int, rate: int) -> Iterator[Sound]:
        """Contiguous blocks from the sample `start` to the end of the sound."""
        position = start
        for piece in self._pieces(start // rate, rate):
            yield from silence(position, piece.start, rate)
            position = max(position, piece.start)
            if piece.end > position:
                yield Sound(position, piece.samples[position - piece.start :])
                position = piece.end

    def _pieces(self, second: int, rate: int) -> Iterator[Sound]:
        # Mixing and resampling go by whole seconds of the clip's clock, from one before the first that is wanted.
        # So they give the same samples wherever reading starts.
        first = max(0, second - 1)
        runs = self._runs(self.frames(first - _WARM_UP))
        runs = (run for run in runs if run.start + run.samples.shape[1] > first * run.rate)
        for (own_rate, _), alike in itertools.groupby(runs, lambda run: (run.rate, len(run.samples))):
            yield from _convert(alike, first, own_rate, rate)

    def _runs(self, frames: Iterator[tuple[float, av.AudioFrame]]) -> Iterator[_Run]:
        """Unbroken stretches of up to a second or so. FFmpeg gathers them: NumPy is too slow for every frame."""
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

    def _drain(self, gathered: av.AudioFifo, end: int) -> Iterator[_Run]:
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
        yield _Run(end - frame.samples, frame.sample_rate, to_float(samples))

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


def silence(start: int, end: int, rate: int) -> Iterator[Sound]:
    for at in range(start, end, rate):
        yield Sound(at, np.zeros(min(rate, end - at), np.float32))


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


def _convert(runs: Iterator[_Run], earliest: int, own_rate: int, rate: int) -> Iterator[Sound]:
    """Runs of one rate and channel count as mono at `rate`, from the second `earliest` or from where they begin."""
    first = next(runs)
    second = max(earliest, first.start // own_rate)
    seconds = _whole_seconds(itertools.chain([first], runs), second * own_rate, len(first.samples), own_rate)
    position = second * rate
    for samples in resample(mix(seconds, own_rate), own_rate, rate):
        yield Sound(position, samples)
        position += len(samples)


def _whole_seconds(runs: Iterable[_Run], start: int, channels: int, rate: int) -> Iterator[Samples]:
    """`(channels, rate)` for each second from the sample `start`. Holes are silent; of two overlaps the first stays."""
    second, filled = np.zeros((channels, rate), np.float32), 0
    for run in runs:
        run_end = run.start + run.samples.shape[1]
        while run_end > start + filled:
            low, high = min(max(run.start - start, filled), rate), min(run_end - start, rate)
            if low < high:
                second[:, low:high] = run.samples[:, start + low - run.start : start + high - run.start]
            filled = high
            if filled == rate:
                yield second
                second, filled, start = np.zeros_like(second), 0, start + rate
    if filled:
        yield second[:, :filled]
