"""One thing found in footage, before anything has opened it."""

import hashlib
import json
import os
import stat
from dataclasses import dataclass
from pathlib import Path

from soundsight.media import Source
from soundsight.media.numbered import is_sequence, numbered_images


@dataclass(frozen=True)
class Entry:
    name: str  # unique in its footage
    source: Source
    fingerprint: str = ""
    size: int = 0  # bytes of the main file, or of all the images
    start: float = 0.0
    end: float | None = None
    group: str | None = None
    sidecar_of: tuple[Path, ...] = ()  # files whose sound this is, if they prove to be video with none of their own
    ignored: str | None = None  # why there is no need to open it
    unreachable: str | None = None  # why it cannot be opened now; it may be a folder

    @property
    def path(self) -> Path:
        return self.source.path

    @property
    def needs_opening(self) -> bool:
        return not (self.ignored or self.unreachable)


def digest(*facts: object) -> str:
    """A short hash of JSON values."""
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]


def relative_name(path: Path, root: Path) -> str:
    """`path` from `root` on, or whole if it lies elsewhere. Pathlib's own way takes ten times as long."""
    return "." if path == root else path.as_posix().removeprefix(root.as_posix().rstrip("/") + "/")


def stamp(status: os.stat_result) -> tuple[int, int]:
    """What changes when a file is written and stays when it is moved."""
    return status.st_size, status.st_mtime_ns


def stamps_of(path: Path) -> list[tuple[int, ...]]:
    """The stamp of a file, or that of each numbered image with its frame."""
    if is_sequence(path):
        return [(*stamp(image.stat()), frame) for frame, image in numbered_images(path).items()]
    return [stamp(path.stat())]


def is_there(path: Path) -> bool:
    """Of a pattern for numbered images, whether its folder is."""
    return os.path.exists(path.parent if "*" in path.name and is_sequence(path) else path)  # noqa: PTH110 (never raises)


def why_not_a_file(status: os.stat_result) -> str | None:
    if stat.S_ISREG(status.st_mode):
        return None
    return "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe, socket or device"
