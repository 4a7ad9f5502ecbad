"""Writes timelines and captions, which people go on to edit, so that no edit is ever overwritten.

A file carries a seal with the checksum of its text, and is replaced only while the two agree.
"""

import os
import re
import zlib
from pathlib import Path

from soundsight.errors import SoundsightError
from soundsight.folders import atomic
from soundsight.media.writing import TAG

SEAL = f"{TAG}, checksum 00000000"  # `write_text` fills in the digits
_SEAL = re.compile(SEAL.replace("00000000", "[0-9a-f]{8}").encode())
_MOST_BYTES = 2**28


def refuse_edited_file(path: Path, unless: bytes | None = None) -> None:
    """Raise `SoundsightError` if `path` exists and is not as soundsight wrote it, nor holds exactly `unless`."""
    if not os.path.lexists(path):
        return
    try:
        if path.is_file() and path.stat().st_size < _MOST_BYTES:
            data = path.read_bytes()
            if data == unless or (_SEAL.search(data) and _sealed(data) == data):
                return
    except OSError as error:
        raise _cannot_write(path, error) from None
    raise SoundsightError(f"{path} exists and may hold your own work. Move it away, or give another name.")


def write_text(path: Path, text: str) -> None:
    """Write `text` as UTF-8, with its `SEAL` filled in. Raises `SoundsightError` if that would lose an edit."""
    data = _sealed(text.encode())
    refuse_edited_file(path, unless=data)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with atomic(path) as partial:
            partial.write_bytes(data)
    except OSError as error:
        raise _cannot_write(path, error) from None


def _sealed(data: bytes) -> bytes:
    checksum = zlib.crc32(_SEAL.sub(b"", data))
    return _SEAL.sub(SEAL.replace("00000000", f"{checksum:08x}").encode(), data)


def _cannot_write(path: Path, error: OSError) -> SoundsightError:
    return SoundsightError(f"Cannot write {path}: {error.strerror}. Make room, or give another name.")
