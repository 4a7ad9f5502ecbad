"""Converts sound of any channel count, sample type and rate to float32 mono."""

from collections.abc import Iterable, Iterator

import av
import numpy as np

from soundsight.errors import SoundsightError
from soundsight.media.errors import MAX_CHANNELS, MAX_SAMPLE_RATE
from soundsight.media.tensors import as_array
from soundsight.media.types import Samples

_CROSSFADE = 0.01  # seconds over which one second's weights give way to the next's
_ACTIVE_LEVEL = 0.1  # a channel at this share of the loudest one's level counts fully in the average
_OPPOSED = -0.5  # correlation below which a channel is inverted
_LOUDEST = 1e6  # far above real float recordings, and low enough for sums of squares to stay finite
_FILTER_SPAN = 64  # samples at the lower rate that are sure to cover the resampler's filter


def to_mono(samples: np.ndarray, sample_rate: int, target_rate: int) -> Samples:
    """Convert an array of samples to float32 mono at `target_rate`, exactly as a sound file would be read.

    `samples` has the shape (n,), (n, channels) or (channels, n). An invalid array or rate raises `SoundsightError`.
    """
    check_sample_rate(sample_rate)
    check_sample_rate(target_rate)
    sample_rate, target_rate = int(sample_rate), int(target_rate)
    channels = channels_first(as_array(samples))
    seconds = (to_float(channels[:, at : at + sample_rate]) for at in range(0, channels.shape[1], sample_rate))
    return np.concatenate([np.zeros(0, np.float32), *resample(mix(seconds, sample_rate), sample_rate, target_rate)])


def check_sample_rate(rate: int) -> None:
    """Raise `SoundsightError` unless `rate` is a whole number of hertz within the limit."""
    if not isinstance(rate, int | float | np.number) or not 1 <= rate <= MAX_SAMPLE_RATE or rate != int(rate):
        raise SoundsightError(f"The sample rate is {rate}. Give a whole number of hertz up to {MAX_SAMPLE_RATE}.")


def to_float(samples: np.ndarray) -> Samples:
    """Convert samples to float32 with full scale at 1. Values that are not finite or absurdly large become 0."""
    if samples.dtype.kind == "f":
        if not -_LOUDEST <= float(samples.min()) <= float(samples.max()) <= _LOUDEST:
            samples = np.where(np.abs(samples, dtype=np.float64) <= _LOUDEST, samples, 0)
        return samples.astype(np.float32, copy=False)
    scaled = samples.astype(np.float32) / 2 ** (8 * samples.itemsize - 1)
    return scaled - 1 if samples.dtype.kind == "u" else scaled


def mix(seconds: Iterable[Samples], rate: int) -> Iterator[Samples]:
    """Mix consecutive one-second blocks of shape (channels, n) down to (n,).

    Each result depends only on its own block and the previous one, so it is the same wherever reading began.
    """
    before = None
    for second in seconds:
        if len(second) == 1:
            yield second[0]
            continue
        weights = _weights(second)
        mono = weights @ second
        if before is not None and not np.array_equal(before, weights):
            fade = np.linspace(1, 0, round(_CROSSFADE * rate), dtype=np.float32)[: len(mono)]
            mono[: len(fade)] += fade * ((before - weights) @ second[:, : len(fade)])
        before = weights
        yield mono


def resample(blocks: Iterable[Samples], rate: int, target_rate: int) -> Iterator[Samples]:
    """Resample consecutive blocks of one mono signal to `target_rate`, without delaying it or changing its duration."""
    resampler = Resampler(rate, target_rate)
    for block in blocks:
        yield from resampler.push(block)
    yield from resampler.finish()


class Resampler:
    """Does what `resample` does for blocks as they arrive. How the signal is cut into blocks makes no difference."""

    def __init__(self, rate: int, target_rate: int) -> None:
        self._rate, self._target_rate = rate, target_rate
        self._filter = av.AudioResampler("flt", "mono", target_rate, threads=1)
        self._taken = self._given = 0

    def push(self, block: Samples) -> list[Samples]:
        """Take one or more samples, and return those that are ready. The filter holds back the last few."""
        self._taken += len(block)
        return [block] if self._rate == self._target_rate else self._filtered(block)

    def finish(self) -> list[Samples]:
        """Return the samples that were held back."""
        # FFmpeg's own flush drops a signal that is shorter than its filter.
        padding = np.zeros(_FILTER_SPAN * (1 + self._rate // self._target_rate), np.float32)
        return [] if self._rate == self._target_rate else self._filtered(padding)

    def _filtered(self, block: Samples) -> list[Samples]:
        parts = []
        for frame in self._filter.resample(audio_frame(block, self._rate)):
            ready = frame.to_ndarray()[0, : round(self._taken * self._target_rate / self._rate) - self._given]
            self._given += len(ready)
            parts.append(ready.astype(np.float32, copy=False))
        return parts


def audio_frame(samples: Samples, rate: int, layout: str = "mono") -> av.AudioFrame:
    """Wrap float32 samples of shape (n,) or (channels, n) in a PyAV frame."""
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples.T).reshape(1, -1), "flt", layout)
    frame.sample_rate = rate
    return frame


def _weights(channels: Samples) -> Samples:
    """Return mixing weights that average the channels, but discount silent ones and invert those out of phase."""
    channels = channels - channels.mean(axis=1, keepdims=True)  # a DC offset is not sound
    products = (channels @ channels.T).astype(np.float64)
    levels = np.sqrt(products.diagonal())
    signs = np.ones(len(channels))
    if not levels.any():
        return (signs / len(channels)).astype(np.float32)
    activity = np.minimum(levels / (_ACTIVE_LEVEL * levels.max()), 1)
    active = np.flatnonzero(activity == 1)
    for count, channel in enumerate(active[1:], start=1):
        earlier = active[:count]
        level_so_far = np.sqrt(abs(signs[earlier] @ products[np.ix_(earlier, earlier)] @ signs[earlier]))
        if signs[earlier] @ products[earlier, channel] < _OPPOSED * level_so_far * levels[channel]:
            signs[channel] = -1
    return (signs / activity.sum()).astype(np.float32)


def channels_first(samples: np.ndarray) -> np.ndarray:
    """Return samples in the shape (channels, n). Raises `SoundsightError` for an unsupported shape or type."""
    if samples.dtype.kind != "f" and samples.dtype not in (np.int16, np.int32, np.uint8):
        raise SoundsightError(f"A sound array has the type {samples.dtype}. Give float, int16, int32 or uint8.")
    if samples.ndim not in (1, 2) or (samples.ndim == 2 and min(samples.shape) > MAX_CHANNELS):
        raise SoundsightError(
            f"A sound array has the shape {samples.shape}. "
            f"Give (n,), (n, channels) or (channels, n), with {MAX_CHANNELS} channels at most."
        )
    if samples.ndim == 1 or samples.size == 0:
        return samples.reshape(1, samples.size)
    return samples.T if samples.shape[1] < samples.shape[0] else samples
