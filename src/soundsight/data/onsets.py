"""Detects the onsets of sounds. Levels are relative to the recording, so a quiet microphone gives the same result."""

from collections.abc import Callable
from typing import Self

import numpy as np
import scipy  # loads `ndimage` on first use, which spares every search its import time
from numpy.typing import NDArray

from soundsight.data.recording import Recording, nearest
from soundsight.media.types import Samples, Times

Reader = Callable[[float, float, int], Samples]  # from a start, an end and a sample rate

SHORTEST_GAP = 0.15  # seconds between two hits; a closer onset is the rattle of the first
_STEP = 0.005  # seconds
_RATE, _WINDOW = 16_000, 256
_BAND_EDGES = (1, 3, 6, 12, 24, 48, 88)  # in bins of 62.5 Hz
_NEAREST_BEFORE, _FURTHEST_BEFORE = 3, 9  # steps: a band's rise is over its highest level between these
_RANGE = 1e-4  # of power, below a band's loudest nearby: a rise beneath that is no event
_LEAST_RISE = 3.5  # decibels, as a mean over the bands; steady noise stays near 2
_NEARBY = 10  # seconds either way
_OVER_FLOOR, _UNDER_PEAK = 9, 25  # decibels between which a lasting sound counts as one
_LEAD, _RING = 0.04, 0.16  # seconds before and after its onset for which a hit counts as sounding
_SECONDS_PER_READ = 60


class Onsets:
    """The onsets of sounds from `start` to `end` seconds. `read` returns samples for a start, an end and a rate.

    Attributes:
        times: The time of each onset in seconds, in increasing order.
        rises: The rise in level at each onset, in decibels.
        powers: The peak power around each onset.
    """

    def __init__(self, read: Reader, start: float, end: float) -> None:
        self.start, self.end = start, end
        steps, per_read = max(round((end - start) / _STEP), 1), round(_SECONDS_PER_READ / _STEP)
        parts = [_band_powers(read, start + n * _STEP, min(per_read, steps - n)) for n in range(0, steps, per_read)]
        powers, nearby = np.concatenate(parts), 2 * round(_NEARBY / _STEP) + 1
        levels = 10 * np.log10(powers + _RANGE * scipy.ndimage.maximum_filter1d(powers, nearby, axis=0) + 1e-30)
        rises, gap = _rises(levels), round(SHORTEST_GAP / _STEP)
        peaks = np.flatnonzero((rises == scipy.ndimage.maximum_filter1d(rises, 2 * gap + 1)) & (rises >= _LEAST_RISE))
        peaks = peaks[np.diff(peaks, prepend=-2 * gap) > gap]  # a level top is one peak
        self.times: Times = start + peaks * _STEP
        self.rises = rises[peaks]
        self.powers = scipy.ndimage.maximum_filter1d(powers.sum(1), gap)[peaks]
        level = scipy.ndimage.uniform_filter1d(levels.mean(1), gap)
        floor, top = scipy.ndimage.minimum_filter1d(level, nearby), scipy.ndimage.maximum_filter1d(level, nearby)
        self._loud = level > np.maximum(floor + _OVER_FLOOR, top - _UNDER_PEAK)

    @classmethod
    def of(cls, recording: Recording) -> Self:
        """Find the onsets of a whole recording."""
        return cls(recording.sound, recording.start, recording.end)

    def nearest(self, time: float, reach: float) -> float | None:
        """Return the time of the onset closest to `time`, or None if there is none within `reach` seconds."""
        if not len(self.times):
            return None
        onset = float(self.times[nearest(self.times, time)])
        return onset if abs(onset - time) <= reach else None

    def is_sounding(self, times: Times) -> NDArray[np.bool_]:
        """Return whether each time is at a hit, or in a lasting sound (such as a scrape) above the background."""
        at_hit = np.searchsorted(self.times, times + _LEAD) > np.searchsorted(self.times, times - _RING)
        return at_hit | self._loud[((times - self.start) / _STEP).astype(int).clip(0, len(self._loud) - 1)]

    def merged_with(self, times: Times, reach: float) -> Times:
        """Return the sorted onsets, together with those of `times` that have no onset within `reach` seconds."""
        return np.sort([*self.times, *(time for time in times if self.nearest(time, reach) is None)])


def _rises(levels: Times) -> Times:
    """Return how far the level rises at each step, given levels of shape (steps, bands) in decibels."""
    size = _FURTHEST_BEFORE - _NEAREST_BEFORE + 1
    recent = scipy.ndimage.maximum_filter1d(levels, size, axis=0, origin=(size - 1) // 2)
    rises = np.zeros(len(levels))
    # The first steps would look back over the start, where any sound seems to begin.
    before = recent[_FURTHEST_BEFORE - _NEAREST_BEFORE : max(len(levels) - _NEAREST_BEFORE, 0)]
    rises[_FURTHEST_BEFORE:] = (levels[_FURTHEST_BEFORE:] - before).clip(min=0).mean(1)
    return rises


def _band_powers(read: Reader, start: float, steps: int) -> Times:
    """Return the power in each frequency band, of shape (steps, bands). Each window is centred on its step."""
    hop, first = round(_STEP * _RATE), start - _WINDOW / 2 / _RATE
    samples = read(first, first + ((steps - 1) * hop + _WINDOW) / _RATE, _RATE)
    windows = np.lib.stride_tricks.sliding_window_view(samples, _WINDOW)[::hop]
    spectra = np.fft.rfft((windows - windows.mean(1, keepdims=True)) * np.hanning(_WINDOW).astype(np.float32))
    return np.add.reduceat(np.abs(spectra).astype(np.float64) ** 2, _BAND_EDGES, axis=1)
