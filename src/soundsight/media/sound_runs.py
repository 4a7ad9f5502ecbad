"""Stretches of samples, from a file or an array, as one continuous mono signal at one rate."""

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from soundsight.media.errors import MediaError
from soundsight.media.mono import mix, resample, to_float
from soundsight.media.types import Samples, Sound

_BIAS_SECONDS = 2  # of sound in which a DC offset is looked for
_BIAS_STRIDE = 7  # every so many samples are enough for a median


class Run(NamedTuple):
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

    def _runs(self, start: float) -> Iterator[Run]:
        """Unbroken stretches of about a second, from one that is not after `start`, with the chosen channels."""
        raise NotImplementedError

    def _pieces(self, second: int, rate: int) -> Iterator[Sound]:
        # Mixing and resampling go by whole seconds of the clip's clock, from one before the first that is wanted.
        # So they give the same samples wherever reading starts.
        first = max(0, second - 1)
        runs = (self._unbiased(run) for run in self._runs(first) if run.start + run.samples.shape[1] > first * run.rate)
        for (own_rate, _), alike in itertools.groupby(runs, lambda run: (run.rate, len(run.samples))):
            yield from _convert(alike, first, own_rate, rate)

    def _unbiased(self, run: Run) -> Run:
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

    def _runs(self, start: float) -> Iterator[Run]:
        rate, shift = self._rate, round(self.origin * self._rate)
        samples = self._samples if self._channel is None else self._samples[self._channel, None]
        for at in range(int(max(start * rate + shift, 0)), samples.shape[1], rate):
            yield Run(at - shift, rate, to_float(samples[:, at : at + rate]))


def silence(start: int, end: int, rate: int) -> Iterator[Sound]:
    for at in range(start, end, rate):
        yield Sound(at, np.zeros(min(rate, end - at), np.float32))


def _convert(runs: Iterator[Run], earliest: int, own_rate: int, rate: int) -> Iterator[Sound]:
    """Runs of one rate and channel count as mono at `rate`, from the second `earliest` or from where they begin."""
    first = next(runs)
    second = max(earliest, first.start // own_rate)
    seconds = _whole_seconds(itertools.chain([first], runs), second * own_rate, len(first.samples), own_rate)
    position = second * rate
    for samples in resample(mix(seconds, own_rate), own_rate, rate):
        yield Sound(position, samples)
        position += len(samples)


def _whole_seconds(runs: Iterable[Run], start: int, channels: int, rate: int) -> Iterator[Samples]:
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
