"""What an audit measured, and the one rule that makes verdicts of it."""

import textwrap
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

Verdict = Literal["flagged", "too little evidence", "passed", "not applicable"]

_WIDTH = 110


@dataclass(frozen=True)
class Measure:
    """A figure that a shortcut raises."""

    name: str
    value: float
    margin: float  # at 99%, by video
    honest: float  # what it is with no trace of the shortcut
    limit: float  # what it may reach all the same: real footage is never quite free of one

    @property
    def verdict(self) -> Verdict:
        if self.value <= self.limit:
            return "passed"
        return "flagged" if self.value - self.margin > self.limit else "too little evidence"

    def __str__(self) -> str:
        margin = f" ± {self.margin:.2f}" if self.margin else ""
        return f"{self.name}: {self.value:.2f}{margin} (no shortcut {self.honest:.2f}, limit {self.limit:.2f})"


@dataclass(frozen=True)
class Finding:
    verdict: Verdict
    why: str
    measures: Sequence[Measure] = ()
    remedy: str | None = None  # where a figure is over its limit


def finding_from(measures: Sequence[Measure], passed: str, flagged: str, remedy: str) -> Finding:
    """The worst of the measures decides."""
    verdicts = {measure.verdict for measure in measures}
    if "flagged" in verdicts:
        return Finding("flagged", flagged, measures, remedy)
    if "too little evidence" in verdicts:
        why = "A figure is over its limit, but by no more than luck gives so few videos."
        return Finding("too little evidence", why, measures, f"Audit more footage. If the figure holds: {remedy}")
    return Finding("passed", passed, measures)


@dataclass(frozen=True)
class Audit:
    scope: str  # what was looked at
    checks: dict[str, Finding]

    @property
    def flagged(self) -> list[str]:
        return [name for name, finding in self.checks.items() if finding.verdict == "flagged"]

    def as_json(self) -> dict[str, Any]:
        return {**asdict(self), "flagged": self.flagged}

    def summary(self) -> str:
        lines = [self.scope]
        for name, finding in self.checks.items():
            parts = [finding.why, *map(str, finding.measures), *[f"Remedy: {finding.remedy}"] * bool(finding.remedy)]
            lines += ["", f"{name.capitalize()}: {finding.verdict}"]
            lines += [textwrap.fill(part, _WIDTH, initial_indent="  ", subsequent_indent="    ") for part in parts]
        return "\n".join([*lines, "", f"Flagged: {', '.join(self.flagged) or 'nothing'}."])
