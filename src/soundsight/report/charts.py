"""The learning curves, as coordinates for the template to draw."""

import math
from dataclasses import dataclass

import numpy as np

from soundsight.models.card import TrainingRecord

_MOST_TICKS, _MOST_POINTS = 6, 400


@dataclass(frozen=True)
class Axis:
    """Round numbers that span some values."""

    ticks: list[float]

    @classmethod
    def spanning(cls, values: list[float], finest_step: float) -> "Axis":
        low, high = min(values), max(values)
        rough = max((high - low) / _MOST_TICKS, finest_step)
        power = 10 ** math.floor(math.log10(rough))
        step = next(power * digit for digit in (1, 2, 5, 10) if power * digit >= rough)
        first = math.floor(low / step)
        return cls([round(n * step, 9) for n in range(first, max(math.ceil(high / step), first + 1) + 1)])

    def place(self, value: float, first: float, last: float) -> float:
        """Where `value` lies if the axis is drawn from `first` to `last`."""
        return round(float(np.interp(value, (self.ticks[0], self.ticks[-1]), (first, last))), 1)


@dataclass(frozen=True)
class Chart:
    title: str
    points: list[tuple[int, float]]  # step and value
    x: Axis
    y: Axis
    chance: float | None


def learning_curves(training: TrainingRecord) -> list[Chart]:
    history, steps = training.history, training.steps
    charts = [
        _chart("Training loss", [(point.step, point.loss) for point in history], steps),
        _chart("Held-out AUC", [(point.step, point.auc) for point in history], steps, chance=0.5),
        _chart("Held-out separation", [(point.step, point.separation) for point in history], steps, chance=0),
    ]
    return [chart for chart in charts if chart]


def _chart(
    title: str, history: list[tuple[int, float | None]], steps: int, chance: float | None = None
) -> Chart | None:
    points = [(step, value) for step, value in history if value is not None and math.isfinite(value)]
    if not points:
        return None
    values = [value for _, value in points] + ([] if chance is None else [chance])
    x, y = Axis.spanning([0, steps, points[-1][0]], 1), Axis.spanning(values, 0.01)
    return Chart(title, points[:: math.ceil(len(points) / _MOST_POINTS)], x, y, chance)
