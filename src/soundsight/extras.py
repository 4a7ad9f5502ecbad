"""Libraries that are installed only on request."""

from collections.abc import Iterator
from contextlib import contextmanager

from soundsight.errors import SoundsightError


@contextmanager
def needing_extra(extra: str, purpose: str) -> Iterator[None]:
    """Around the imports of an extra. Turns a failed one into an error that says how to install it."""
    try:
        yield
    except ImportError as error:
        cause, remedy = str(error).partition("\n")[0], f'In the clone, run: pip install ".[{extra}]"'
        raise SoundsightError(f"{purpose} needs the extra `{extra}` ({cause}). {remedy}") from None
