"""Tests whether held-out pictures score higher with their own sounds than unrelated sound would let them.

An AUC above 0.5 does not show that. A few videos may pair up by luck. And where parts of a video are held out, a model
can score well by remembering what was seen and heard at about that time.
"""

from collections import defaultdict
from typing import Self

import numpy as np
from numpy.typing import NDArray

from soundsight.data.moments import Moments
from soundsight.data.shots import Shots, thumbnail
from soundsight.data.split import Segment
from soundsight.metrics import Floats, Groups
from soundsight.models.inputs import Inputs

FEWEST_SAMPLES = 5  # fewer groups or stretches can all be lucky
_ENOUGH_GROUPS = 8  # with these, a test within videos would only dilute the one across them
_PERMUTATIONS = 9999
_LEAST_GAIN = 0.1  # standard deviations of all the scores; slow drift gives a gain that is steady but smaller
_SECONDS_OF_A_SAMPLE = 3.0  # for a model that compares timing


class Significance:
    """The one-sided tests that some held-out moments allow. Each argument has one number for each moment.

    Args:
        groups: The group of videos that it belongs to, or None if groups are not to be compared.
        stretches: Within a group, it is compared only with the moments that share this number.
        samples: The moments that share this number count as one piece of evidence in that comparison.
    """

    def __init__(self, groups: Groups | None, stretches: Groups, samples: Groups) -> None:
        self._groups, self._stretches, self._samples = groups, stretches, samples

    @classmethod
    def of(cls, rows: NDArray[np.void], moments: Moments, inputs: Inputs, is_split_by_time: bool) -> Self:
        """Plan the tests for the cache's `rows`, which were taken from `moments`."""
        segments = [moments.segments[number] for number in rows["segment"]]
        groups, timing = np.array([segment.group for segment in segments], int), inputs.task.compares_timing
        # Copies of a take are one sample, since they share a group and a clock.
        times = rows["time"] if timing else np.array([segment.start for segment in segments])
        samples = _numbered(groups, times // _SECONDS_OF_A_SAMPLE)
        stretches = rows["segment"]
        if is_split_by_time and not timing:
            stretches = _numbered(stretches, _shared_shots(rows, moments, inputs))
        return cls(None if timing or is_split_by_time else groups, stretches, samples)

    def p_value(self, scores: Floats) -> float | None:
        """Return how often unrelated sound would do as well, or None if there are too few moments to tell.

        `scores` is (pictures, sounds) for the first moments, with the true pairs on the diagonal.
        """
        count = len(scores)
        scores = scores.astype(float) / max(float(scores.std()), 1e-9)
        groups = np.zeros(count, int) if self._groups is None else _numbered(self._groups[:count])
        tests = [_across_groups(scores, groups)]
        if groups.max() + 1 < _ENOUGH_GROUPS:
            tests.append(_within_stretches(scores, self._stretches[:count], self._samples[:count]))
        found = [p for p in tests if p is not None]
        return min(min(found) * len(found), 1.0) if found else None


def _across_groups(scores: Floats, groups: Groups) -> float | None:
    """A permutation test: do the groups' pictures fit their own sounds better than those dealt out at random?"""
    if (count := groups.max() + 1) < FEWEST_SAMPLES:
        return None
    members = groups == np.arange(count)[:, None]
    weights = members / members.sum(1, keepdims=True)
    fits = weights @ scores @ weights.T
    orders = np.random.default_rng(0).permuted(np.tile(np.arange(count), (_PERMUTATIONS, 1)), axis=1)
    as_good = fits[np.arange(count), orders].sum(1) >= fits.trace() - 1e-9
    return float(as_good.sum() + 1) / (_PERMUTATIONS + 1)


def _within_stretches(scores: Floats, stretches: Groups, samples: Groups) -> float | None:
    """Student's test: do pictures fit the sound of their own moment better than the rest of their stretch?"""
    from scipy.special import stdtr

    others = (stretches[:, None] == stretches) & ~np.eye(len(scores), dtype=bool)
    some = others.any(1)
    gains = scores.diagonal()[some] - ((scores + scores.T) / 2 * others).sum(1)[some] / others.sum(1)[some]
    sizes = np.bincount(numbers := _numbered(samples[some]))
    if (count := len(sizes)) < FEWEST_SAMPLES:
        return None
    means = np.bincount(numbers, gains) / sizes
    error = max(means.std(ddof=1) / np.sqrt(count), 1e-9)
    return float(stdtr(count - 1, (_LEAST_GAIN - means.mean()) / error))


def _shared_shots(rows: NDArray[np.void], moments: Moments, inputs: Inputs) -> Groups:
    """Return -1 for each moment in the first shot of a held-out block, 1 in the last of several, and otherwise 0.

    Those two shots run on into the training footage, so a model may tell them from the others by memory.
    """
    ends = {(segment.file, segment.end): segment for segment in moments.segments}
    first_of: dict[Segment, Segment] = {}
    for segment in moments.segments:
        first_of[segment] = first_of.get(ends.get((segment.file, segment.start), segment), segment)
    blocks = defaultdict(list)
    for row in np.argsort(rows["time"]):
        blocks[first_of[moments.segments[rows["segment"][row]]]].append(row)

    def thumbnail_of(row: np.void) -> NDArray[np.int16]:
        recording = moments.recording(moments.segments[row["segment"]].video)
        return thumbnail(inputs.task.frame_at(recording, float(row["time"]))[None])

    sides = np.zeros(len(rows), int)
    for block in blocks.values():
        shots = np.cumsum([0, *Shots(map(thumbnail_of, rows[block])).cuts])
        sides[block] = np.where(shots == 0, -1, shots == shots[-1])
    return sides


def _numbered(*columns: Groups | Floats) -> Groups:
    """Number the distinct rows of some columns from 0."""
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()
