"""The `soundsight` command, and how it ends. It imports the rest only once Ctrl-C is looked after."""

import atexit
import gc
import io
import sys

from soundsight.cli.interrupts import ending_on_interrupt
from soundsight.errors import SoundsightError, out_of_memory

_TO_LOWER = {
    **dict.fromkeys(("prepare", "run", "index", "match"), "Lower --workers"),
    "search": "Lower -k",
}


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
