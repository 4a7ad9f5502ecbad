"""Checkpoints within one long video, which let decoding and embedding carry on after a kill."""

import itertools
import shutil
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from soundsight.data.entry import Entry, digest
from soundsight.data.video import Video

SUFFIX = ".checkpoints"
_CRC_BYTES = 4


class Checkpoints:
    """The pieces of work that are finished on one video, in order.

    Each is a file that begins with its checksum. One that a kill cut short is therefore done again, and none has to
    wait for the disk.

    Args:
        folder: The folder that holds the checkpoints of all videos.
        thing: The video.
        settings: Whatever else the pieces depend on, as values that can be written as JSON.
    """

    def __init__(self, folder: Path, thing: Entry | Video, *settings: object) -> None:
        self._folder, self._key, self._count = _folder_of(folder, thing), digest(*settings), 0

    def load(self) -> Iterator[bytes]:
        """Yield the pieces that an earlier run saved, up to the first that is missing or damaged."""
        for number in itertools.count():
            try:
                data = self._path(number).read_bytes()
            except OSError:
                return
            if data[:_CRC_BYTES] != _crc(piece := data[_CRC_BYTES:]) or not piece:
                return
            self._count = number + 1
            yield piece

    def save(self, piece: bytes) -> None:
        """Add a piece after those that have been loaded or saved."""
        self._folder.mkdir(exist_ok=True)
        # Later pieces of an earlier run need not begin where this one ends.
        for number in itertools.takewhile(lambda later: self._path(later).exists(), itertools.count(self._count + 1)):
            self._path(number).unlink(missing_ok=True)
        self._path(self._count).write_bytes(_crc(piece) + piece)
        self._count += 1

    def _path(self, number: int) -> Path:
        return self._folder / f"{self._key}-{number}"


def discard_checkpoints(folder: Path, finished: Iterable[Entry | Video]) -> None:
    """Delete the checkpoints of the `finished` videos."""
    for thing in finished:
        shutil.rmtree(_folder_of(folder, thing), ignore_errors=True)


def sweep_checkpoints(folder: Path, pending: Iterable[Entry | Video]) -> None:
    """Delete all checkpoints in `folder` but those of the `pending` videos."""
    if present := set(folder.glob(f"*{SUFFIX}")):
        for outdated in present - {_folder_of(folder, thing) for thing in pending}:
            shutil.rmtree(outdated, ignore_errors=True)


def _folder_of(folder: Path, thing: Entry | Video) -> Path:
    return folder / f"{digest(thing.name, thing.fingerprint)}{SUFFIX}"


def _crc(data: bytes) -> bytes:
    return zlib.crc32(data).to_bytes(_CRC_BYTES)
