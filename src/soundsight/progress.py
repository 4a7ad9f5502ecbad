"""Notes and progress, on stderr so that stdout holds results alone."""

import sys
import time
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

_SECONDS_BETWEEN_LOG_LINES = 10
_UNPRINTABLE = {"Cc", "Cs", "Zl", "Zp"}  # controls, the bytes of a non-UTF-8 file name, and line breaks
_BIDI_CONTROLS = set("\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def is_printable(text: str) -> bool:
    """Unlike `str.isprintable`, this allows the spaces and joiners that ordinary names have."""
    return text.isprintable() or not any(c in _BIDI_CONTROLS or unicodedata.category(c) in _UNPRINTABLE for c in text)


def printable(text: object) -> str:
    """`text` with control characters and the bytes of a non-UTF-8 file name spelled out."""
    return "".join(c if is_printable(c) or c == "\n" else ascii(c)[1:-1] for c in str(text))


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def spell_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def spell_size(size: float) -> str:
    return f"{max(size / 1e6, 1):.0f} MB" if size < 1e9 else f"{size / 1e9:.1f} GB"


@contextmanager
def track(title: str, total: float) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the amount of work just done. A terminal gets a bar, a log an occasional line."""
    console = Console(stderr=True)
    if console.is_terminal:
        columns = (*Progress.get_default_columns(), TimeElapsedColumn())
        with Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(title, total=total)
            yield lambda amount: bar.advance(task, amount)
        return

    done, last_line = 0.0, time.monotonic()

    def advance(amount: float) -> None:
        nonlocal done, last_line
        done += amount
        if total and time.monotonic() - last_line > _SECONDS_BETWEEN_LOG_LINES:
            note(f"{title}: {min(done / total, 1):.0%}")
            last_line = time.monotonic()

    yield advance
