"""One thing found in footage, before anything has opened it."""

import hashlib
import json
import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from soundsight.errors import SoundsightError
from soundsight.media import Clip, Source, find_sidecar
from soundsight.media.numbered import is_sequence, numbered_images

Episodes = Mapping[Any, Clip] | Iterable[Clip | tuple[Any, Clip]]

# Stands for the folder of episodes that have none, so that each still has a path of its own.
ROOT = Path("<episodes>")
_REMEDY = "Give a path, or clips from `soundsight.read`: in a dict by name, a list or a generator."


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


class Sidecars:
    def __init__(self) -> None:
        self._by_folder: dict[Path, dict[str, set[Path]]] = {}

    def of(self, path: Path) -> Path | None:
        """The file that gives `path` its sound if it has none, going by names alone."""
        if path.parent not in self._by_folder:
            by_stem = self._by_folder[path.parent] = defaultdict(set)
            with suppress(OSError):  # whoever opens the video reports the folder's problem
                for sibling in path.parent.iterdir():
                    by_stem[sibling.stem].add(sibling)
        namesakes = self._by_folder[path.parent][path.stem]
        return find_sidecar(path, namesakes) if len(namesakes) > 1 else None


def is_of_arrays(path: Path) -> bool:
    """Whether `path` only names an episode, which never had a file."""
    return path.is_relative_to(ROOT)


def episode_entries(episodes: Episodes) -> Iterator[Entry]:
    """One at a time, so that a generator's arrays are never all in memory. A clip with no name gets its position."""
    if not isinstance(episodes, Iterable):
        raise SoundsightError(f"Cannot prepare a single {type(episodes).__name__}. {_REMEDY}")
    names = set()
    for position, item in enumerate(episodes.items() if isinstance(episodes, Mapping) else episodes):
        key, clip = item if isinstance(item, tuple) and len(item) == 2 else (f"{position:06}", item)
        if not isinstance(clip, Clip):
            raise SoundsightError(f"Episode {position} is a {type(clip).__name__}. {_REMEDY}")
        if (name := str(key)) in names:
            raise SoundsightError(f"Two episodes are named {name}. Give each a name of its own.")
        names.add(name)
        yield _entry(name, clip)


def _entry(name: str, clip: Clip) -> Entry:
    source, arrays = clip.source, clip.source.arrays
    source = replace(source, audio=source.audio and source.audio.absolute())
    if arrays and arrays.frames is not None:
        source, stamps = replace(source, path=ROOT / name.lstrip("/")), []
    else:
        source = replace(source, path=source.path.absolute())
        stamps = stamps_of(source.path)
    sound_file = source.audio or (None if arrays else find_sidecar(source.path))
    facts = stamps, sound_file and stamps_of(sound_file), arrays and arrays.digest()
    fingerprint = digest(*facts, source.channel, source.offset, source.fps)
    return Entry(name, source, fingerprint, sum(stamp[0] for stamp in stamps))
