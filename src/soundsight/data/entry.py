"""Entries: the items of footage before they are opened, and the fingerprints that show when they change.

An entry comes from a file in a folder, a row of a manifest, or an episode, which is a clip passed in from Python.
"""

import hashlib
import json
import math
import os
import stat
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from soundsight.data.derived import find_original
from soundsight.errors import SoundsightError
from soundsight.media import Clip, MediaError, Source, find_sidecar, probe
from soundsight.media.numbered import is_sequence, numbered_images
from soundsight.media.probing import looks_like_footage
from soundsight.spelling import plain_name

Episodes = Mapping[Any, Clip] | Iterable[Clip | tuple[Any, Clip]]

# A placeholder folder for episodes without files, so that each still has a unique path.
ROOT = Path("<episodes>")
_CONTENT_BLOCK = 16_384  # bytes
_REMEDY = "Give a path, or clips from `soundsight.read`: in a dict by name, a list or a generator."


@dataclass(frozen=True)
class Entry:
    """One item of footage that has not been opened yet.

    Attributes:
        name: A name that is unique within the footage.
        source: The files or arrays to read.
        fingerprint: A hash that changes when those files or their settings do.
        size: The bytes of the main file, or of all the images of a sequence.
        start: The time at which to begin reading, in seconds.
        end: The time at which to stop, or None for the end of the file.
        group: Entries of one group stay on the same side of the train and held-out split.
        sidecar_of: Files that use this one as their sound, if they turn out to be videos without sound.
        ignored: Why it need not be opened, or None.
        unreachable: Why it cannot be opened now, or None. An unreachable entry may be a folder.
        proxy_of: Files that are named as if this one were their proxy. If it is, it is not read.
    """

    name: str
    source: Source
    fingerprint: str = ""
    size: int = 0
    start: float = 0.0
    end: float | None = None
    group: str | None = None
    sidecar_of: tuple[Path, ...] = ()
    ignored: str | None = None
    unreachable: str | None = None
    proxy_of: tuple[Path, ...] = ()

    @property
    def path(self) -> Path:
        """The main file, or the folder or pattern of an image sequence."""
        return self.source.path

    @property
    def needs_opening(self) -> bool:
        """Whether the entry is neither ignored nor unreachable."""
        return not (self.ignored or self.unreachable)

    @property
    def stamps(self) -> str:
        """A hash of the sizes and modification times that its files have now, or "" if there are none to examine."""
        source = self.source
        with suppress(OSError, ValueError, MediaError):
            sound = source.audio or (find_sidecar(source.path) if source.find_sidecar else None)
            return digest(stamps_of(source.path), sound and stamps_of(sound))
        return ""

    @property
    def content(self) -> str:
        """A hash of the start, middle and end of the main file as it is now, or "" if it cannot be read.

        It tells a copy, which has a new date, from another recording of the same name and size.
        """
        with suppress(OSError, ValueError, MediaError, StopIteration):
            path = self.source.path
            path = next(iter(numbered_images(path).values())) if is_sequence(path) else path
            size, hashed = path.stat().st_size, hashlib.sha256()
            with path.open("rb") as file:
                for place in (0, size // 2, max(size - _CONTENT_BLOCK, 0)):
                    file.seek(place)
                    hashed.update(file.read(_CONTENT_BLOCK))
            return digest(size, hashed.hexdigest())
        return ""


def digest(*facts: object) -> str:
    """Return a short hash of values that can be written as JSON."""
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:24]


def relative_name(path: Path, root: Path) -> str:
    """Return `path` relative to `root`, or whole if it lies elsewhere. This is ten times as fast as pathlib."""
    return "." if path == root else path.as_posix().removeprefix(root.as_posix().rstrip("/") + "/")


def stamp(status: os.stat_result) -> tuple[int, int]:
    """Return a file's size and modification time, which change when it is written but not when it is moved."""
    return status.st_size, status.st_mtime_ns


def stamps_of(path: Path) -> list[tuple[int, ...]]:
    """Return the `stamp` of a file, or the stamp and frame number of each image of a sequence."""
    if is_sequence(path):
        return [(*stamp(image.stat()), frame) for frame, image in numbered_images(path).items()]
    return [stamp(path.stat())]


def source_exists(path: Path) -> bool:
    """Return whether `path` exists or, for a pattern of numbered images, whether its folder does."""
    return os.path.exists(path.parent if "*" in path.name and is_sequence(path) else path)  # noqa: PTH110 (never raises)


def why_not_a_file(status: os.stat_result) -> str | None:
    """Return None for a regular file, and otherwise what it is, such as "a folder"."""
    if stat.S_ISREG(status.st_mode):
        return None
    return "a folder" if stat.S_ISDIR(status.st_mode) else "a pipe, socket or device"


class Sidecars:
    """Finds the sound files that lie beside videos, listing each folder only once."""

    def __init__(self) -> None:
        self._by_folder: dict[Path, dict[str, set[Path]]] = {}

    def of(self, path: Path) -> Path | None:
        """Return the file that would supply the sound of `path` if it had none, judging by names alone."""
        if path.parent not in self._by_folder:
            by_stem = self._by_folder[path.parent] = defaultdict(set)
            with suppress(OSError):  # whoever opens the video reports the folder's problem
                for sibling in path.parent.iterdir():
                    by_stem[plain_name(sibling.stem)].add(sibling)
        namesakes = self._by_folder[path.parent][plain_name(path.stem)]
        return find_sidecar(path, namesakes) if len(namesakes) > 1 else None


def measure_duration(entry: Entry, needs_both: bool = False) -> float:
    """Open an entry and return the seconds from its start to its end, or 0 if it is a proxy or is not footage.

    With `needs_both`, the result is also 0 unless there is both picture and sound. A damaged file raises `MediaError`.
    """
    if not looks_like_footage(entry.path) and probe(entry.path) not in ("video", "sound"):
        return 0.0
    if find_original(entry.path, entry.proxy_of):
        return 0.0
    with Clip(entry.source) as clip:
        is_usable = not needs_both or (clip.has_picture and clip.has_sound)
        return max(min(clip.duration, entry.end or math.inf) - entry.start, 0.0) if is_usable else 0.0


def is_array_episode(path: Path) -> bool:
    """Return whether `path` is the placeholder of an episode that was given as arrays and has no file."""
    return path.is_relative_to(ROOT)


def episode_entries(episodes: Episodes) -> Iterator[Entry]:
    """Yield an entry for each episode, lazily, so that a generator's arrays are never all in memory.

    An episode without a name is named after its position.

    Raises:
        SoundsightError: An item is not a `Clip`, or two episodes have the same name.
    """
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
    track = [] if source.track is None else [source.track]  # left out, so that earlier fingerprints still hold
    fingerprint = digest(*facts, source.channel, source.offset, source.fps, *track)
    return Entry(name, source, fingerprint, sum(stamp[0] for stamp in stamps))
