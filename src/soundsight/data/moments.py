"""The moments of a store that training looks at."""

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
_SEGMENTS_REMEMBERED = 10_000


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
    video: int
    time: float  # of a real frame
    segment: int
    file: int

    @property
    def row(self) -> tuple[int, int, float]:
        """As `batch.MOMENT` orders it."""
        return self.file, self.segment, self.time


class Moments:
    """Each segment holds a fixed number of moments, in an order that spreads over it from the first."""

    def __init__(
        self,
        store: Store,
        split: Split,
        segments: Sequence[Segment],
        per_second: float,
        quiet: float = 0.0,
        margin: float = 0.0,
    ) -> None:
        """Passed over are seconds below `quiet` times the loudest nearby, and those within `margin` of an end."""
        self.store, self.videos, self.segments = store, split.videos, segments
        self._quiet, self._margin = quiet, margin
        self.counts = np.array([max(round((s.end - s.start) * per_second), 1) for s in segments], int)

    def __len__(self) -> int:
        return int(self.counts.sum())

    def recording(self, video: int) -> Recording:
        return self.store.open(self.videos[video])

    def breadth_first(self, seed: int) -> Iterator[tuple[int, float]]:
        """(segment, share of its length) for every moment: one from each video, then one from each other segment,
        before a second from any."""
        order = np.random.default_rng(seed).permutation(len(self.segments))
        firsts = np.unique([self.segments[number].video for number in order], return_index=True)[1]
        order = np.concatenate([order[np.sort(firsts)], np.delete(order, firsts)])
        for depth in range(self.counts.max(initial=0)):
            for number in order[self.counts[order] > depth].tolist():
                slots = int(self.counts[number])
                stride = spreading_stride(slots)
                yield number, ((number + depth * stride) % slots + 0.5) / slots

    def at(self, number: int, share: float) -> Moment | None:
        """The frame nearest that point of a segment, or None where it is quiet or there is no picture."""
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
    """Each place in a segment gives the onset that is in it, or itself if a sound lasts there, and else seldom any."""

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
        self._onsets = lru_cache(_SEGMENTS_REMEMBERED)(self._find_onsets)

    def at(self, number: int, share: float) -> Moment | None:
        """The first of a run of moments that passes over the event."""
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
        return Moment(
            segment.video, middle_of_frame(min(max(first, earliest), latest), self._frame_rate), number, segment.file
        )

    def _find_onsets(self, number: int) -> Onsets:
        segment = self.segments[number]
        return Onsets(self.recording(segment.video).sound, segment.start, segment.end)
