"""From the score of every row to a short list of moments."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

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


@dataclass(frozen=True)
class Scored:
    """The scored rows of one video, in order of time. There may be gaps, and a manifest's cuts may overlap."""

    video: Path
    names: NDArray[np.object_]
    times: NDArray[np.float64]
    starts: NDArray[np.float64]
    ends: NDArray[np.float64]
    scores: NDArray[np.float64]


def rank(videos: Iterable[Scored], k: int, typical: float) -> list[Hit]:
    """The best `k` hits, best first. A video gives three in ten at most, unless the others have no more to give."""
    streams = [hits_in(rows, typical) for rows in videos]
    hits = _best((hit for stream in streams for hit in islice(stream, (3 * k + 9) // 10)), k)
    lacking = k - len(hits)
    return _best(hits + _best((hit for stream in streams for hit in islice(stream, lacking)), lacking), k)


def hits_in(rows: Scored, typical: float) -> Iterator[Hit]:
    """Each peak with the neighbours that score near it, best first. No two touch.

    Nearness is measured against the `typical` score of the whole index, because models spread their scores differently.
    """
    starts, ends, scores = rows.starts, rows.ends, rows.scores
    joined = (starts[1:] <= ends[:-1] + _TOUCHING) & (starts[:-1] <= ends[1:] + _TOUCHING)
    # The slope of a peak is the same event again, so it starts no hit of its own.
    is_peak = np.ones(len(scores), bool)
    is_peak[1:] &= ~joined | (scores[1:] >= scores[:-1])
    is_peak[:-1] &= ~joined | (scores[:-1] >= scores[1:])
    free = np.ones(len(scores), bool)
    while len(peaks := np.flatnonzero(is_peak & free)):
        peak = peaks[scores[peaks].argmax()]
        score = float(scores[peak])
        near = free & (scores <= score) & (scores >= score - max(_NEAR * (score - typical), _ALWAYS_NEAR))
        runs = np.r_[0, np.cumsum(~(joined & near[:-1] & near[1:]))]
        merged = runs == runs[peak]
        start, end = float(starts[merged].min()), float(ends[merged].max())
        free &= (ends < start - _TOUCHING) | (starts > end + _TOUCHING)
        yield Hit(rows.video, start, end, score, float(rows.times[peak]), rows.names[peak])


def _best(hits: Iterable[Hit], k: int) -> list[Hit]:
    return sorted(hits, key=lambda hit: (-hit.score, hit.video, hit.start))[:k]
