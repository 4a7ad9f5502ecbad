"""Figures with their intervals, and the table of them."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from soundsight.evaluation.items import Missing
from soundsight.progress import count

Weights = NDArray[np.floating]

_DRAWS = 1000
_COLUMNS = 4  # to a block of the table
_REASONS_SHOWN = 5


@dataclass(frozen=True)
class Figure:
    """A value with its 95% interval, or the reason why there is none."""

    value: float | None = None
    low: float | None = None
    high: float | None = None
    reason: str | None = None

    def __str__(self) -> str:
        return "-" if self.value is None else f"{self.value:.3f} [{self.low:.3f}, {self.high:.3f}]"


Figures = dict[str, Figure]  # by measure


class Bootstrap:
    """Draws whole groups with replacement. Every figure meets the same draws."""

    def __init__(self, groups: Sequence[str], seed: int) -> None:
        names, self._groups = np.unique(groups, return_inverse=True)
        draws = np.random.default_rng(seed).multinomial(len(names), np.full(len(names), 1 / len(names)), _DRAWS)
        self._counts = np.vstack([np.ones(len(names)), draws], dtype=np.float32)  # first, the data as they are

    def mean(self, values: ArrayLike) -> Figure:
        """Of a value for each item; NaN where an item does not count."""
        values = np.asarray(values, float)
        sums, sizes = (np.bincount(self._groups, part) for part in (np.nan_to_num(values), ~np.isnan(values)))
        totals, weights = (self._counts @ np.array([sums, sizes], np.float32).T).T
        with np.errstate(invalid="ignore"):
            return _figure(totals / weights)

    def of(self, statistic: Callable[[Weights], float]) -> Figure:
        """`statistic` takes the number of times that each item was drawn."""
        with np.errstate(invalid="ignore"):
            return _figure(np.array([statistic(counts[self._groups].astype(float)) for counts in self._counts]))


def _figure(values: NDArray[np.floating]) -> Figure:
    interval = np.nanquantile(values[1:], [0.025, 0.975])
    value, low, high = np.append(values[0], interval).astype(float).clip(0, 1).round(5).tolist()
    return Figure(value, low, high)


@dataclass(frozen=True)
class Result:
    task: str
    counts: dict[str, int]  # of what was scored
    rows: dict[str, Figures]  # baselines first
    missing: Missing
    notes: list[str]

    def as_json(self) -> dict[str, Any]:
        return asdict(self)

    def table(self) -> str:
        counts = ", ".join(f"{name} {number:,}" for name, number in self.counts.items())
        lines = [f"{self.task}: {counts}; {len(self.missing):,} missing. In brackets, 95% intervals."]
        measures = measures_of(self.rows)
        for first in range(0, len(measures), _COLUMNS):
            lines += ["", *self._block(measures[first : first + _COLUMNS])]
        reasons = (f"- {name}: {one.reason}" for name, row in self.rows.items() for one in row.values() if one.reason)
        remarks = [*dict.fromkeys(reasons), *self.notes, *describe_missing(self.missing)]
        return "\n".join([*lines, "", *remarks]).rstrip()

    def _block(self, measures: list[str]) -> list[str]:
        rows = {name: row for name, row in self.rows.items() if not row.keys().isdisjoint(measures)}
        cells = [["", *measures], *([name, *(str(row.get(m, "")) for m in measures)] for name, row in rows.items())]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]


def measures_of(rows: dict[str, Figures]) -> list[str]:
    fullest = max(rows.values(), key=len)
    return list(fullest)


def describe_missing(missing: Missing) -> list[str]:
    """A line for each of the commonest reasons."""
    examples = {reason: name for name, reason in reversed(missing.items())}
    reasons = Counter(missing.values()).most_common(_REASONS_SHOWN)
    return [f"Missing, {count(number, 'clip')} such as {examples[reason]}: {reason}" for reason, number in reasons]
