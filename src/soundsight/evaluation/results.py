"""Figures with their intervals, and the table of them."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

from soundsight.evaluation.items import Missing
from soundsight.metrics import Metric
from soundsight.progress import count

_COLUMNS = 4  # to a block of the table
_REASONS_SHOWN = 5


Metrics = dict[str, Metric]  # by measure


@dataclass(frozen=True)
class Result:
    task: str
    counts: dict[str, int]  # of what was scored
    rows: dict[str, Metrics]  # baselines first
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


def measures_of(rows: dict[str, Metrics]) -> list[str]:
    fullest = max(rows.values(), key=len)
    return list(fullest)


def describe_missing(missing: Missing) -> list[str]:
    """A line for each of the commonest reasons."""
    examples = {reason: name for name, reason in reversed(missing.items())}
    reasons = Counter(missing.values()).most_common(_REASONS_SHOWN)
    return [f"Missing, {count(number, 'clip')} such as {examples[reason]}: {reason}" for reason, number in reasons]
