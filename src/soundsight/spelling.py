"""Matches names that look the same and are encoded differently.

An accented letter is one character in Unicode's form NFC, as keyboards give it, and two in NFD, as macOS often writes
it. Most other systems take those for different names. Spreadsheets and macOS also write no-break spaces where a person
would type a plain one.
"""

import os
import unicodedata
from contextlib import suppress
from functools import lru_cache
from pathlib import Path


def plain_name(name: str) -> str:
    """Return `name` in NFC and with plain spaces, so that its spellings compare equal."""
    return (
        unicodedata.normalize("NFC", name).replace("\N{NO-BREAK SPACE}", " ").replace("\N{NARROW NO-BREAK SPACE}", " ")
    )


def spellings(name: str) -> list[str]:
    """Return `name` itself, and then its forms NFC and NFD if they differ from it."""
    return list(dict.fromkeys([name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name)]))


def plain_label(label: str) -> str:
    """Return one spelling for all the ways in which a label's case, accents and spaces may be typed."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


def on_disk(path: Path, root: Path = Path()) -> Path:
    """Return `path`, which is relative to `root` or absolute, with each part spelled as it is on disk.

    A part that exists as it is given, or under no spelling, is left as it is.
    """
    if (str(path).isascii() and " " not in str(path)) or os.path.lexists(root / path):
        return path
    found = Path()
    for part in path.parts:
        if not os.path.lexists((folder := root / found) / part):
            with suppress(OSError, ValueError):
                part = _names_in(folder.absolute(), folder.stat().st_mtime_ns).get(plain_name(part), part)
        found /= part
    return found


@lru_cache(64)
def _names_in(folder: Path, modified: int) -> dict[str, str]:
    """Map the `plain_name` of each name in `folder` to the name. `modified` keeps an old listing from being reused."""
    return {plain_name(name): name for name in sorted(child.name for child in folder.iterdir())}
