"""Decoded sound, placed by its timestamps."""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from soundsight.media.demuxer import Demuxer, TimedPacket
from soundsight.media.errors import MediaError, check_sound
from soundsight.media.mono import mix, resample, to_float
from soundsight.media.track import Track
from soundsight.media.types import Samples, Sound

_BIAS_SECONDS = 2  # of sound in which a DC offset is looked for
_BIAS_STRIDE = 7  # every so many samples are enough for a median


_WARM_UP = 0.5  # seconds that a codec may need after a seek before its output is right
# Samples are joined end to end unless their timestamps disagree by a lot, or by a little for many frames in a row.
_HOLE = 0.1
_DRIFT = 0.015
_DRIFT_FRAMES = 8
_ROUNDING = 0.0011  # seconds: half a millisecond in each of two timestamps


class SoundRun(NamedTuple):
    start: int  # index of the first sample on the clip's clock, at `rate`
    rate: int
    samples: Samples  # (channels, n)


class SoundOfRuns:
    """What sound tracks and arrays share."""

    path: Path
    origin: float  # the sound's own time that is 0 on the clip's clock
    _channels = 0
    _channel: int | None = None
    _bias: Samples | None = None

    def choose_channel(self, channel: int | None) -> None:
        if channel is not None and channel >= self._channels:
            remedy = f"Channels are counted from 0, and its last is {self._channels - 1}."
            raise MediaError(self.path, f"it has no channel {channel}", remedy)
        self._channel = channel

    def remove_bias(self) -> None:
        """From now on, take off each channel's DC offset if it outweighs the sound at the top of the recording.

        This comes before holes are filled and before resampling, which would both make noise of it.
        """
        runs = itertools.islice(self._runs(-np.inf), _BIAS_SECONDS)
        top = [run.samples[:, ::_BIAS_STRIDE] for run in runs]
        if top:
            samples = np.concatenate([part for part in top if len(part) == len(top[0])], axis=1)
            # Medians take no notice of a hit. A recorder may also start with exact zeros.
            samples = samples[:, samples.any(axis=0).argmax() :]
            low, middle, high = np.sort(samples)[:, samples.shape[1] * np.arange(1, 4) // 4].T
            self._bias = np.where(np.abs(middle) > high - low, middle, 0)[:, None]

    def blocks(self, start: int, rate: int) -> Iterator[Sound]:
        """Contiguous blocks from the sample `start` to the end of the sound."""
        position = start
        for piece in self._pieces(start // rate, rate):
            yield from silence(position, piece.start, rate)
            position = max(position, piece.start)
            if piece.end > position:
                yield Sound(position, piece.samples[position - piece.start :])
                position = piece.end

    def _runs(self, start: float) -> Iterator[SoundRun]:
        """Unbroken stretches of about a second, from one that is not after `start`, with the chosen channels."""
        raise NotImplementedError

    def _pieces(self, second: int, rate: int) -> Iterator[Sound]:
        # Mixing and resampling go by whole seconds of the clip's clock, from one before the first that is wanted.
        # So they give the same samples wherever reading starts.
        first = max(0, second - 1)
        runs = (self._unbiased(run) for run in self._runs(first) if run.start + run.samples.shape[1] > first * run.rate)
        for (own_rate, _), alike in itertools.groupby(runs, lambda run: (run.rate, len(run.samples))):
            yield from _convert(alike, first, own_rate, rate)

    def _unbiased(self, run: SoundRun) -> SoundRun:
        if self._bias is None or len(self._bias) != len(run.samples) or not self._bias.any():
            return run
        return run._replace(samples=np.where(run.samples == 0, 0, run.samples - self._bias))  # a dropout stays silent


class ArraySound(SoundOfRuns):
    problem = None

    def __init__(self, path: Path, samples: np.ndarray, rate: int):
        self.path, self.origin = path, 0.0
        self._samples, self._rate, self._channels = samples, rate, len(samples)

    @property
    def end(self) -> float:
        return self._samples.shape[1] / self._rate - self.origin

    def find_end(self) -> float:
        return self.end

    def _runs(self, start: float) -> Iterator[SoundRun]:
        rate, shift = self._rate, round(self.origin * self._rate)
        samples = self._samples if self._channel is None else self._samples[self._channel, None]
        for at in range(int(max(start * rate + shift, 0)), samples.shape[1], rate):
            yield SoundRun(at - shift, rate, to_float(samples[:, at : at + rate]))


def silence(start: int, end: int, rate: int) -> Iterator[Sound]:
    for at in range(start, end, rate):
        yield Sound(at, np.zeros(min(rate, end - at), np.float32))


def _convert(runs: Iterator[SoundRun], earliest: int, own_rate: int, rate: int) -> Iterator[Sound]:
    """Runs of one rate and channel count as mono at `rate`, from the second `earliest` or from where they begin."""
    first = next(runs)
    second = max(earliest, first.start // own_rate)
    seconds = _whole_seconds(itertools.chain([first], runs), second * own_rate, len(first.samples), own_rate)
    position = second * rate
    for samples in resample(mix(seconds, own_rate), own_rate, rate):
        yield Sound(position, samples)
        position += len(samples)


def _whole_seconds(runs: Iterable[SoundRun], start: int, channels: int, rate: int) -> Iterator[Samples]:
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

    def _runs(self, start: float) -> Iterator[SoundRun]:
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

    def _drain(self, gathered: av.AudioFifo, end: int) -> Iterator[SoundRun]:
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
        yield SoundRun(end - frame.samples, frame.sample_rate, to_float(samples))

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
