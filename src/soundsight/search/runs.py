"""Joining the rows in which something is heard into runs, and keeping one name for each sound."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from soundsight.media.types import Times
from soundsight.models.trunks.audioset import Tag

Numbers = NDArray[np.int64]
Mask = NDArray[np.bool_]

_LIKELY_ANCESTOR, _LEAD = 0.4, 1.5  # a probability, and a ratio of two
_SAME_SOUND = 2.0  # seconds around a run within which its ancestors count as the same sound


class Runs(NamedTuple):
    """Stretches of rows in which one label is heard, in order of label and then of time.

    The first five arrays have an entry for each row of each run, so a row appears once for each of its labels.

    Attributes:
        rows: The position of the row among those that were searched.
        times: Its time in seconds, on one clock on which different files lie far apart.
        labels: The number of the label.
        scores: The label's probability in that row.
        is_sure: Whether that row alone is enough to log the run.
        firsts: (runs,) the first entry of each run.
    """

    rows: Numbers
    times: Times
    labels: Numbers
    scores: NDArray[np.float32]
    is_sure: Mask
    firsts: Numbers

    @classmethod
    def find(
        cls, rows: Numbers, clock: Times, labels: Numbers, scores: NDArray[np.float32], is_sure: Mask, gap: float
    ) -> "Runs":
        """Join the entries of each label that are at most `gap` seconds apart.

        `rows` must be in rising order, and `clock` has the time of every row.
        """
        order = labels.astype(np.int16).argsort(kind="stable")  # NumPy sorts such small numbers in linear time
        rows, labels = rows[order], labels[order]
        begins = (np.diff(labels, prepend=-1) != 0) | (np.diff(clock[rows], prepend=-np.inf) > gap)
        return cls(rows, clock[rows], labels, scores[order], is_sure[order], np.flatnonzero(begins))

    @property
    def lengths(self) -> Numbers:
        """The number of rows in each run."""
        return np.diff(self.firsts, append=len(self.rows))

    @property
    def lasts(self) -> Numbers:
        """The last entry of each run."""
        return self.firsts + self.lengths - 1

    @property
    def tops(self) -> NDArray[np.float32]:
        """The highest score of each run."""
        return np.maximum.reduceat(self.scores, self.firsts)

    @property
    def has_sure_row(self) -> Mask:
        """Whether any row of each run `is_sure`."""
        return np.logical_or.reduceat(self.is_sure, self.firsts)

    @property
    def totals(self) -> NDArray[np.float32]:
        """The sum of each run's scores."""
        return np.add.reduceat(self.scores, self.firsts)

    @property
    def peaks(self) -> Numbers:
        """The first entry of each run that has its highest score."""
        highest = np.flatnonzero(self.scores == self.tops.repeat(self.lengths))
        return highest[highest.searchsorted(self.firsts)]

    def share(self, entries: Mask) -> NDArray[np.float64]:
        """Return the share of each run's entries that are true in `entries`."""
        return np.add.reduceat(entries, self.firsts, dtype=float) / self.lengths

    def keep(self, wanted: Mask) -> "Runs":
        """Return the runs that are true in `wanted`."""
        entries, lengths = wanted.repeat(self.lengths), self.lengths[wanted]
        firsts = lengths.cumsum() - lengths
        return Runs._make([*(column[entries] for column in self[:-1]), firsts])


class TagTree:
    """Which of a sound model's tags is a kind of which.

    Attributes:
        tags: The tags, by number.
        ancestors: (tags, depth) the numbers of each tag's ancestors, the nearest first, and then -1.
    """

    def __init__(self, tags: Sequence[Tag]) -> None:
        self.tags, numbers = tags, {tag.name: number for number, tag in enumerate(tags)}
        lines = [[numbers[name] for name in tag.ancestors if name in numbers] for tag in tags]
        depth = max([1, *map(len, lines)])
        self.ancestors = np.array([line + [-1] * (depth - len(line)) for line in lines], int).reshape(-1, depth)
        self._is_broad = np.array([tag.is_broad for tag in tags], bool)
        self._is_under = (self.ancestors[:, :, None] == np.arange(len(tags))).any(1)  # (descendants, ancestors)
        self._is_leaf = ~self._is_under.any(0)

    def under(self, numbers: Sequence[int]) -> Mask:
        """Return which tags are one of `numbers`, or a kind of one."""
        return np.isin(np.arange(len(self.tags)), numbers) | self._is_under[:, list(numbers)].any(1)

    def refinements(self, rows: Numbers, tags: Numbers, scores: NDArray[np.float32]) -> Mask:
        """Return which tags say what kind of a likely ancestor is heard, with no rival. `rows` must be in rising order.

        A sound model may be sure of "Vehicle" and give "Helicopter" little, though far more than anything else.
        """
        support, rival = np.zeros_like(scores), np.zeros_like(scores)
        firsts, distance = np.arange(len(rows)), 1
        while len(firsts := firsts[: firsts.searchsorted(len(rows) - distance)]):
            firsts = firsts[rows[firsts] == rows[firsts + distance]]  # each pair of tags in one row, in turn
            for own, other in ((firsts, firsts + distance), (firsts + distance, firsts)):
                is_above, is_below = self._is_under[tags[own], tags[other]], self._is_under[tags[other], tags[own]]
                support[own] = np.maximum(support[own], scores[other] * is_above)
                rival[own] = np.maximum(rival[own], scores[other] * ~(is_above | is_below))
            distance += 1
        return (support >= _LIKELY_ANCESTOR) & (scores >= _LEAD * rival)

    def most_specific(self, runs: Runs) -> Runs:
        """Drop the runs that only give another name to a sound, as "Animal" and "Bow-wow" do beside "Bark"."""
        if not len(runs.firsts):
            return runs
        explained = runs.share(self._near_a_descendant(runs))
        runs = runs.keep(explained <= np.where(self._is_broad[runs.labels[runs.firsts]], 0, 0.5))
        return runs.keep(runs.share(self._beaten_by_a_sibling(runs)) < 0.5)

    def _near_a_descendant(self, runs: Runs) -> Mask:
        """Return which entries lie in or near a run of one of their tag's descendants."""
        # Each tag gets a stretch of one long clock, so that a single search serves them all.
        stretch = np.ptp(runs.times) + 4 * _SAME_SOUND
        ancestors = self.ancestors[runs.labels[runs.firsts]]
        run, level = np.nonzero(ancestors >= 0)
        starts = np.append(ancestors[run, level] * stretch + runs.times[runs.firsts[run]] - _SAME_SOUND, -np.inf)
        ends = np.append(ancestors[run, level] * stretch + runs.times[runs.lasts[run]] + _SAME_SOUND, -np.inf)
        order, places = starts.argsort(), runs.labels * stretch + runs.times
        return places <= np.maximum.accumulate(ends[order])[starts[order].searchsorted(places, "right") - 1]

    def _beaten_by_a_sibling(self, runs: Runs) -> Mask:
        """Return which entries share their row with a stronger run of another last twig of the same branch."""
        parents = self.ancestors[runs.labels, 0]
        rivals = np.flatnonzero(self._is_leaf[runs.labels] & (parents >= 0))
        strengths = runs.totals.repeat(runs.lengths)[rivals]
        places = runs.rows[rivals] * len(self.tags) + parents[rivals]
        order, beaten = np.lexsort((-strengths, places)), np.zeros(len(runs.rows), bool)
        beaten[rivals[order]] = np.diff(places[order], prepend=-1) == 0
        return beaten
