"""Detects the onsets of sounds, and the events that they begin, in a whole recording or as the sound arrives.

Levels are relative to the recording's own background, so a quiet microphone gives the same result.
"""

import math
from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np
import scipy  # loads `ndimage` on first use, which spares every search its import time
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from soundsight.data.recording import Recording, nearest
from soundsight.media.types import Samples, Times

Reader = Callable[[float, float, int], Samples]  # from a start, an end and a sample rate
Powers = NDArray[np.float64]  # the last axis is the frequency band

SHORTEST_GAP = 0.15  # seconds between two hits; a closer onset is the rattle of the first
FIRST_INSTANT = 0.15  # seconds in which a recorder settles, and no event begins
_RATE, _WINDOW, _HOP = 16_000, 256, 80
_STEP = _HOP / _RATE
_BAND_EDGES = (1, 3, 6, 12, 24, 48, 88)  # in bins of 62.5 Hz
_SILENCE = 1e-30

# Onsets are found step by step.
_GAP = round(SHORTEST_GAP / _STEP)
_NEAREST_BEFORE, _FURTHEST_BEFORE = 3, 9  # steps: a band's rise is over its highest level between these
_RANGE = 1e-4  # of power, below a band's loudest nearby: a rise beneath that is no event
_LOUDEST_BEFORE, _LOUDEST_AFTER = 2000, 10  # steps that are nearby
_LEAST_RISE = 3.5  # decibels, as a mean over the bands; steady noise stays near 2

# Events are followed block by block.
_BLOCK = 10  # steps
_BLOCK_SECONDS, _BLOCKS_AHEAD = _BLOCK * _STEP, (_GAP + _LOUDEST_AFTER) // _BLOCK
_BACKGROUND_BLOCKS, _BACKGROUND_SHARE, _BACKGROUND_EVERY = 1200, 0.2, 10  # it is a low quantile of these blocks
_PADDING = 1.0  # seconds; digital silence before this is that of a sound track which starts late
_SMOOTHING = 3  # blocks
# Decibels over the background, in any one band. The low bands are narrow, so they vary more by chance.
_BEGINS, _GOES_ON = np.array([14, 14, 9, 6, 5.5, 5.5, 5.5]), np.array([11, 11, 6, 4, 3.5, 3.5, 3.5])
_UNDER_PEAK = 1e-3  # of power, below the latest peak: a fainter background counts as this loud
_PEAK_FADES = 0.1**_BLOCK_SECONDS  # in each block, which is 10 dB a second
_STANDS_OUT = 9.0  # decibels over the sound just before it, from which an onset ends one event and begins the next
_PAUSE = 0.1  # seconds of quiet after which any onset does so
_LONGEST_PAUSE = 0.5  # seconds within an event
_SHORTEST_EVENT = 0.05

_LEAD, _RING = 0.04, 0.16  # seconds before and after its onset for which a hit counts as sounding
_SECONDS_PER_READ = 60


class Onset(NamedTuple):
    """A sudden rise in level: its time in seconds, its size in decibels, and the peak power around it."""

    time: float
    rise: float
    power: float


class SoundEvent(NamedTuple):
    """One sound, such as a hit, a scrape or a pour, from `start` to `end` seconds.

    If it `is_sudden`, `start` is the time of an onset. Otherwise the sound swells out of the background.
    """

    start: float
    end: float
    is_sudden: bool

    @property
    def moments(self) -> Times:
        """The times that stand for the event: its start, and each whole second after that."""
        return self.start + np.arange(math.ceil(self.end - self.start), dtype=float)


class Detected(NamedTuple):
    """The onsets that have become certain, and the events that have ended, each in order of time."""

    onsets: list[Onset]
    events: list[SoundEvent]


class EventDetector:
    """Finds onsets and events in mono sound at `SAMPLE_RATE`, which arrives in pieces of any size.

    The results do not depend on how the sound is cut into pieces, and memory is constant. Events never overlap. An
    onset, or the start of an event, is known at most `LOOK_AHEAD` seconds after it, and an end `END_DELAY` seconds
    after it. The background is that of the last `LOOK_BACK` seconds.

    Args:
        start: The time of the first sample, in seconds.
    """

    SAMPLE_RATE = _RATE
    LOOK_AHEAD = (_BLOCKS_AHEAD + 1) * _BLOCK_SECONDS + _WINDOW / 2 / _RATE
    END_DELAY = LOOK_AHEAD + _LONGEST_PAUSE + SHORTEST_GAP
    LOOK_BACK = _BACKGROUND_BLOCKS * _BLOCK_SECONDS

    def __init__(self, start: float = 0.0) -> None:
        self._start, self._received = start, 0
        self._samples = np.zeros(_WINDOW // 2, np.float32)  # so that each window is centred on its step
        self._powers: Powers = np.zeros((_LOUDEST_BEFORE + _GAP, len(_BAND_EDGES)))  # the past, then steps to judge
        self._block, self._last_onset = 0, -math.inf
        # A ring in one array. Many small ones would fragment the heap between the tensors of a stream.
        self._history, self._remembered = np.zeros((_BACKGROUND_BLOCKS, len(_BAND_EDGES))), 0
        self._background: Powers = np.zeros(len(_BAND_EDGES))
        self._peak: Powers = np.zeros(len(_BAND_EDGES))
        self._dropped_out = 0  # blocks of digital silence
        self._event: SoundEvent | None = None
        self._pause = (-math.inf, -math.inf)  # the start and end of the latest one within an event
        self._is_settling = True  # the noise of the first instant may take longer to die away

    @property
    def time(self) -> float:
        """The time up to which the sound has been judged. Whatever is found later begins at or after it."""
        return self._start + min(self._block * _BLOCK_SECONDS, self._received / _RATE)

    @property
    def ongoing(self) -> SoundEvent | None:
        """The event that has begun and may still go on, with its end so far.

        One that is not sudden is withdrawn if an onset follows its start within `SHORTEST_GAP`.
        """
        return self._event

    def push(self, samples: Samples) -> Detected:
        """Take the next samples, and return what they settle."""
        self._received += len(samples)
        return self._take(samples)

    def finish(self) -> Detected:
        """Return what is left at the end of the sound. Nothing may be pushed afterwards."""
        onsets, events = self._take(np.zeros(math.ceil(self.LOOK_AHEAD * _RATE), np.float32))
        events += self._close(self.time)
        return Detected(onsets, events)

    def _take(self, samples: Samples) -> Detected:
        self._samples = np.concatenate([self._samples, samples], dtype=np.float32)
        if len(self._samples) >= _WINDOW:
            new = _band_powers(self._samples)
            self._samples, self._powers = self._samples[len(new) * _HOP :].copy(), np.concatenate([self._powers, new])
        found, past, powers = Detected([], []), _LOUDEST_BEFORE + _GAP, self._powers
        if (count := (len(powers) - past) // _BLOCK - _BLOCKS_AHEAD) <= 0:
            return found
        size = _LOUDEST_BEFORE + 1 + _LOUDEST_AFTER
        loudest = scipy.ndimage.maximum_filter1d(powers, size, axis=0, origin=_LOUDEST_BEFORE - size // 2)
        rises = np.pad(_rises(powers, _RANGE * loudest + _SILENCE, past - _GAP), (past - _GAP, 0))
        # The first steps would look back over the start, where any sound seems to begin.
        rises[: max(past + _FURTHEST_BEFORE - self._block * _BLOCK, 0)] = 0
        is_peak = (rises == scipy.ndimage.maximum_filter1d(rises, 2 * _GAP + 1)) & (rises >= _LEAST_RISE)
        blocks = powers[past - _BLOCK : past + (count + _BLOCKS_AHEAD) * _BLOCK].reshape(-1, _BLOCK, powers.shape[1])
        means = blocks.mean(1)
        for number in range(count):
            first, now = past + number * _BLOCK, self._start + self._block * _BLOCK_SECONDS
            self._follow_background(means[number + 1 : number + 2 + _BLOCKS_AHEAD])
            for step in first + np.flatnonzero(is_peak[first : first + _BLOCK]):
                self._judge_rise(round(now + (step - first) * _STEP, 6), rises[step], powers[step - _GAP :], found)
            self._peak = np.maximum(_PEAK_FADES * self._peak, powers[first : first + _BLOCK + 1].max(0))
            floor = np.maximum(self._background, _UNDER_PEAK * self._peak) + _SILENCE
            level = np.minimum(means[number : number + _SMOOTHING].mean(0), 2 * means[number + 1])
            self._judge_level(round(now, 6), 10 * np.log10(level / floor + _SILENCE), found)
            self._block += 1
        self._powers = powers[count * _BLOCK :].copy()
        return found

    def _follow_background(self, means: Powers) -> None:
        """Update the background, given the mean powers of the present block and of those ahead."""
        for ahead in range(len(means)) if self._block == 0 else [len(means) - 1]:
            age = (self._block + ahead) * _BLOCK_SECONDS
            is_padding = (age < _PADDING and not means[ahead].any()) or age + _BLOCK_SECONDS > self._received / _RATE
            if age < FIRST_INSTANT or is_padding:
                continue
            # Digital silence is a drop-out while it is rare. Where it is the rule, as in a simulator, it is the quiet.
            if not means[ahead].any() and self._background.any() and self._dropped_out < self._remembered:
                self._dropped_out += 1
            else:
                self._history[self._remembered % _BACKGROUND_BLOCKS] = means[ahead]
                self._remembered += 1
        history = self._history[: self._remembered]
        if len(history) and (self._block % _BACKGROUND_EVERY == 0 or len(history) < 4 * _BACKGROUND_EVERY):
            rank = int(_BACKGROUND_SHARE * len(history))
            self._background = np.partition(history, rank, axis=0)[rank]

    def _judge_rise(self, time: float, rise: float, powers: Powers, found: Detected) -> None:
        """Decide whether a peak of the rise is an onset, and begins an event. `powers` start `_GAP` steps before it."""
        peak = powers[_GAP : _GAP + _BLOCK].max(0)
        usual = 3 * self._background  # about the peak of the background's own steps
        is_over_background = _decibels_over(peak, usual) >= _LEAST_RISE / 2  # the end of a drop-out is not
        if time - self._last_onset <= SHORTEST_GAP or not is_over_background or time >= self._end_of_sound - _STEP:
            return
        self._last_onset = time
        found.onsets.append(Onset(time, float(rise), float(powers[_GAP // 2 : _GAP + _GAP // 2].sum(1).max())))
        if time < self._start + FIRST_INSTANT:
            return
        before = sliding_window_view(powers[: _GAP - _NEAREST_BEFORE], _BLOCK, axis=0).mean(2).min(0)
        after = sliding_window_view(powers[_GAP : 2 * _GAP], _BLOCK, axis=0).mean(2).max(0)
        event, is_noisy = self._event, self._is_settling
        if event and not event.is_sudden and time - event.start <= SHORTEST_GAP:
            self._event = None
        elif event:
            is_noisy = time - event.end < _PAUSE
        if not is_noisy or _decibels_over(after, before) >= _STANDS_OUT:
            paused, resumed = self._pause
            # What seemed to prolong the last event after a pause was this onset's own approach.
            found.events.extend(self._close(paused if time - resumed <= SHORTEST_GAP else time))
            self._event, self._is_settling = SoundEvent(time, round(time + _SHORTEST_EVENT, 6), True), False

    def _judge_level(self, time: float, excess: Powers, found: Detected) -> None:
        """Begin, prolong or end an event, given each band's decibels over the background in the block at `time`."""
        event, end = self._event, round(time + _BLOCK_SECONDS, 6)
        if self._is_settling:
            self._is_settling = time < self._start + FIRST_INSTANT + _PAUSE or bool((excess >= _GOES_ON).any())
        elif event and (excess >= (_GOES_ON if time <= event.end + _PAUSE else _BEGINS)).any():
            if time > event.end + _STEP:
                self._pause = event.end, time
            self._event = event._replace(end=max(event.end, end))
        elif event and end - event.end >= _LONGEST_PAUSE - _STEP / 2:
            found.events.extend(self._close(end))
        elif not event and (excess >= _BEGINS).any() and time < self._end_of_sound:
            self._event = SoundEvent(time, end, False)

    def _close(self, latest: float) -> list[SoundEvent]:
        event, self._event, self._pause = self._event, None, (-math.inf, -math.inf)
        return [event._replace(end=min(event.end, latest, self._end_of_sound))] if event else []

    @property
    def _end_of_sound(self) -> float:
        return self._start + self._received / _RATE


class Onsets:
    """The onsets and events from `start` to `end` seconds. `read` returns samples for a start, an end and a rate.

    Attributes:
        times: The time of each onset in seconds, in increasing order.
        rises: The rise in level at each onset, in decibels.
        powers: The peak power around each onset.
        events: The sounds, in order of time. One may hold several onsets, as a scrape does, or none.
    """

    def __init__(self, read: Reader, start: float, end: float) -> None:
        detector, firsts = EventDetector(start), np.arange(start, end, _SECONDS_PER_READ).tolist()
        found = [detector.push(read(first, min(first + _SECONDS_PER_READ, end), _RATE)) for first in firsts]
        found.append(detector.finish())
        self.times, self.rises, self.powers = np.reshape([one for own in found for one in own.onsets], (-1, 3)).T
        self.events = [event for own in found for event in own.events]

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
        """Return whether each time is at a hit, or within an event."""
        starts, ends, _ = np.reshape(self.events, (-1, 3)).T
        hits = self.times[self.times >= starts[0]] if len(starts) else starts  # those of the first instant are noise
        at_hit = np.searchsorted(hits, times + _LEAD) > np.searchsorted(hits, times - _RING)
        return at_hit | (np.searchsorted(starts, times, "right") > np.searchsorted(ends, times))


def _decibels_over(powers: Powers, reference: Powers) -> float:
    """Return the mean over the bands of how far `powers` are above `reference`, if they are."""
    return float(10 * np.log10((powers + _SILENCE) / (reference + _SILENCE)).clip(min=0).mean())


def _rises(powers: Powers, floors: Powers, first: int) -> Times:
    """Return how far the level rises at each step from `first`, in decibels. What is under `floors` is not heard."""
    before = powers[first - _FURTHEST_BEFORE : -_NEAREST_BEFORE]
    recent = sliding_window_view(before, _FURTHEST_BEFORE - _NEAREST_BEFORE + 1, axis=0).max(2)
    return 10 * np.log10((powers[first:] + floors[first:]) / (recent + floors[first:])).clip(min=0).mean(1)


def _band_powers(samples: Samples) -> Powers:
    """Return the power in each frequency band of each whole window, of shape (steps, bands)."""
    windows = sliding_window_view(samples, _WINDOW)[::_HOP].astype(np.float64)
    spectra = np.fft.rfft((windows - windows.mean(1, keepdims=True)) * np.hanning(_WINDOW))
    return np.add.reduceat(spectra.real**2 + spectra.imag**2, _BAND_EDGES, axis=1)
