"""The result of an evaluation, and how it is printed."""

from collections import Counter
from dataclasses import asdict, dataclass
from typing import Any

from soundsight.evaluation.items import Missing
from soundsight.metrics import Metric
from soundsight.progress import count

_COLUMNS = 4  # more metrics than this continue in another block of the table
_REASONS_SHOWN = 5


Metrics = dict[str, Metric]  # by name, such as "AUC"


@dataclass(frozen=True)
class Result:
    """The metrics of every model and baseline on one task.

    Attributes:
        task: "avc", "retrieval" or "localisation".
        counts: How much was scored, such as the number of videos.
        rows: The metrics of each baseline and then of each model, by its name.
        missing: The reason why each clip was left out, by its name.
        notes: Warnings and advice, which are printed under the table.
    """

    task: str
    counts: dict[str, int]
    rows: dict[str, Metrics]
    missing: Missing
    notes: list[str]

    def as_json(self) -> dict[str, Any]:
        """Return the attributes as plain values that `json.dumps` accepts, with figures to five places."""

        def rounded(fields: list[tuple[str, Any]]) -> dict[str, Any]:
            return {key: round(value, 5) if isinstance(value, float) else value for key, value in fields}

        return asdict(self, dict_factory=rounded)

    def table(self) -> str:
        """Return the result as a text table, followed by the reasons for any gaps in it."""
        counts = ", ".join(f"{name} {number:,}" for name, number in self.counts.items())
        lines = [f"{self.task}: {counts}; {len(self.missing):,} missing. In brackets, 95% intervals."]
        measures = metric_names(self.rows)
        for first in range(0, len(measures), _COLUMNS):
            lines += ["", *self._block(measures[first : first + _COLUMNS])]
        reasons = (f"- {name}: {one.reason}" for name, row in self.rows.items() for one in row.values() if one.reason)
        remarks = [*dict.fromkeys(reasons), *self.notes, *describe_missing(self.missing)]
        return "\n".join([*lines, "", *remarks]).rstrip()

    def _block(self, measures: list[str]) -> list[str]:
        """Return the aligned lines of the part of the table that has these columns."""
        rows = {name: row for name, row in self.rows.items() if not row.keys().isdisjoint(measures)}
        cells = [["", *measures], *([name, *(str(row.get(m, "")) for m in measures)] for name, row in rows.items())]
        widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
        return ["  ".join(map(str.ljust, line, widths)).rstrip() for line in cells]


def metric_names(rows: dict[str, Metrics]) -> list[str]:
    """Return the columns of the table, which are the metrics of its fullest row."""
    fullest = max(rows.values(), key=len)
    return list(fullest)


def describe_missing(missing: Missing) -> list[str]:
    """Return a line for each of the commonest reasons why clips are missing, with a count and an example."""
    examples = {reason: name for name, reason in reversed(missing.items())}
    reasons = Counter(missing.values()).most_common(_REASONS_SHOWN)
    return [f"Missing, {count(number, 'clip')} such as {examples[reason]}: {reason}" for reason, number in reasons]
