"""Merging scored rows into hits, and ranking the hits."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from soundsight.search.results import as_table

_NEAR = 0.25  # a hit includes rows down to this fraction of the way from its peak to the typical score
_ALWAYS_NEAR = 0.01
_TOUCHING = 1e-3  # seconds; a smaller gap is rounding


@dataclass(frozen=True)
class Hit:
    """A stretch of a video that a search found. Times are in seconds from the start of the video's file.

    Attributes:
        video: The path of the file.
        start: When the stretch begins.
        end: When it ends.
        score: The similarity of its best moment to the query, from -1 to 1.
        time: The time of that moment.
        name: The file's name in the index, as `Index.video` and `Index.search_moment` take it.
    """

    video: Path
    start: float
    end: float
    score: float
    time: float
    name: str

    def as_json(self) -> dict[str, str | float]:
        """Return the path, start, end and score as plain values."""
        return {"video": str(self.video), "start": self.start, "end": self.end, "score": self.score}

    def _repr_html_(self) -> str | None:
        return as_table([self])


class Scored(NamedTuple):
    """The (rows,) video numbers, time spans and scores of rows, in order of video and then of time.

    There may be gaps between rows, and the rows of a manifest's cuts may overlap.
    """

    videos: NDArray[np.int64]
    starts: NDArray[np.float64]
    ends: NDArray[np.float64]
    scores: NDArray[np.float32]


class HitExtent(NamedTuple):
    """A hit's best, first and last rows, as positions in a `Scored`, and its start and end in seconds."""

    peak: int
    first: int
    last: int
    start: float
    end: float


def rank(rows: Scored, k: int, typical: float, floor: float = -np.inf) -> list[HitExtent]:
    """Return the best `k` hits, best first. One video gives at most three in ten, unless the others have no more.

    Args:
        rows: The scored rows.
        k: How many hits are wanted.
        typical: The mean score over the whole index.
        floor: `rows` is complete only from this score up. If that is not enough to settle the list, it is short.
    """
    peaks, per_video, quota = _Peaks(rows, typical), Counter[int](), (3 * k + 9) // 10
    within_quota: list[HitExtent] = []
    over_quota: list[HitExtent] = []
    for peak in peaks.best_first(floor):
        video = peaks.videos[peak]
        chosen = within_quota if per_video[video] < quota else over_quota
        if peaks.free[peak] and len(chosen) < k:
            chosen.append(peaks.take(peak))
            per_video[video] += 1
            if len(within_quota) == k:
                break
    lacking = k - len(within_quota) if floor == -np.inf else 0
    return sorted(within_quota + over_quota[:lacking], key=lambda hit: (-peaks.scores[hit.peak], hit.peak))


class _Peaks:
    """Grows each peak into a hit, by adding the neighbours that score near it. No two hits touch.

    Nearness is measured against the `typical` score of the whole index, because models spread their scores differently.
    """

    def __init__(self, rows: Scored, typical: float) -> None:
        videos, starts, ends, _ = self._rows = rows
        touch = (starts[1:] <= ends[:-1] + _TOUCHING) & (starts[:-1] <= ends[1:] + _TOUCHING)
        self._joined = np.append(touch & (videos[1:] == videos[:-1]), False)  # to the next row
        self._typical, self._span = typical, float((ends - starts).max(initial=0))
        # Most hits are a few rows, which plain Python walks faster than NumPy starts.
        self.videos, self.starts, self.ends, self.scores = (column.data for column in rows)
        self.free = bytearray([True]) * len(videos)

    def best_first(self, floor: float) -> list[int]:
        """Return the local maxima from `floor` up, best first. A peak's slope is the same event, and is left out."""
        scores, apart = self._rows.scores, ~self._joined[:-1]
        is_peak = scores >= floor
        is_peak[1:] &= apart | (scores[1:] >= scores[:-1])
        is_peak[:-1] &= apart | (scores[:-1] >= scores[1:])
        peaks = np.flatnonzero(is_peak)
        return peaks[np.argsort(-scores[peaks], kind="stable")].tolist()

    def take(self, peak: int) -> HitExtent:
        """Grow the hit around the row `peak`, and mark its rows and those that touch it as no longer free."""
        scores, free, joined = self.scores, self.free, self._joined.data
        best, first, last = scores[peak], peak, peak
        near = best - max(_NEAR * (best - self._typical), _ALWAYS_NEAR)
        while joined[first - 1] and free[first - 1] and near <= scores[first - 1] <= best:
            first -= 1
        while joined[last] and free[last + 1] and near <= scores[last + 1] <= best:
            last += 1
        start, end = min(self.starts[first : last + 1]), max(self.ends[first : last + 1])
        free[first : last + 1] = bytes(last + 1 - first)
        for outward in (range(first - 1, -1, -1), range(last + 1, len(free))):
            for row in outward:
                gap = max(start - self.ends[row], self.starts[row] - end)
                if self.videos[row] != self.videos[peak] or gap > self._span:
                    break
                free[row] &= gap > _TOUCHING
        return HitExtent(peak, first, last, start, end)
