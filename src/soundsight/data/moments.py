"""Chooses the moments of a store to train on: evenly spaced ones, or ones around the onsets of sounds."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from soundsight.data.onsets import Onsets
from soundsight.data.recording import Recording, nearest
from soundsight.data.sample import spreading_stride
from soundsight.data.split import Segment, Split
from soundsight.data.store import Store
from soundsight.media.types import Times

_NEARBY = 10  # seconds

_SHARE_OF_PAUSES = 0.05  # enough to learn that nothing moves then
_CACHED_SEGMENTS = 10_000


def moment_times(start: float, end: float, per_second: float = 1.0) -> Times:
    """Return the middles of equal steps from `start` to `end`, `per_second` of them in each second.

    A last step of under half the usual length is left out, unless it is the only one.
    """
    count = math.floor((end - start) * per_second + 0.5)
    return start + (np.arange(count) + 0.5) / per_second if count else np.array([(start + end) / 2])


def middle_of_frame(time: float, frame_rate: float) -> float:
    """Return the middle of the time for which the frame at `time` is on screen, in footage of `frame_rate`."""
    return (time * frame_rate // 1 + 0.5) / frame_rate


@dataclass(frozen=True)
class Moment:
    """One training example: a point in time in a video.

    Attributes:
        video: The index of the video in `Split.videos`.
        time: The time of a frame, in seconds.
        segment: The index of its segment in `Moments.segments`.
        file: The number of its file, as in `Segment.file`.
    """

    video: int
    time: float
    segment: int
    file: int

    @property
    def row(self) -> tuple[int, int, float]:
        """The file, segment and time, in the order of the fields of `batch.MOMENT`."""
        return self.file, self.segment, self.time


class Moments:
    """Evenly spaced moments in some segments of a store. Its length is the number of candidate moments.

    Args:
        store: The decoded footage.
        split: The split that the segments belong to.
        segments: The segments to take moments from.
        per_second: The number of moments in each second.
        quiet: A second is skipped if it is no louder than this fraction of the loudest second nearby.
        margin: A moment is skipped if it is within this many seconds of either end of its recording.
    """

    def __init__(
        self,
        store: Store,
        split: Split,
        segments: Sequence[Segment],
        per_second: float,
        quiet: float = 0.0,
        margin: float = 0.0,
    ) -> None:
        self.store, self.videos, self.segments = store, split.videos, segments
        self._quiet, self._margin = quiet, margin
        self.counts = np.array([max(round((s.end - s.start) * per_second), 1) for s in segments], int)

    def __len__(self) -> int:
        return int(self.counts.sum())

    def recording(self, video: int) -> Recording:
        """Open the recording of the video that has this index in `Split.videos`."""
        return self.store.open(self.videos[video])

    def breadth_first(self, seed: int) -> Iterator[tuple[int, float]]:
        """Yield the arguments of `at` for every moment, in an order of which any prefix covers the footage widely.

        One moment of each video comes first, then one of every other segment, then a second of each segment, and so on.
        """
        order = np.random.default_rng(seed).permutation(len(self.segments))
        firsts = np.unique([self.segments[number].video for number in order], return_index=True)[1]
        order = np.concatenate([order[np.sort(firsts)], np.delete(order, firsts)])
        for depth in range(self.counts.max(initial=0)):
            for number in order[self.counts[order] > depth].tolist():
                slots = int(self.counts[number])
                stride = spreading_stride(slots)
                yield number, ((number + depth * stride) % slots + 0.5) / slots

    def at(self, number: int, share: float) -> Moment | None:
        """Return the moment at the fraction `share` of segment `number`, or None if it is quiet or has no frame."""
        segment = self.segments[number]
        recording = self.recording(segment.video)
        wanted = segment.start + share * (segment.end - segment.start)
        time = float(recording.frame_times[nearest(recording.frame_times, wanted)])
        if not segment.start <= time <= segment.end or abs(time - wanted) > 1 / self.store.sampling.frame_rate:
            return None
        if not recording.start + self._margin <= time <= recording.end - self._margin:
            return None
        second = min(int(time), len(recording.loudness) - 1)
        loudest = recording.loudness[max(second - _NEARBY, 0) : second + _NEARBY + 1].max()
        audible = recording.loudness[second] > self._quiet * loudest
        return Moment(segment.video, time, number, segment.file) if audible else None


class EventMoments(Moments):
    """Moments around the onsets of sounds and within lasting sounds, with only a few from the pauses.

    Args:
        store: The decoded footage.
        split: The split that the segments belong to.
        segments: The segments to take moments from.
        per_second: The number of places in each second at which to look for an event.
        window: The seconds of sound that the model hears for one moment.
        frame_rate: The frames per second of the store.
        run: The number of consecutive moments that are taken for each event.
    """

    def __init__(
        self,
        store: Store,
        split: Split,
        segments: Sequence[Segment],
        per_second: float,
        window: float,
        frame_rate: float,
        run: int,
    ) -> None:
        super().__init__(store, split, segments, per_second)
        self._window, self._frame_rate = window, frame_rate
        self._reach, self._run_seconds = 0.5 / per_second, (run - 1) / frame_rate
        self._is_cut_by_time = split.by == "time"
        self._onsets = lru_cache(_CACHED_SEGMENTS)(self._find_onsets)

    def at(self, number: int, share: float) -> Moment | None:
        """Return the first moment of a run over the event at the fraction `share` of segment `number`, or None."""
        segment, onsets, window = self.segments[number], self._onsets(number), self._window
        recording, rng = self.recording(segment.video), np.random.default_rng([number, int(share * 2**32)])
        place = segment.start + share * (segment.end - segment.start)
        onset = onsets.nearest(place, self._reach)
        if onset is None and not onsets.is_sounding(np.array([place]))[0] and rng.random() > _SHARE_OF_PAUSES:
            return None
        # A hit may come anywhere in a window, so its place there must not be learned.
        first = (place if onset is None else onset) - self._run_seconds / 2 + rng.uniform(-0.4, 0.4) * window
        earliest, latest = recording.start + window / 2, recording.frame_times[-1] - window / 2 - self._run_seconds
        if self._is_cut_by_time:  # the other side of the split begins a second beyond the segment
            earliest, latest = max(earliest, segment.start), min(latest, segment.end - self._run_seconds)
        if latest < earliest:
            return None
        time = middle_of_frame(min(max(first, earliest), latest), self._frame_rate)
        return Moment(segment.video, time, number, segment.file)

    def _find_onsets(self, number: int) -> Onsets:
        segment = self.segments[number]
        return Onsets(self.recording(segment.video).sound, segment.start, segment.end)
