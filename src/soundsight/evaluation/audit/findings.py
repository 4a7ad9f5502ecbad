"""The results of an audit, and the rule that turns its measurements into verdicts."""

import textwrap
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

Verdict = Literal["flagged", "too little evidence", "passed", "not applicable"]

_WIDTH = 110


@dataclass(frozen=True)
class Measure:
    """A number that is higher when a shortcut is present.

    Attributes:
        name: What was measured, in words.
        value: The measurement.
        margin: How far its 95% confidence interval reaches either way. The interval counts videos and not moments.
        honest: The value to expect with no trace of the shortcut.
        limit: The highest value that passes. It allows for real footage never being quite free of shortcuts.
    """

    name: str
    value: float
    margin: float
    honest: float
    limit: float

    @property
    def verdict(self) -> Verdict:
        """The verdict: "passed" or "flagged" if the whole interval is on one side of the limit, or else undecided."""
        if self.value + self.margin <= self.limit:
            return "passed"
        return "flagged" if self.value - self.margin > self.limit else "too little evidence"

    def __str__(self) -> str:
        margin = f" ± {self.margin:.2f}" if self.margin else ""
        return f"{self.name}: {self.value:.2f}{margin} (no shortcut {self.honest:.2f}, limit {self.limit:.2f})"


@dataclass(frozen=True)
class Finding:
    """The outcome of one check.

    Attributes:
        verdict: Whether the shortcut was found.
        why: The verdict's explanation, for the user.
        measures: The measurements behind the verdict.
        remedy: What to do about it, if a measure is over its limit.
    """

    verdict: Verdict
    why: str
    measures: Sequence[Measure] = ()
    remedy: str | None = None


def finding_from(measures: Sequence[Measure], passed: str, flagged: str, remedy: str) -> Finding:
    """Return a finding with the worst verdict among `measures`.

    Args:
        measures: The measurements of one check.
        passed: The explanation to give if all of them pass.
        flagged: The explanation to give if one is flagged.
        remedy: The advice to give if one is over its limit.
    """
    verdicts = {measure.verdict for measure in measures}
    if "flagged" in verdicts:
        return Finding("flagged", flagged, measures, remedy)
    if "too little evidence" in verdicts:
        if all(measure.value <= measure.limit for measure in measures):
            why = "No measure is over its limit, but with so few videos one could be. Audit more footage to be sure."
            return Finding("too little evidence", why, measures)
        why = "A measure is over its limit, but with so few videos that could be chance."
        return Finding("too little evidence", why, measures, f"Audit more footage. If it stays as high: {remedy}")
    return Finding("passed", passed, measures)


@dataclass(frozen=True)
class Audit:
    """The findings of all the checks.

    Attributes:
        scope: A sentence that says how much footage was looked at.
        checks: The finding of each check, by its name.
    """

    scope: str
    checks: dict[str, Finding]

    @property
    def flagged(self) -> list[str]:
        """The names of the checks that found a shortcut."""
        return [name for name, finding in self.checks.items() if finding.verdict == "flagged"]

    def as_json(self) -> dict[str, Any]:
        """Return the attributes and `flagged` as plain values that `json.dumps` accepts."""
        return {**asdict(self), "flagged": self.flagged}

    def summary(self) -> str:
        """Return the findings as text for a terminal."""
        lines = [self.scope]
        for name, finding in self.checks.items():
            parts = [finding.why, *map(str, finding.measures), *[f"Remedy: {finding.remedy}"] * bool(finding.remedy)]
            lines += ["", f"{name.capitalize()}: {finding.verdict}"]
            lines += [textwrap.fill(part, _WIDTH, initial_indent="  ", subsequent_indent="    ") for part in parts]
        return "\n".join([*lines, "", f"Flagged: {', '.join(self.flagged) or 'nothing'}."])
