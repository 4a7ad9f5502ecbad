"""Finding the hits of a query while scoring few of an index's rows.

The hits are exactly those that scoring every row would give. Sketches give an upper bound on each row's score, and only
the rows whose bound is high enough, and their neighbours, are scored.
"""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray

from soundsight.search.hits import Hit, Scored, rank
from soundsight.search.rows import IndexRows, RowNumbers

# For "embeddings", "features" or both: a unit vector times its weight in the score.
Query = dict[str, NDArray[np.float32]]

_BLOCK = 32  # neighbouring rows, which are likely to be one hit
_CHUNKS_PER_BLOCK = 12
_LOOSENESS = (0.6, 0.15, 0.0)  # tried in turn; see `Sketches.bounds`
_TOO_MANY = 1 / 25  # scoring this share of the rows takes longer than working out tighter bounds
_HALF_ROUNDING = 3e-3  # more than float16 can take from a bound
_ROWS_AT_ONCE = 2048
_BOUNDS_AT_ONCE = 131_072
_FIRST_REACH = 16  # rows before and after a good one that are scored with it


def find_hits(rows: IndexRows, query: Query, k: int, span: float) -> list[Hit]:
    """Return the best `k` hits for `query`, best first. `span` is the seconds of footage that a row covers.

    It ranks the best rows with their neighbours, and loads more of either until the list can no longer change.
    """
    if not rows.count:
        return []
    scan, typical = Scan(rows, query), sum(float(rows.means[field] @ wanted) for field, wanted in query.items())
    blocks, reach = k + k // 2, _FIRST_REACH
    best, floor = scan.best(blocks)
    loaded = rows.around(best, reach)
    while True:
        hits, ends = _rank_loaded(rows, loaded, scan.scores(loaded), k, span, typical, floor)
        if not _contains_all(loaded, rows.around(ends, 1)):  # a hit may go on beyond what is loaded
            reach *= 8
            more = rows.around(ends, reach)
        elif len(hits) < k and floor > -np.inf:
            blocks *= 4
            best, floor = scan.best(blocks)
            more = rows.around(best, _FIRST_REACH)
        else:
            return hits
        loaded = rows.around(np.concatenate([loaded, more]), 0)


class Scan:
    """One query's upper bounds on the scores of all rows, which are tightened only when they rule out too few."""

    def __init__(self, rows: IndexRows, query: Query) -> None:
        self._rows, self._query = rows, query
        self._tighter = list(_LOOSENESS if rows.sketches else _LOOSENESS[:1])
        self._bounds = np.empty(rows.offsets[-1], np.float16)
        self._bits = self._bounds.view(np.int16)
        self._tighten()

    def scores(self, rows: RowNumbers) -> NDArray[np.float32]:
        """Return the exact float32 scores of `rows`, which must be in rising order."""
        scores = np.zeros(len(rows), np.float32)
        for first in range(0, len(rows), _ROWS_AT_ONCE):
            some = slice(first, first + _ROWS_AT_ONCE)
            for field, wanted in self._query.items():
                scores[some] += (self._rows.read(field, rows[some]).float() @ torch.from_numpy(wanted)).numpy()
        return scores

    def best(self, blocks: int) -> tuple[RowNumbers, float]:
        """Return the best live rows, from about `blocks` blocks, and a score that no other live row exceeds."""
        if blocks * _BLOCK >= self._rows.count:
            return self._rows.all(), -np.inf
        while True:
            _, floor = self._best_of(self._promising(blocks), blocks, -np.inf)
            # Positive float16 numbers are in the order of their bits, which are far quicker to compare.
            least = np.float16(floor - _HALF_ROUNDING)
            possible = _at_least(self._bits, least.view(np.int16)) if least > 0 else _at_least(self._bounds, least)
            if len(possible) <= _TOO_MANY * len(self._bounds) or not self._tighter:
                return self._best_of(possible, blocks, floor)
            self._tighten()

    def _promising(self, blocks: int) -> RowNumbers:
        """Return the row with the highest bound in each of many chunks. Their scores give a first floor."""
        size = _BLOCK * max(len(self._bounds) // (_BLOCK * _CHUNKS_PER_BLOCK * blocks), 1)
        chunks = len(self._bounds) // size
        return self._bits[: chunks * size].reshape(chunks, size).argmax(1) + size * np.arange(chunks)

    def _best_of(self, rows: RowNumbers, blocks: int, floor: float) -> tuple[RowNumbers, float]:
        """Score `rows`, raise `floor` to the top score of the `blocks`-th best block, and drop the rows below it."""
        scores = self.scores(rows)
        kept = np.flatnonzero(scores >= floor - 1e-6)  # a sum's last digit depends on its place in the batch
        kept = kept[self._rows.are_live(rows[kept])]
        rows, scores = rows[kept], scores[kept]
        tops = np.maximum.reduceat(scores, np.flatnonzero(np.diff(rows // _BLOCK, prepend=-1)))
        floor = float(np.partition(tops, -blocks)[-blocks]) if len(tops) >= blocks else floor
        return rows[scores >= floor], floor

    def _tighten(self) -> None:
        """Recompute every row's bound at the next level of `_LOOSENESS`."""
        looseness, offsets = self._tighter.pop(0), self._rows.offsets.tolist()
        for number, (field, wanted) in enumerate(self._query.items()):
            for part, bounds in self._bounds_of(field, wanted, looseness):
                total = self._bounds[offsets[part] : offsets[part + 1]]
                if number:
                    torch.from_numpy(total).add_(torch.from_numpy(bounds[: len(total)]))
                else:
                    total[:] = bounds[: len(total)]

    def _bounds_of(
        self, field: str, wanted: NDArray[np.float32], looseness: float
    ) -> Iterator[tuple[int, NDArray[np.float16]]]:
        """Yield each part's number and its bounds for one field. A part without a sketch is scored directly."""
        if field in self._rows.sketches:
            yield from self._rows.sketches[field].bounds(wanted, looseness)
        for number, part in enumerate(self._rows.parts):
            if field not in part.sketches:
                yield number, (getattr(part.vectors, field) @ torch.from_numpy(wanted).half()).numpy()


def _at_least(values: np.ndarray, least: np.generic) -> RowNumbers:
    """Return where `values` are at least `least`, working in pieces that fit the processor's cache."""
    firsts = range(0, len(values), _BOUNDS_AT_ONCE)
    return np.concatenate([(values[at : at + _BOUNDS_AT_ONCE] >= least).nonzero()[0] + at for at in firsts])


def _rank_loaded(
    rows: IndexRows, loaded: RowNumbers, scores: np.ndarray, k: int, span: float, typical: float, floor: float
) -> tuple[list[Hit], RowNumbers]:
    """Return the hits among the `loaded` rows, and the first and last row of each hit."""
    files, times, listing = rows.files(loaded), rows.read("times", loaded).numpy(), rows.listing
    order = np.lexsort((files, times, listing.videos[files]))
    loaded, files, times, scores = loaded[order], files[order], times[order], scores[order].clip(-1, 1)
    starts, ends = times - span / 2, times + span / 2
    if len(cut := np.flatnonzero(listing.is_cut[files])):  # whether cuts touch depends on where they end
        distinct, which = np.unique(files[cut], return_inverse=True)
        limits = np.array([(listing[file].start, listing[file].end) for file in distinct.tolist()])[which].T
        starts[cut], ends[cut] = starts[cut].clip(*limits), ends[cut].clip(*limits)
    extents = rank(Scored(listing.videos[files], starts, ends, scores), k, typical, min(floor, 1) - 1e-6)
    rows.check(np.concatenate([loaded[:0], *(loaded[extent.first : extent.last + 1] for extent in extents)]))
    hits = []
    for peak, _, _, start, end in extents:
        video = listing[int(files[peak])]
        if not listing.is_cut[files[peak]]:
            start, end = max(start, float(video.start)), min(end, float(video.end))
        hits.append(Hit(video.path, start, end, float(scores[peak]), float(times[peak]), video.name))
    return hits, loaded[[row for extent in extents for row in (extent.first, extent.last)]]


def _contains_all(rising: RowNumbers, wanted: RowNumbers) -> bool:
    return bool((rising.take(rising.searchsorted(wanted), mode="clip") == wanted).all())
