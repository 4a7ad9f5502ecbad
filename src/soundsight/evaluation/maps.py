"""Measures of a heatmap against boxes, as EZ-VSL and SLAVC define them. Positions are in 0..1."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from soundsight.evaluation.arrays import Floats
from soundsight.evaluation.figures import Weights
from soundsight.evaluation.items import Box

SIDE = 224  # maps are compared at SIDE x SIDE
GOOD_IOU = 0.5
_IOU_THRESHOLDS = np.arange(21) / 20

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Guess:
    heatmap: Floats  # (SIDE, SIDE)
    peak: tuple[float, float]
    threshold: float | None = None  # from which the model takes a pixel for the source
    box: Box | None = None
    presence: float | None = None  # how sure it is that the source is in view


class Outcome(NamedTuple):
    hit: float
    iou: float  # of the top half of the pixels
    own_iou: float  # of the pixels above the model's own threshold
    box_iou: float
    has_box: float
    confidence: float  # the mean of the top quarter of the pixels
    presence: float


def judge(guess: Guess, boxes: Sequence[Box]) -> Outcome:
    truth, ordered = _mask(boxes), np.sort(guess.heatmap, axis=None)
    x, y = guess.peak
    confidence = float(ordered[-len(ordered) // 4 :].mean())
    return Outcome(
        hit=any(x0 <= x <= x1 and y0 <= y <= y1 for x0, y0, x1, y1 in boxes),
        iou=_iou(guess.heatmap >= ordered[len(ordered) // 2], truth),
        own_iou=0.0 if guess.threshold is None else _iou(guess.heatmap >= guess.threshold, truth),
        box_iou=max((_box_iou(guess.box, box) for box in boxes if guess.box), default=0.0),
        has_box=guess.box is not None,
        confidence=confidence,
        presence=confidence if guess.presence is None else guess.presence,
    )


def centred_disc() -> Guess:
    """It covers half the picture."""
    offsets = (np.arange(SIDE) + 0.5) / SIDE - 0.5
    radius = float(np.sqrt(0.5 / np.pi))
    return Guess(-np.hypot(offsets, offsets[:, None]), (0.5, 0.5), -radius, (0.5 - radius,) * 2 + (0.5 + radius,) * 2)


def success_area(ious: Floats) -> Floats:
    """Each sample's part in the AUC: the area under its success as the IoU asked for goes from 0 to 1."""
    return np.trapezoid((ious[:, None] >= _IOU_THRESHOLDS).astype(float), _IOU_THRESHOLDS)


class Detections:
    """A true positive is confident, has a source, and is in the right place.

    As in SLAVC, a confident map in the wrong place is a false positive and not also a false negative.
    """

    def __init__(self, confidence: Floats, present: Mask, placed: Mask) -> None:
        self._above, self._present, self._right = _tally(confidence), present, present & placed

    def average_precision(self, weights: Weights) -> float:
        precision, recall = self._curve(weights)
        return float(np.diff(recall, prepend=0) @ np.maximum.accumulate(precision[::-1])[::-1])

    def max_f1(self, weights: Weights) -> float:
        precision, recall = self._curve(weights)
        return float(np.nan_to_num(2 * precision * recall / (precision + recall)).max())

    def _curve(self, weights: Weights) -> tuple[Floats, Floats]:
        true, sources = self._above(weights * self._right), self._above(weights * self._present)
        return true / self._above(weights).clip(min=1), true / (true + sources[-1] - sources).clip(min=1)


def roc_auc(scores: Floats, present: Mask) -> Callable[[Weights], float]:
    above = _tally(scores)

    def area(weights: Weights) -> float:
        true, false = (np.append(0, above(weights * side)) for side in (present, ~present))
        return float(np.trapezoid(true / true[-1], false / false[-1]))

    return area


def _tally(scores: Floats) -> Callable[[Weights], Floats]:
    """Gives the weight at or above each distinct score, from the highest down."""
    levels = np.unique(-scores, return_inverse=True)[1]
    return lambda weights: np.bincount(levels, weights).cumsum()


def _mask(boxes: Sequence[Box]) -> Mask:
    mask = np.zeros((SIDE, SIDE), bool)
    for x0, y0, x1, y1 in (np.clip(boxes, 0, 1) * SIDE).astype(int):
        mask[y0:y1, x0:x1] = True
    return mask


def _iou(one: Mask, other: Mask) -> float:
    return float(np.count_nonzero(one & other) / (np.count_nonzero(one | other) or 1))


def _box_iou(one: Box, other: Box) -> float:
    corners = np.clip([one, other], 0, 1).reshape(2, 2, 2)  # (box, near or far, x or y)
    both = (corners[:, 1].min(0) - corners[:, 0].max(0)).clip(min=0).prod()
    return float(both and both / ((corners[:, 1] - corners[:, 0]).prod(1).sum() - both))
