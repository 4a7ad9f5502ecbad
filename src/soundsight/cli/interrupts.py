"""Ctrl-C, which ends a command with one line and status 130 wherever it lands."""

import atexit
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_SECONDS_TO_PUT_OFF = 0.05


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
