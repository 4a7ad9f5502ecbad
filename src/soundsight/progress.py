"""Messages and progress bars. They go to stderr, so that stdout holds only results."""

import re
import shlex
import sys
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

_SECONDS_BETWEEN_LOG_LINES = 10
_NOT_IN_XML = "\ufffe\uffff"
_UNPRINTABLE = {"Cc", "Cs", "Zl", "Zp"}  # controls, the bytes of a non-UTF-8 file name, and line breaks
_BIDI_CONTROLS = set("\u061c\u200e\u200f\u202a\u202b\u202c\u202d\u202e\u2066\u2067\u2068\u2069")


def is_printable(text: str) -> bool:
    """Return whether `text` is safe to print. Unlike `str.isprintable`, this allows Unicode spaces and joiners."""
    return text.isprintable() or not any(
        c in _BIDI_CONTROLS or c in _NOT_IN_XML or unicodedata.category(c) in _UNPRINTABLE for c in text
    )


def printable(text: object) -> str:
    """Return `text` with control characters (except newlines) and non-UTF-8 bytes of file names escaped."""
    return "".join(c if is_printable(c) or c == "\n" else ascii(c)[1:-1] for c in str(text))


def note(text: str) -> None:
    """Print a message for the user on stderr, with unprintable characters escaped."""
    print(printable(text), file=sys.stderr, flush=True)


def count(number: int, noun: str) -> str:
    """Format a number with its noun, such as "1 file" or "1,200 files"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_duration(seconds: float) -> str:
    """Format a duration, such as "45 s", "12 min" or "2.5 h"."""
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def format_size(size: float) -> str:
    """Format a number of bytes, such as "30 MB" or "1.5 GB". The smallest result is "1 MB"."""
    return f"{max(size / 1e6, 1):.0f} MB" if size < 1e9 else f"{size / 1e9:.1f} GB"


def format_command(words: Iterable[object]) -> str:
    """Format a command for the user to paste into a POSIX shell, or on Windows into PowerShell."""
    if sys.platform != "win32":
        return shlex.join(map(str, words))
    line = " ".join(_quote_for_powershell(str(word)) for word in words)
    return f"& {line}" if line.startswith(("'", '"')) else line  # without the operator, a quoted program is just text


def _quote_for_powershell(word: str) -> str:
    """Quote a word. Double quotes are preferred, since they work in cmd.exe too."""
    if re.fullmatch(r"[\w.:/\\-]+", word):
        return word
    if not re.search('[$`"\u201c-\u201e]', word):  # PowerShell takes typographic quotes for plain ones
        return f'"{word}"'
    return "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"


@contextmanager
def track(title: str, total: float) -> Iterator[Callable[[float], None]]:
    """Show progress towards `total`, as a bar in a terminal and as an occasional line in a log.

    Yields:
        A function to call with the amount of work done since its last call.
    """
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
