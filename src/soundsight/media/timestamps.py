"""Reads the times in the names of images, where a logger has spread one time over several numbers."""

import itertools
import re
import statistics
from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

_CLOCK = r"([01]\d|2[0-3])\D?([0-5]\d)\D?([0-5]\d)"
_DATE = r"((?:19|20)\d\d)\D?(\d\d)\D?(\d\d)"
_EPOCH_DIGITS = 9
_UNEVEN = 2  # times the usual step


class Stamp(NamedTuple):
    """A name without its suffix, as the text `before` a time, that time in `seconds`, and the text `after` it."""

    before: str
    seconds: Decimal
    after: str


def _dated(*fields: int) -> int:
    year, month, day, *clock = fields
    return (datetime(year, month, day) - datetime.min) // timedelta(seconds=1) + _of_day(*clock)


def _of_day(*fields: int) -> int:
    hours, minutes, seconds = fields
    return 3600 * hours + 60 * minutes + seconds


# Each form has its whole seconds, then the part of a second, and says whether it could be anything but a time.
_FORMS: list[tuple[str, Callable[..., int], bool]] = [
    (rf"{_DATE}\D{{0,4}}{_CLOCK}[-_.,: ]?(\d*)", _dated, False),
    (rf"(\d{{{_EPOCH_DIGITS},}})[-_,s ](\d+)", int, False),
    (rf"{_CLOCK}[-_.,:s ]?(\d{{3,}})", _of_day, True),
    (r"(\d+)[-_,s ](\d{3,})", int, True),
]


def read_stamps(stems: Sequence[str]) -> list[Stamp] | None:
    """Return the time in each of some similar names, or None unless they all hold one in the same form."""
    for pattern, to_seconds, is_doubtful in _FORMS:
        form = re.compile(rf"(.*)(?<!\d){pattern}(?!\d)(.*)", re.ASCII | re.DOTALL)
        matches = [match.groups() for match in itertools.takewhile(bool, map(form.fullmatch, stems)) if match]
        if len(matches) < len(stems):
            continue
        try:
            wholes = [to_seconds(*map(int, groups[1:-2])) for groups in matches]
        except ValueError:  # no such date
            continue
        times = _with_fractions(wholes, [groups[-2] for groups in matches], is_doubtful)
        if times:
            return [Stamp(groups[0], time, groups[-1]) for groups, time in zip(matches, times, strict=True)]
    return None


def _with_fractions(wholes: list[int], tails: list[str], is_doubtful: bool) -> list[Decimal] | None:
    """Add to each whole second the part that the digits after it give. Returns None if they are something else."""
    parts = [int(tail or 0) for tail in tails]
    pairs = list(itertools.pairwise(sorted(set(zip(wholes, parts, strict=True)))))
    within = [after - before for (second, before), (other, after) in pairs if second == other]
    across = [(other - second, after - before) for (second, before), (other, after) in pairs if second != other]
    step, scale = statistics.median_low(within or [0]), 10 ** max(map(len, tails))
    if is_doubtful:  # it is a time if the steps from one second into the next are like the others
        leaps = [seconds * scale + change for seconds, change in across]
        if step <= 1 or not leaps or statistics.median_low(leaps) > _UNEVEN * step:
            return None
    elif across and all(change > 0 for _, change in across) and (step == 1 or all(c == 1 for _, c in across)):
        return None  # a counter that runs on through the seconds
    elif step == 1:  # a counter that starts again each second, or else with each take
        if statistics.median_low([seconds for seconds, _ in across] or [1]) > 1:
            return None
        scale = max(parts) - min(parts) + 1
    return [whole + Decimal(part) / scale for whole, part in zip(wholes, parts, strict=True)]
