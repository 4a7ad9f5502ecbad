"""Clips that a caller gives in Python, as entries of footage."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from soundsight.data.entry import Entry, digest, stamps_of
from soundsight.errors import SoundsightError
from soundsight.media import Clip, find_sidecar

Episodes = Mapping[Any, Clip] | Iterable[Clip | tuple[Any, Clip]]

# Stands for the folder of episodes that have none, so that each still has a path of its own.
ROOT = Path("<episodes>")
_REMEDY = "Give a path, or clips from `soundsight.read`: in a dict by name, a list or a generator."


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
