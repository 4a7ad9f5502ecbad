"""The `soundsight` command, and how it ends. It imports the rest only once Ctrl-C is looked after."""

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

_TO_LOWER = {
    **dict.fromkeys(("prepare", "run", "index", "match"), "Lower --workers"),
    "search": "Lower -k",
}


_SECONDS_TO_PUT_OFF = 0.05


def main() -> None:
    # Torch makes so many lasting objects that collecting among them, as it loads and at exit, is a third of a search.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # a pipe on Windows would refuse most of the world's file names
    with ending_on_interrupt():
        from soundsight.cli.commands import app
        from soundsight.progress import note

        remedy = _TO_LOWER.get("".join(sys.argv[1:2]), "Give it a shorter or smaller input")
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
def ending_on_interrupt() -> Iterator[None]:
    if signal.getsignal(signal.SIGINT) is not signal.default_int_handler:  # a background job is to ignore it
        yield
        return
    interrupted, report = False, sys.unraisablehook

    def interrupt(_: int, frame: FrameType | None) -> None:
        nonlocal interrupted
        if _is_importing(frame):  # an exception in the middle of torch's import can abort the process
            _put_off()
        else:
            interrupted = True
            raise KeyboardInterrupt

    def on_unraisable(event: "sys.UnraisableHookArgs") -> None:
        if event.exc_type is KeyboardInterrupt:  # it landed in a finaliser, where Python would print it and go on
            _put_off()
        elif not interrupted:
            report(event)

    signal.signal(signal.SIGINT, interrupt)
    sys.unraisablehook = on_unraisable
    try:
        yield
    except BaseException as error:
        # What is cut short may fail in any way. `serve` is meant to be ended so, and succeeds.
        if not interrupted or (isinstance(error, SystemExit) and not error.code):
            raise
        print("Interrupted. Repeat the command to carry on.", file=sys.stderr)
        sys.exit(130)
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.unraisablehook = report
        atexit.register(signal.signal, signal.SIGINT, signal.SIG_IGN)  # unloading torch takes a while too


def _is_importing(frame: FrameType | None) -> bool:
    while frame and frame.f_code.co_filename != "<frozen importlib._bootstrap>":
        frame = frame.f_back
    return frame is not None


def _put_off() -> None:
    timer = threading.Timer(_SECONDS_TO_PUT_OFF, signal.raise_signal, [signal.SIGINT])
    timer.daemon = True
    timer.start()
