"""Computes the points and axes of the learning curves, which the report's template draws."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from soundsight.models.card import TrainingRecord

_MAX_TICKS, _MAX_POINTS = 6, 400
# Each curve has a title, its field in the training history, and its value by chance.
_CURVES = (("Training loss", "loss", None), ("Held-out AUC", "auc", 0.5), ("Held-out separation", "separation", 0))


@dataclass(frozen=True)
class Axis:
    """An axis of a chart, with ticks at round numbers."""

    ticks: list[float]

    @classmethod
    def spanning(cls, values: list[float], finest_step: float) -> "Axis":
        """Return an axis that covers `values`, with ticks at least `finest_step` apart."""
        low, high = min(values), max(values)
        rough = max((high - low) / _MAX_TICKS, finest_step)
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * digit for digit in (1, 2, 5, 10) if power * digit >= rough)
        first = math.floor(low / step)
        return cls([round(n * step, 9) for n in range(first, max(math.ceil(high / step), first + 1) + 1)])

    def place(self, value: float, first: float, last: float) -> float:
        """Return the coordinate of `value` on the axis when that is drawn from `first` to `last`."""
        return round(float(np.interp(value, (self.ticks[0], self.ticks[-1]), (first, last))), 1)


@dataclass(frozen=True)
class Chart:
    """One learning curve. `points` are (step, value), and `chance` is the value of guessing, if there is one."""

    title: str
    points: list[tuple[int, float]]  # step and value
    x: Axis
    y: Axis
    chance: float | None


def learning_curves(training: TrainingRecord) -> Iterator[Chart]:
    """Yield the charts of the loss and the held-out metrics, leaving out any that has no finite value."""
    for title, metric, chance in _CURVES:
        history = [(point.step, getattr(point, metric)) for point in training.history]
        if points := [(step, value) for step, value in history if value is not None and math.isfinite(value)]:
            values = [value for _, value in points] + ([] if chance is None else [chance])
            x, y = Axis.spanning([0, training.steps, points[-1][0]], 1), Axis.spanning(values, 0.01)
            yield Chart(title, points[:: math.ceil(len(points) / _MAX_POINTS)], x, y, chance)
