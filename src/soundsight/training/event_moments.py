"""Moments that are drawn to where something is heard."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from soundsight.data.store import Store
from soundsight.models.inputs import Inputs
from soundsight.models.onsets import Onsets
from soundsight.training.moments import Moment, Moments
from soundsight.training.split import Segment, Split

_SHARE_OF_PAUSES = 0.05  # enough to learn that nothing moves then
_SEGMENTS_REMEMBERED = 10_000


class EventMoments(Moments):
    """Each place in a segment gives the onset that is in it, or itself if a sound lasts there, and else seldom any."""

    def __init__(
        self, store: Store, split: Split, segments: Sequence[Segment], per_second: float, inputs: Inputs, run: int
    ) -> None:
        super().__init__(store, split, segments, per_second)
        self._inputs, self._reach, self._run_seconds = inputs, 0.5 / per_second, (run - 1) / inputs.frame_rate
        self._is_cut_by_time = split.by == "time"
        self._onsets = lru_cache(_SEGMENTS_REMEMBERED)(self._find_onsets)

    def at(self, number: int, share: float) -> Moment | None:
        """The first of a run of moments that passes over the event."""
        segment, onsets, window = self.segments[number], self._onsets(number), self._inputs.window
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
        return Moment(segment.video, self._inputs.on_grid(min(max(first, earliest), latest)), number, segment.file)

    def _find_onsets(self, number: int) -> Onsets:
        segment = self.segments[number]
        return Onsets(self.recording(segment.video).sound, segment.start, segment.end)
