"""The entry point of the `soundsight` command, which turns errors and Ctrl-C into one line and an exit status.

The commands are imported only after the Ctrl-C handler is in place, because importing them takes a while.
"""

import atexit
import gc
import io
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

from soundsight.errors import SoundsightError, out_of_memory

_MEMORY_REMEDIES = dict.fromkeys(("prepare", "run", "index", "match"), "Lower --workers") | {"search": "Lower -k"}

_RETRY_SECONDS = 0.05


def main() -> None:
    """Run the command in `sys.argv`. A `SoundsightError` or `OSError` prints one line and exits with status 1."""
    # Garbage collection among torch's many objects, as it loads and at exit, would take a third of a search's time.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a pipe on Windows would refuse most of the world's file names
    with exit_on_interrupt():
        from soundsight.cli.commands import app
        from soundsight.progress import note

        remedy = _MEMORY_REMEDIES.get("".join(sys.argv[1:2]), "Give it a shorter or smaller input")
        try:
            with out_of_memory(f"{remedy}, or close other programs. If a GPU is what is full, give --device cpu."):
                app()
        except SoundsightError as error:
            note(f"Error: {error}")
            sys.exit(1)
        except OSError as error:  # a full disk, a pulled drive, a folder that may not be written
            place = f"{error.filename}: " if error.filename else ""
            note(f"Error: {place}{error.strerror or error}. Put that right and repeat the command.")
            sys.exit(1)


@contextmanager
def exit_on_interrupt() -> Iterator[None]:
    """Make Ctrl-C end the block with one line and exit status 130, wherever the signal arrives."""
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:  # a background job is to ignore it
        yield
        return
    interrupted, previous_hook = False, sys.unraisablehook

    def interrupt(_: int, frame: FrameType | None) -> None:
        nonlocal interrupted
        if _is_importing(frame):  # an exception in the middle of torch's import can abort the process
            _interrupt_later()
        else:
            interrupted = True
            raise KeyboardInterrupt

    def on_unraisable(event: "sys.UnraisableHookArgs") -> None:
        if event.exc_type is KeyboardInterrupt:  # it landed in a finaliser, where Python would print it and go on
            _interrupt_later()
        elif not interrupted:
            previous_hook(event)

    signal.signal(signal.SIGINT, interrupt)
    sys.unraisablehook = on_unraisable
    try:
        yield
    except BaseException as error:
        # Interrupted code may raise anything. `serve` is meant to be stopped by Ctrl-C, and exits with status 0.
        if not interrupted or (isinstance(error, SystemExit) and not error.code):
            raise
        print("Interrupted. Repeat the command to carry on.", file=sys.stderr)
        sys.exit(130)
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.unraisablehook = previous_hook
        atexit.register(signal.signal, signal.SIGINT, signal.SIG_IGN)  # unloading torch takes a while too


def _is_importing(frame: FrameType | None) -> bool:
    while frame and frame.f_code.co_filename != "<frozen importlib._bootstrap>":
        frame = frame.f_back
    return frame is not None


def _interrupt_later() -> None:
    timer = threading.Timer(_RETRY_SECONDS, signal.raise_signal, [signal.SIGINT])
    timer.daemon = True
    timer.start()
