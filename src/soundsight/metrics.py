"""The measures that training, evaluation and the audit report, with their confidence intervals.

Moments of one video rise and fall together, so every interval counts groups (videos or scenes) and not single items.
All intervals come from `interval`, and `benchmarks/intervals.py` measures how often they hold the truth.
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
DISCOUNTS = 1 / np.log2(np.arange(NDCG_DEPTH) + 2)  # nDCG's weight for each rank
GOOD_IOU = 0.5  # cIoU is the share of samples that reach this
_IOU_THRESHOLDS = np.arange(21) / 20
_BOOTSTRAP_DRAWS = 1000
_UNSEEN_WEIGHT = 0.75  # in groups; 1 gives Clopper and Pearson's interval, which is wider than it needs to be


@dataclass(frozen=True)
class Metric:
    """A value in 0..1 with its confidence interval. If either is missing, `reason` says why."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    reason: str | None = None

    @property
    def margin(self) -> float:
        """The distance from the value to the further end of its interval. With no interval, that end is 0 or 1."""
        assert self.value is not None
        low, high = (0.0, 1.0) if self.low is None or self.high is None else (self.low, self.high)
        return max(self.value - low, high - self.value)

    def __str__(self) -> str:
        if self.value is None:
            return "-"
        return f"{self.value:.3f}" + ("" if self.low is None else f" [{self.low:.3f}, {self.high:.3f}]")


def interval(value: float, variance: float, sizes: ArrayLike, confidence: float = 0.95) -> Metric:
    """Return a `value` in 0..1 with its confidence interval. One group gives no interval.

    A few groups may agree by luck, and a rare kind of video may be missing altogether, so their spread is not enough.
    As in Clopper and Pearson's interval for a share, each end allows for an unseen group at 0 or at 1. The end is a
    quantile of the beta distribution that has the mean and the variance of the Bayesian bootstrap with that group.

    Args:
        value: The measurement.
        variance: The square of its standard error, estimated over the groups.
        sizes: The number of items in each group.
        confidence: The share of samples whose interval should hold the truth.
    """
    from scipy.special import betaincinv

    value = min(max(value, 0.0), 1.0)  # a rounding error may have taken it outside
    if np.count_nonzero(sizes) < 2:
        return Metric(value, reason="an interval needs two videos or scenes, and a figure has only one")
    count = _effective_count(sizes)
    total = count + _UNSEEN_WEIGHT

    def lower_end(share: float) -> float:
        mean, square = count / total * np.array([share, share**2 + variance * (count - 1)])
        concentration = mean * (1 - mean) * (total + 1) / (square - mean**2) - 1 if share > 0 else 0
        if concentration <= 0:
            return 0.0
        return float(betaincinv(mean * concentration, (1 - mean) * concentration, (1 - confidence) / 2))

    return Metric(value, lower_end(value), 1 - lower_end(1 - value))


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
        """Return the value and the margin of `auc_metric`."""
        return _value_and_margin(self.auc_metric(confidence))

    def accuracy(self, threshold: float, confidence: float = 0.95) -> tuple[float, float]:
        """Return the value and the margin of `accuracy_metric`."""
        return _value_and_margin(self.accuracy_metric(threshold, confidence))

    def wins(self) -> Floats:
        """Return the share of the negatives that each positive beats, with ties counting half."""
        return share_below(self.negatives, self.positives)

    def auc_metric(self, confidence: float = 0.95) -> Metric:
        """Return the ROC AUC, with ties counting half. Chance is 0.5."""
        wins, losses = self.wins(), 1 - share_below(self.positives, self.negatives)
        return self._metric(float(wins.mean()), wins, losses, confidence)

    def accuracy_metric(self, threshold: float, confidence: float = 0.95) -> Metric:
        """Return the balanced accuracy of taking scores above `threshold` for positives."""
        accepted, rejected = (self.positives > threshold) / 2, (self.negatives <= threshold) / 2
        return self._metric(float(accepted.mean() + rejected.mean()), accepted, rejected, confidence)

    def _metric(self, value: float, of_positives: Floats, of_negatives: Floats, confidence: float) -> Metric:
        """Add up how far each group moves the two means, and take the spread of those sums as the error."""
        size = int(max(self.positive_groups.max(), self.negative_groups.max())) + 1
        first, last = self.negative_groups[0], self.negative_groups[-1]
        moves, sizes = [], []
        # The last part is the second group of each negative that has two. A pair within one group counts once.
        for groups, values, counts in (
            (self.positive_groups, of_positives, True),
            (first, of_negatives, True),
            (last, of_negatives, first != last),
        ):
            sizes.append(np.bincount(groups, minlength=size))
            moves.append(_influence(np.bincount(groups, (values - values.mean()) * counts, size), sizes[-1]))
        # The side that has the fewest groups sets how much can be known.
        return interval(value, float(np.square(np.sum(moves, 0)).sum()), min(sizes, key=_effective_count), confidence)


class Bootstrap:
    """Gives 95% intervals from how much a figure varies when whole groups are drawn with replacement.

    Args:
        groups: The name of each item's group.
        seed: Decides the draws, which are the same for every figure.
    """

    def __init__(self, groups: Sequence[str], seed: int) -> None:
        self.groups, self._seed = np.unique(groups, return_inverse=True)[1], seed

    def mean(self, values: ArrayLike, moves: Floats | None = None) -> Metric:
        """Return the mean of one value for each item. An item whose value is NaN does not count.

        If items bear on each other's values, as a gallery does on its queries, `moves` says how far each moves the mean
        in that way.
        """
        values = np.asarray(values, float)
        mean = float(np.nanmean(values))
        sums, sizes = (np.bincount(self.groups, part) for part in (np.nan_to_num(values - mean), ~np.isnan(values)))
        influence = _influence(sums, sizes) + (0 if moves is None else np.bincount(self.groups, moves))
        return interval(mean, float(np.square(influence).sum()), sizes)  # a mean needs no draws

    def of(self, statistic: Callable[[Floats], float], counted: Mask | None = None) -> Metric:
        """Return any `statistic` in 0..1, which is called with the number of times that each item was drawn.

        If the statistic rests on only some of the items, such as those with a source in view, `counted` marks them.
        """
        sizes, count = np.bincount(self.groups, counted), self.groups.max() + 1
        draws = np.random.default_rng(self._seed).multinomial(count, np.full(count, 1 / count), _BOOTSTRAP_DRAWS)
        with np.errstate(invalid="ignore"):
            value, *drawn = (statistic(draw[self.groups].astype(float)) for draw in (np.ones(count), *draws))
        effective = _effective_count(sizes)
        return interval(value, float(np.nanvar(drawn)) * effective / max(effective - 1, 1e-9), sizes)


def jackknife(statistic: Callable[[Mask], float], groups: Groups) -> tuple[float, float]:
    """Return a statistic and the margin of its 95% interval, from leaving out one group at a time.

    Args:
        statistic: Is called with a mask of the items to count, and returns a value of at most 1.
        groups: The number of each item's group, counting from 0.
    """
    value, sizes = statistic(np.ones(len(groups), bool)), np.bincount(groups)
    variance = np.var([statistic(groups != group) for group in range(len(sizes))]) * (len(sizes) - 1)
    lowest = min(value - 0.5, 0)  # a correlation may be negative
    span = 1 - lowest
    return value, span * interval((value - lowest) / span, float(variance) / span**2, sizes).margin


def best_first(scores: Floats, k: int) -> NDArray[np.intp]:
    """Return the columns of the `k` highest of (queries, gallery) `scores`, as (queries, k) with the best first."""
    k = min(k, scores.shape[1])
    best = np.argpartition(scores, -k)[:, -k:]
    return np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), kind="stable"), 1)


def gain(relevance: NDArray[np.uint8]) -> Floats:
    """Return nDCG's gain, 2^r - 1, for each relevance r."""
    return np.exp2(relevance, dtype=np.float32) - 1


def ranked_sums(gains: Floats | Mask, best: NDArray[np.intp], weights: Floats) -> Floats:
    """Return each query's weighted sum of its first results' gains, which with `DISCOUNTS` is its DCG.

    Args:
        gains: The (queries, gallery) gains.
        best: The columns of each query's results, best first. Give one more than `weights`, if there are so many.
        weights: The weight of each rank.

    Returns:
        (queries, 1 + gallery) sums: first for the whole gallery, and then with each of its items left out.
    """
    best = best[:, : len(weights) + 1]
    ranked = np.pad(np.take_along_axis(gains, best, 1), ((0, 0), (0, 1))).astype(np.float32)
    weights = weights[: best.shape[1]]
    depth = len(weights)
    sums = np.repeat((ranked[:, :depth] @ weights).astype(np.float32)[:, None], 1 + gains.shape[1], 1)
    # Leaving a result out moves all those after it up by one.
    changes = (np.diff(ranked)[:, :depth] * weights)[:, ::-1].cumsum(1)[:, ::-1]
    np.put_along_axis(sums, 1 + best[:, :depth], sums[:, :1] + changes, 1)
    return sums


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


def share_below(others: Floats, values: Floats) -> Floats:
    """For each value, return the share of `others` that it beats, with ties counting half."""
    ordered = np.sort(others)
    return (np.searchsorted(ordered, values, "left") + np.searchsorted(ordered, values, "right")) / (2 * len(ordered))


def _influence(sums: NDArray[np.number], sizes: ArrayLike) -> Floats:
    """Return how far each group moves a mean, from the `sums` of its items' differences from that mean.

    A large group pulls the mean towards itself, which hides part of its difference. That part is put back.
    """
    total = np.sum(sizes)
    return sums / np.sqrt(total * (total - np.asarray(sizes)).clip(min=1))


def _effective_count(sizes: ArrayLike) -> float:
    """Return the number of equal groups that would tell as much as groups of these sizes, by Kish's formula."""
    return float(np.sum(sizes) ** 2 / np.square(sizes, dtype=float).sum())


def _value_and_margin(metric: Metric) -> tuple[float, float]:
    assert metric.value is not None
    return metric.value, metric.margin
