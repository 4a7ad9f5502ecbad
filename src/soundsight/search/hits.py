"""From the scores of rows to a short list of moments."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

_NEAR = 0.25  # a hit reaches down this share of the way from its peak to the typical score
_ALWAYS_NEAR = 0.01
_TOUCHING = 1e-3  # seconds; a smaller gap is rounding


@dataclass(frozen=True)
class Hit:
    """A stretch of a video, in seconds on its own clock."""

    video: Path
    start: float
    end: float
    score: float  # of its best moment
    time: float  # of that moment
    name: str  # of the catalogue row that the moment is from

    def as_json(self) -> dict[str, str | float]:
        return {"video": str(self.video), "start": self.start, "end": self.end, "score": self.score}


class Scored(NamedTuple):
    """Rows in order of video and then of time. There may be gaps, and a manifest's cuts may overlap."""

    videos: NDArray[np.int64]
    starts: NDArray[np.float64]
    ends: NDArray[np.float64]
    scores: NDArray[np.float32]


class HitExtent(NamedTuple):
    """A hit's best, first and last rows among the scored ones, and its times."""

    peak: int
    first: int
    last: int
    start: float
    end: float


def rank(rows: Scored, k: int, typical: float, floor: float = -np.inf) -> list[HitExtent]:
    """The best `k` hits, best first. A video gives three in ten at most, unless the others have no more to give.

    A `floor` says that only the rows from that score up are all there. The list is short if they do not settle it.
    """
    peaks, given, most = _Peaks(rows, typical), Counter[int](), (3 * k + 9) // 10
    fair: list[HitExtent] = []
    spare: list[HitExtent] = []
    for peak in peaks.best_first(floor):
        video = peaks.videos[peak]
        chosen = fair if given[video] < most else spare
        if peaks.free[peak] and len(chosen) < k:
            chosen.append(peaks.take(peak))
            given[video] += 1
            if len(fair) == k:
                break
    lacking = k - len(fair) if floor == -np.inf else 0
    return sorted(fair + spare[:lacking], key=lambda hit: (-peaks.scores[hit.peak], hit.peak))


class _Peaks:
    """Gives each peak the neighbours that score near it. No two stretches touch.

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
        """The slope of a peak is the same event again, so it starts no hit of its own."""
        scores, apart = self._rows.scores, ~self._joined[:-1]
        is_peak = scores >= floor
        is_peak[1:] &= apart | (scores[1:] >= scores[:-1])
        is_peak[:-1] &= apart | (scores[:-1] >= scores[1:])
        peaks = np.flatnonzero(is_peak)
        return peaks[np.argsort(-scores[peaks], kind="stable")].tolist()

    def take(self, peak: int) -> HitExtent:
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
