"""Opens the page in the user's browser."""

import html
import os
import sys
import tempfile
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from threading import Thread


def has_desktop() -> bool:
    """Return whether a browser that this process opens would appear in front of its user."""
    has_screen = sys.platform in ("darwin", "win32") or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    return bool(has_screen) and "SSH_CONNECTION" not in os.environ


@contextmanager
def opened_in_browser(address: str) -> Iterator[None]:
    """Send the browser to `address` by way of a private file, which lasts as long as the block.

    The address holds the token, and other accounts can read a browser's command line.
    """
    with tempfile.TemporaryDirectory(prefix="soundsight-open-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "soundsight.html")
        path.write_text(f'<!doctype html><meta http-equiv="refresh" content="0; url={html.escape(address)}">', "utf-8")
        Thread(target=webbrowser.open, args=(path.as_uri(),), daemon=True).start()  # it may wait for the browser to end
        yield
