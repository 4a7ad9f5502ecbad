"""Reads sound from a file or an array as one continuous mono signal at any sample rate.

Decoded samples are placed by their timestamps, so that gaps become silence and the sound stays in sync.
"""

import itertools
import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np

from soundsight.media.demuxer import Demuxer, TimedPacket
from soundsight.media.errors import MediaError, check_sound
from soundsight.media.mono import mix, resample, to_float
from soundsight.media.muting import MuteDetector
from soundsight.media.track import Track
from soundsight.media.types import SAMPLE_RATE, Samples, Sound

_BIAS_SECONDS = 2  # of sound in which a DC offset is looked for
_BIAS_STRIDE = 7  # every so many samples are enough for a median

_WARM_UP = 0.5  # seconds that a codec may need after a seek before its output is right
# Samples are joined end to end unless their timestamps disagree by a lot, or by a little for many frames in a row.
_GAP = 0.1
_DRIFT = 0.015
_DRIFT_FRAMES = 8
_ROUNDING = 0.0011  # seconds: half a millisecond in each of two timestamps


class SoundRun(NamedTuple):
    """An unbroken stretch of samples.

    Attributes:
        start: The index of its first sample on the clip's clock, at `rate`.
        rate: The sample rate in hertz.
        samples: The samples, of shape (channels, n).
        layout: FFmpeg's name for the channels' places, such as "5.1", if the file gives one.
    """

    start: int
    rate: int
    samples: Samples
    layout: str | None = None


class SoundReader:
    """The base class of sounds from files and arrays. It mixes and resamples the runs that they supply."""

    path: Path
    origin: float  # the sound's own time that is 0 on the clip's clock
    _channels = 0
    _channel: int | None = None
    _bias: Samples | None = None
    _lossy_codec: str | None = None
    _drops_muted = False

    def choose_channel(self, channel: int | None) -> None:
        """Read only `channel`, or mix all channels if it is None. Raises `MediaError` if it does not exist."""
        if channel is not None and channel >= self._channels:
            remedy = f"Channels are counted from 0, and its last is {self._channels - 1}."
            raise MediaError(self.path, f"it has no channel {channel}", remedy)
        self._channel = channel

    def delay(self, seconds: float) -> None:
        """Correct for a sound that is late by `seconds`."""
        self.origin += seconds

    def remove_bias(self) -> None:
        """From now on, subtract each channel's DC offset if it is larger than the sound in the first seconds.

        Sound that is muted from its start becomes zeros for as long as that lasts. This happens before gaps are filled
        and before resampling, both of which would turn the offset into noise.
        """
        self._drops_muted = True
        if self._lossy_codec:  # it has already lost whatever lay far below the offset
            return
        runs = itertools.islice(self._runs(-np.inf), _BIAS_SECONDS)
        beginning = [run.samples[:, ::_BIAS_STRIDE] for run in runs]
        if beginning:
            samples = np.concatenate([part for part in beginning if len(part) == len(beginning[0])], axis=1)
            # Medians are not affected by a short, loud sound. A recorder may also start with exact zeros.
            samples = samples[:, samples.any(axis=0).argmax() :]
            low, middle, high = np.sort(samples)[:, samples.shape[1] * np.arange(1, 4) // 4].T
            self._bias = np.where(np.abs(middle) > high - low, middle, 0)[:, None]

    def blocks(self, start: int, rate: int) -> Iterator[Sound]:
        """Yield contiguous mono blocks at `rate`, from the sample index `start` to the end of the sound."""
        position = start
        for piece in self._pieces(start // rate, rate):
            yield from silence(position, piece.start, rate)
            position = max(position, piece.start)
            if piece.end > position:
                yield Sound(position, piece.samples[position - piece.start :])
                position = piece.end

    def unmixed(self, start: float) -> Iterator[SoundRun]:
        """Yield contiguous runs from `start` seconds to the end, with the channels and the rate that it has there.

        There is at least one, which is empty if the sound has ended by then.
        """
        runs, first = self._runs(start), None
        for first in runs:
            if first.start + first.samples.shape[1] > start * first.rate:
                break
        first = first or SoundRun(0, SAMPLE_RATE, np.zeros((1, 0), np.float32))
        position, channels = round(start * first.rate), len(first.samples)
        yield first._replace(start=position, samples=first.samples[:, :0])
        alike = (_conform(run, first.rate, channels) for run in itertools.chain([first], runs))
        for samples in _whole_seconds(alike, position, channels, first.rate):
            yield first._replace(start=position, samples=samples)
            position += samples.shape[1]

    def _runs(self, start: float) -> Iterator[SoundRun]:
        """Yield runs of about a second with the chosen channels, beginning at or before `start` seconds."""
        raise NotImplementedError

    def _pieces(self, second: int, rate: int) -> Iterator[Sound]:
        # Mixing and resampling go by whole seconds of the clip's clock, from one before the first that is wanted.
        # So they give the same samples wherever reading starts.
        first = max(0, second - 1)
        runs: Iterator[SoundRun] = (
            run for run in self._runs(first) if run.start + run.samples.shape[1] > first * run.rate
        )
        if self._drops_muted:
            runs = self._without_muted(runs)
        for (own_rate, _), alike in itertools.groupby(runs, lambda run: (run.rate, len(run.samples))):
            yield from _convert(alike, first, own_rate, rate)

    def _without_muted(self, runs: Iterator[SoundRun]) -> Iterator[SoundRun]:
        """Yield zeros until the first sound, and from there on the runs less their bias."""
        detector, bias, is_muted = MuteDetector(self._lossy_codec), self._bias, True
        for run, following in itertools.pairwise(itertools.chain(runs, [None])):
            assert run is not None
            samples = run.samples
            if is_muted := is_muted and detector.is_muted(
                samples, run.rate, following.samples.shape[1] if following else 0
            ):
                bias = np.median(samples[:, ::_BIAS_STRIDE], axis=1, keepdims=True) if samples.any() else bias
                samples = np.zeros_like(samples)
            elif bias is not None and len(bias) == len(samples) and bias.any():
                samples = np.where(samples == 0, 0, samples - bias)  # a dropout stays silent
            yield run._replace(samples=samples)


class SoundTrack(Track[av.AudioFrame], SoundReader):
    """A sound stream of a file."""

    def __init__(self, demuxer: Demuxer, index: int):
        super().__init__(demuxer, index)
        check_sound(demuxer.path, self._codec.channels, self._codec.sample_rate)
        codec = self._codec.codec
        # A-law and mu-law are lossy, but round each sample by itself.
        self._lossy_codec = None if codec.lossless or codec.name.startswith("pcm_") else codec.canonical_name
        if self._lossy_codec == "mp3" and demuxer.is_broadcast:  # MPEG-TS has one type for every layer
            self._lossy_codec = "mp2"
        self._end = -math.inf
        self._first_end: float | None = None

    def remove_bias(self) -> None:
        """Remove the DC offset and muted sound, as the base class does."""
        super().remove_bias()
        self._failures = 0  # the beginning is read again

    def begin(self) -> av.AudioFrame | None:
        """Decode and return the first frame, and take the channel count from it. Returns None if there is none."""
        first = super().begin()
        self._channels = first.layout.nb_channels if first else 0
        return first

    @property
    def end(self) -> float:
        """The time at which the sound read so far ends."""
        return self._end - self.origin

    def find_end(self) -> float:
        """Return `end` for the whole file, by decoding its last part."""
        deque(self.frames(self.demuxer.declared_end() - self.origin - _WARM_UP), maxlen=0)
        return self.end

    def _runs(self, start: float) -> Iterator[SoundRun]:
        """Join frames into runs with FFmpeg's FIFO, because converting each frame to NumPy is too slow."""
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
        samples, layout = frame.to_ndarray(), frame.layout.name if self._channel is None else None
        if frame.format.is_packed:
            samples = samples.reshape(frame.samples, -1).T
        if self._channel is not None:
            if self._channel >= len(samples):  # the layout shrank part-way
                return
            samples = samples[self._channel, None]
        yield SoundRun(end - frame.samples, frame.sample_rate, to_float(samples), layout)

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
        """Recover the exact time of a frame from its length, since Matroska and FLV store only milliseconds."""
        if self._first_end is None or not length or self.demuxer.counts_time:
            return time
        error = math.remainder(time - self._first_end, length)
        return time - error if abs(error) < _ROUNDING else time


class MonoTracks(SoundReader):
    """Several mono tracks of a file as the channels of one sound. Cameras record a track for each input."""

    def __init__(self, tracks: Sequence[SoundTrack]):
        self.path, self.tracks, self._channels = tracks[0].path, tracks, len(tracks)

    def choose_channel(self, channel: int | None) -> None:
        """Read only the track `channel`, or mix them all if it is None. Raises `MediaError` if it does not exist."""
        super().choose_channel(channel)
        self.tracks = self.tracks if channel is None else [self.tracks[channel]]

    def delay(self, seconds: float) -> None:
        """Correct for a sound that is late by `seconds`."""
        for track in self.tracks:
            track.delay(seconds)

    def remove_bias(self) -> None:
        """Remove the DC offset and muted sound from each track."""
        for track in self.tracks:
            track.remove_bias()

    @property
    def problem(self) -> str | None:
        """A description of the damage found so far, or None."""
        return next(filter(None, (track.problem for track in self.tracks)), None)

    @property
    def end(self) -> float:
        """The time at which the sound read so far ends."""
        return max(track.end for track in self.tracks)

    def find_end(self) -> float:
        """Return `end` for the whole file."""
        return max(track.find_end() for track in self.tracks)

    def _runs(self, start: float) -> Iterator[SoundRun]:
        rate = self.tracks[0]._codec.sample_rate
        position = max(0, math.floor(start)) * rate
        for samples in self._seconds(position, rate):
            yield SoundRun(position, rate, samples)
            position += samples.shape[1]

    def _pieces(self, second: int, rate: int) -> Iterator[Sound]:
        position = max(0, second - 1) * rate
        for samples in mix(self._seconds(position, rate), rate):
            yield Sound(position, samples)
            position += len(samples)

    def _seconds(self, position: int, rate: int) -> Iterator[Samples]:
        """Return an array of shape (tracks, rate) for each second from the sample `position`."""

        def seconds_of(track: SoundTrack) -> Iterator[Samples]:
            runs = (SoundRun(block.start, rate, block.samples[None]) for block in track.blocks(position, rate))
            return _whole_seconds(runs, position, 1, rate)

        def stacked(parts: tuple[Samples, ...]) -> Samples:
            length = max(part.shape[1] for part in parts)
            return np.concatenate([np.pad(part, ((0, 0), (0, length - part.shape[1]))) for part in parts])

        together = itertools.zip_longest(*map(seconds_of, self.tracks), fillvalue=np.zeros((1, 0), np.float32))
        return map(stacked, together)


class ArraySound(SoundReader):
    """Sound from an array of shape (channels, n) that was passed in from Python."""

    problem = None

    def __init__(self, path: Path, samples: np.ndarray, rate: int):
        self.path, self.origin = path, 0.0
        self._samples, self._rate, self._channels = samples, rate, len(samples)

    @property
    def end(self) -> float:
        """The time at which the sound ends."""
        return self._samples.shape[1] / self._rate - self.origin

    def find_end(self) -> float:
        """Return the time at which the sound ends."""
        return self.end

    def _runs(self, start: float) -> Iterator[SoundRun]:
        rate, shift = self._rate, round(self.origin * self._rate)
        samples = self._samples if self._channel is None else self._samples[self._channel, None]
        for at in range(int(max(start * rate + shift, 0)), samples.shape[1], rate):
            yield SoundRun(at - shift, rate, to_float(samples[:, at : at + rate]))


def silence(start: int, end: int, rate: int) -> Iterator[Sound]:
    """Yield blocks of zeros, of at most a second each, from the sample index `start` to `end`."""
    for at in range(start, end, rate):
        yield Sound(at, np.zeros(min(rate, end - at), np.float32))


def _convert(runs: Iterator[SoundRun], earliest: int, own_rate: int, rate: int) -> Iterator[Sound]:
    """Convert runs of one rate and channel count to mono at `rate`, starting no sooner than the second `earliest`."""
    first = next(runs)
    second = max(earliest, first.start // own_rate)
    seconds = _whole_seconds(itertools.chain([first], runs), second * own_rate, len(first.samples), own_rate)
    position = second * rate
    for samples in resample(mix(seconds, own_rate), own_rate, rate):
        yield Sound(position, samples)
        position += len(samples)


def _conform(run: SoundRun, rate: int, channels: int) -> SoundRun:
    """Give a run the rate and the number of channels that its sound had before it changed."""
    samples = run.samples[:channels]
    if run.rate != rate:
        samples = np.stack([np.concatenate([row[:0], *resample([row], run.rate, rate)]) for row in samples])
    if 1 < len(samples) < channels:  # a single one goes to every channel
        samples = np.pad(samples, ((0, channels - len(samples)), (0, 0)))
    return SoundRun(round(run.start * rate / run.rate), rate, samples)


def _whole_seconds(runs: Iterable[SoundRun], start: int, channels: int, rate: int) -> Iterator[Samples]:
    """Yield a (channels, rate) array for each second from the sample `start`. Gaps are zeros; of overlaps, the first
    wins.
    """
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


def _sample_format(frame: av.AudioFrame) -> tuple[int, str, str]:
    return frame.sample_rate, frame.format.name, frame.layout.name


def _place(frames: Iterable[tuple[float, av.AudioFrame]], rate: int) -> Iterator[tuple[int, av.AudioFrame]]:
    """Yield each frame with its first sample's index. Frames are joined end to end unless there is a gap or drift."""
    position = None
    doubtful: list[tuple[int, av.AudioFrame]] = []  # all off their timestamps, and in the same direction
    direction = 0
    for time, frame in frames:
        stamped = round(time * rate)
        position = stamped if position is None else position
        error = stamped - position
        is_off = abs(error) > _DRIFT * rate
        if abs(error) > _GAP * rate:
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
