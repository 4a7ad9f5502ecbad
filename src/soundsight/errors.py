"""The base class of errors that a user can cause, and helpers that turn other exceptions into such errors."""

from collections.abc import Iterator
from contextlib import contextmanager

# Only CUDA's failed allocations have a class of their own. The others are recognised by their message.
_SIGNS_OF_NO_MEMORY = (
    *("out of memory", "allocate memory", "bad_alloc", "_STATUS_ALLOC_FAILED"),
    # On Windows. Its error 1455, a paging file that is too small, is worded in the user's language.
    *("not enough memory", "bad allocation", "error 1455", "WinError 1455"),
)


class SoundsightError(Exception):
    """Base of every error that a user can cause. The message names the file, the cause and the remedy."""


def is_out_of_memory(error: object) -> bool:
    """Return whether `error` is a failed allocation in Python, torch or ONNX Runtime."""
    has_signs = isinstance(error, RuntimeError | OSError) and any(sign in str(error) for sign in _SIGNS_OF_NO_MEMORY)
    return has_signs or isinstance(error, MemoryError)


@contextmanager
def out_of_memory(remedy: str) -> Iterator[None]:
    """Turn a failed allocation inside the block into a `SoundsightError` that ends with `remedy`."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory(error):
            raise SoundsightError(f"There is not enough memory. {remedy}") from None
        raise


@contextmanager
def requires_extra(extra: str, purpose: str) -> Iterator[None]:
    """Turn a failed import inside the block into a `SoundsightError` that says how to install an extra.

    Args:
        extra: The name of the optional dependency group, such as "ray".
        purpose: The option or feature that needs it. The message begins with this.
    """
    try:
        yield
    except ImportError as error:
        cause, remedy = str(error).partition("\n")[0], f'In the clone, run: pip install ".[{extra}]"'
        raise SoundsightError(f"{purpose} needs the extra `{extra}` ({cause}). {remedy}") from None
