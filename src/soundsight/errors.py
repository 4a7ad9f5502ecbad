"""Errors that a user can cause."""

from collections.abc import Iterator
from contextlib import contextmanager

# Only CUDA's failed allocations have a class of their own. The others are told by their words.
_SIGNS_OF_NO_MEMORY = ("out of memory", "allocate memory", "bad_alloc")


class SoundsightError(Exception):
    """Base of every error that a user can cause. The message names the file, the cause and the remedy."""


def is_out_of_memory(error: object) -> bool:
    has_signs = isinstance(error, RuntimeError | OSError) and any(sign in str(error) for sign in _SIGNS_OF_NO_MEMORY)
    return has_signs or isinstance(error, MemoryError)


@contextmanager
def out_of_memory(remedy: str) -> Iterator[None]:
    """Turns a failed allocation into an error that says what to lower."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise SoundsightError(f"There is not enough memory. {remedy}") from None
        raise


@contextmanager
def needing_extra(extra: str, purpose: str) -> Iterator[None]:
    """Around the imports of an extra. Turns a failed one into an error that says how to install it."""
    try:
        yield
    except ImportError as error:
        cause, remedy = str(error).partition("\n")[0], f'In the clone, run: pip install ".[{extra}]"'
        raise SoundsightError(f"{purpose} needs the extra `{extra}` ({cause}). {remedy}") from None
