"""The moments of a store that training looks at."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from soundsight.data.recording import Recording
from soundsight.data.sample import spreading_stride
from soundsight.data.store import Store
from soundsight.models.inputs import nearest
from soundsight.training.split import Segment, Split

_NEARBY = 10  # seconds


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
