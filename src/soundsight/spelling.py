"""Matches names that look the same and are encoded differently.

An accented letter is one character in Unicode's form NFC, as keyboards give it, and two in NFD, as macOS often writes
it. Most other systems take those for different names.
"""

import os
import unicodedata
from contextlib import suppress
from functools import lru_cache
from pathlib import Path


def composed(name: str) -> str:
    """Return `name` in NFC, so that its spellings compare equal."""
    return unicodedata.normalize("NFC", name)


def spellings(name: str) -> list[str]:
    """Return `name` itself, and then its forms NFC and NFD if they differ from it."""
    return list(dict.fromkeys([name, composed(name), unicodedata.normalize("NFD", name)]))


def plain_label(label: str) -> str:
    """Return one spelling for all the ways in which a label's case, accents and spaces may be typed."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


def on_disk(path: Path, root: Path = Path()) -> Path:
    """Return `path`, which is relative to `root` or absolute, with each part spelled as it is on disk.

    A part that exists as it is given, or under no spelling, is left as it is.
    """
    if str(path).isascii() or os.path.lexists(root / path):
        return path
    found = Path()
    for part in path.parts:
        if not os.path.lexists((folder := root / found) / part):
            with suppress(OSError, ValueError):
                part = _names_in(folder.absolute(), folder.stat().st_mtime_ns).get(composed(part), part)
        found /= part
    return found


@lru_cache(64)
def _names_in(folder: Path, modified: int) -> dict[str, str]:
    """Map the NFC form of each name in `folder` to the name. `modified` keeps an outdated listing from being reused."""
    return {composed(name): name for name in sorted(child.name for child in folder.iterdir()) if not name.isascii()}
