"""The measures that training, evaluation and the audit report, with their confidence intervals.

Moments of one video rise and fall together, so every interval counts groups (videos or scenes) and not single items.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.floating]
Mask = NDArray[np.bool_]
Groups = NDArray[np.integer]
Box = tuple[float, float, float, float]  # x0, y0, x1, y1

NDCG_DEPTH = 30  # as in the paper
GOOD_IOU = 0.5  # cIoU is the share of samples that reach this
_IOU_THRESHOLDS = np.arange(21) / 20
_BOOTSTRAP_DRAWS = 1000


@dataclass(frozen=True)
class Metric:
    """A value in 0..1 with its confidence interval, or the `reason` why it could not be measured."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    reason: str | None = None

    @classmethod
    def rounded(cls, value: float, low: float, high: float) -> Self:
        """Make a metric whose numbers are clipped to 0..1 and rounded to five places."""
        return cls(*np.array([value, low, high], float).clip(0, 1).round(5).tolist())

    @classmethod
    def around(cls, value: float, margin: float) -> Self:
        """Make a metric whose interval reaches `margin` either way."""
        return cls.rounded(value, value - margin, value + margin)

    def __str__(self) -> str:
        return "-" if self.value is None else f"{self.value:.3f} [{self.low:.3f}, {self.high:.3f}]"


@dataclass(frozen=True)
class PairScores:
    """The scores of pairs that correspond (positives) and of pairs that do not (negatives).

    Attributes:
        positives: (P,) scores.
        negatives: (N,) scores.
        positive_groups: (P,) the number of the group that each positive comes from.
        negative_groups: (1, N) the same for the negatives, or (2, N) where picture and sound come from two groups.
    """

    positives: Floats
    negatives: Floats
    positive_groups: Groups
    negative_groups: Groups

    @classmethod
    def of_matrix(cls, scores: Floats, is_negative: Mask, groups: Groups) -> Self:
        """Take the diagonal of (pictures, sounds) `scores` as positives, and the `is_negative` cells as negatives."""
        return cls(scores.diagonal(), scores[is_negative], groups, groups[np.array(is_negative.nonzero())])

    @property
    def group_count(self) -> int:
        """The number of groups that the pairs come from."""
        return len(np.union1d(self.positive_groups, self.negative_groups))

    @property
    def separation(self) -> float:
        """How far the mean positive is above the mean negative, in the negatives' standard deviations."""
        return float((self.positives.mean() - self.negatives.mean()) / max(self.negatives.std(), 1e-6))

    def auc(self, confidence: float = 0.95) -> tuple[float, float]:
        """Return the ROC AUC, with ties counting half, and the margin of its interval. Chance is 0.5."""
        wins, losses = _share_below(self.negatives, self.positives), 1 - _share_below(self.positives, self.negatives)
        return float(wins.mean()), self._margin(wins, losses, confidence)

    def accuracy(self, threshold: float, confidence: float = 0.95) -> tuple[float, float]:
        """Return the balanced accuracy of taking scores above `threshold` for positives, and its margin."""
        accepted, rejected = (self.positives > threshold) / 2, (self.negatives <= threshold) / 2
        return float(accepted.mean() + rejected.mean()), self._margin(accepted, rejected, confidence)

    def _margin(self, of_positives: Floats, of_negatives: Floats, confidence: float) -> float:
        """Add up how far each group moves the two means, and take the spread of those sums as the error."""
        size = int(max(self.positive_groups.max(), self.negative_groups.max())) + 1
        parts = [(self.positive_groups, of_positives), *((groups, of_negatives) for groups in self.negative_groups)]
        influence = np.sum([np.bincount(groups, (own - own.mean()) / len(own), size) for groups, own in parts], 0)
        count = self.group_count
        if count < 2:
            return 0.5
        return min(t_margin(np.sqrt(np.square(influence).sum() * count / (count - 1)), count, confidence), 0.5)


def t_margin(standard_error: float, groups: int, confidence: float) -> float:
    """Return half the width of Student's interval, for a standard error that was estimated from so many groups."""
    from scipy.special import stdtrit

    return float(standard_error * stdtrit(groups - 1, (1 + confidence) / 2))


class Bootstrap:
    """Gives 95% intervals by drawing whole groups with replacement. Every metric meets the same draws.

    Args:
        groups: The name of each item's group.
        seed: Decides the draws.
    """

    def __init__(self, groups: Sequence[str], seed: int) -> None:
        names, self.groups = np.unique(groups, return_inverse=True)
        chances = np.full(len(names), 1 / len(names))
        draws = np.random.default_rng(seed).multinomial(len(names), chances, _BOOTSTRAP_DRAWS)
        self._counts = np.vstack([np.ones(len(names)), draws], dtype=np.float32)  # first, the data as they are

    def mean(self, values: ArrayLike) -> Metric:
        """Return the mean of one value for each item. An item whose value is NaN does not count."""
        values = np.asarray(values, float)
        sums, sizes = (np.bincount(self.groups, part) for part in (np.nan_to_num(values), ~np.isnan(values)))
        totals, weights = (self._counts @ np.array([sums, sizes], np.float32).T).T
        with np.errstate(invalid="ignore"):
            return _with_percentiles(totals / weights)

    def of(self, statistic: Callable[[Floats], float]) -> Metric:
        """Return any `statistic`, which is called with the number of times that each item was drawn."""
        with np.errstate(invalid="ignore"):
            return _with_percentiles(np.array([statistic(draw[self.groups].astype(float)) for draw in self._counts]))


def best_first(scores: Floats, k: int) -> NDArray[np.intp]:
    """Return the columns of the `k` highest of (queries, gallery) `scores`, as (queries, k) with the best first."""
    k = min(k, scores.shape[1])
    best = np.argpartition(scores, -k)[:, -k:]
    return np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), kind="stable"), 1)


def gain(relevance: NDArray[np.uint8]) -> Floats:
    """Return nDCG's gain, 2^r - 1, for each relevance r."""
    return np.exp2(relevance, dtype=np.float32) - 1


def dcg(gains: Floats) -> Floats:
    """Return each query's discounted cumulative gain, from (queries, results) gains in ranked order."""
    gains = gains[:, :NDCG_DEPTH]
    return gains @ (1 / np.log2(np.arange(gains.shape[1]) + 2))


def ideal_dcg(gains: Floats) -> Floats:
    """Return each query's best possible `dcg`, by which nDCG divides. With nothing to find, it is infinite."""
    ideal = dcg(np.sort(gains)[:, ::-1])
    return np.where(ideal > 0, ideal, np.inf)


def recall(scores: Floats, own: Floats, k: int) -> Floats:
    """Return 1 for each query whose right answer is in the top `k`, and its chance of being there among ties.

    `scores` is (queries, gallery), and `own` is (queries,) with the score of each query's right answer.
    """
    above, level = (scores > own[:, None]).sum(1), (scores == own[:, None]).sum(1)
    return ((k - above) / level).clip(0, 1)


def mask_iou(one: Mask, other: Mask) -> float:
    """Return the intersection over union of two masks of one shape, or 0 if both are empty."""
    return float(np.count_nonzero(one & other) / (np.count_nonzero(one | other) or 1))


def box_iou(one: Box, other: Box) -> float:
    """Return the intersection over union of two boxes in 0..1. Parts outside the picture do not count."""
    corners = np.clip([one, other], 0, 1).reshape(2, 2, 2)  # (box, near or far, x or y)
    both = (corners[:, 1].min(0) - corners[:, 0].max(0)).clip(min=0).prod()
    return float(both and both / ((corners[:, 1] - corners[:, 0]).prod(1).sum() - both))


def success_area(ious: Floats) -> Floats:
    """Return each sample's area under its success curve as the required IoU goes from 0 to 1.

    The mean of these is what localisation papers report as "AUC" beside cIoU.
    """
    return np.trapezoid((ious[:, None] >= _IOU_THRESHOLDS).astype(float), _IOU_THRESHOLDS)


class Detections:
    """Average precision and max-F1 as SLAVC defines them.

    A true positive is confident, has a source in view, and is in the right place. A confident map in the wrong place
    is a false positive, and not also a false negative.

    Args:
        confidence: (items,) how sure the model is of each item.
        present: (items,) whether the source is in view.
        placed: (items,) whether the map overlaps the source well enough.
    """

    def __init__(self, confidence: Floats, present: Mask, placed: Mask) -> None:
        self._levels, self._present, self._right = (
            np.unique(-confidence, return_inverse=True)[1],
            present,
            present & placed,
        )

    def average_precision(self, weights: Floats) -> float:
        """Return the area under the interpolated precision-recall curve. Each item counts `weights` times."""
        precision, recall = self._curve(weights)
        return float(np.diff(recall, prepend=0) @ np.maximum.accumulate(precision[::-1])[::-1])

    def max_f1(self, weights: Floats) -> float:
        """Return the best F1 over all thresholds. Each item counts `weights` times."""
        precision, recall = self._curve(weights)
        return float(np.nan_to_num(2 * precision * recall / (precision + recall)).max())

    def _curve(self, weights: Floats) -> tuple[Floats, Floats]:
        true, sources, all_ = (np.bincount(self._levels, weights * n).cumsum() for n in (self._right, self._present, 1))
        return true / all_.clip(min=1), true / (true + sources[-1] - sources).clip(min=1)


def _share_below(others: Floats, values: Floats) -> Floats:
    """For each value, return the share of `others` that it beats, with ties counting half."""
    ordered = np.sort(others)
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / (2 * len(ordered))


def _with_percentiles(values: Floats) -> Metric:
    """Take the first value as the measurement, and the others as its bootstrap draws."""
    return Metric.rounded(values[0], *np.nanquantile(values[1:], [0.025, 0.975]))
