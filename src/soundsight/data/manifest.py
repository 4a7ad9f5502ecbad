"""Reads a manifest: a CSV file that lists recordings, with the sound file and the time range of each."""

import os
from collections import Counter
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from soundsight.data.entry import Entry, Sidecars, digest, stamps_of, why_not_a_file
from soundsight.data.table import Row, read_table
from soundsight.media import MediaError, Source
from soundsight.media.errors import MAX_FRAME_RATE, MIN_FRAME_RATE
from soundsight.media.numbered import is_sequence
from soundsight.media.source import FPS_REMEDY

SUFFIXES = (".csv", ".tsv")
_OPTIONAL = ("audio", "track", "channel", "offset", "start", "end", "group", "fps")


def read_manifest(path: Path) -> list[Entry]:
    """Return an entry for each row. Names do not depend on the order of the rows, unless a row repeats another.

    A missing file gives an unreachable entry. An invalid table or cell raises `SoundsightError`.
    """
    rows = read_table(path, required=["video"], optional=_OPTIONAL)
    sidecars = Sidecars()
    parsed = [_parse(row, path.parent, sidecars) for row in rows]
    uses = Counter(entry.name for entry, _ in parsed)
    entries = []
    first_lines: dict[Hashable, int] = {}
    for row, (entry, choices) in zip(rows, parsed, strict=True):
        name = f"{entry.name}#{choices}" if uses[entry.name] > 1 and choices else entry.name
        if (first := first_lines.setdefault(_identity(entry, sidecars), row.line)) == row.line:
            entries.append(replace(entry, name=name))
        else:
            reason = f"repeats row {first}"
            entries.append(Entry(f"{name}#row={row.line}", entry.source, digest(reason), ignored=reason))
    return entries


def fingerprint_with(entry: Entry, audio: Path) -> str | None:
    """Return the fingerprint that a row would have if its sound file were at `audio`, or None if a file is missing."""
    with suppress(OSError, MediaError):
        stamps = [stamp for path in (entry.path, entry.source.audio) if path for stamp in _stamps(path)]
        return digest(stamps, _choices(entry, audio), entry.group)
    return None


def _identity(entry: Entry, sidecars: Sidecars) -> Hashable:
    """Return a key that is equal for two rows that describe the same recording, even through links."""
    source = entry.source
    files = (file and os.path.realpath(file) for file in (source.path, source.audio or sidecars.of(source.path)))
    choices = source.track, source.channel, source.offset, source.fps
    return *files, source.audio is None, *choices, entry.start, entry.end


def _parse(row: Row, root: Path, sidecars: Sidecars) -> tuple[Entry, str]:
    """Return the row's entry, named after its video, and its other settings as text that can tell rows apart."""
    video, audio = row.path_in("video"), row.path_in("audio")
    assert video is not None
    track, channel, offset = row.integer("track"), row.integer("channel"), row.number("offset") or 0.0
    start, end = row.number("start") or 0.0, row.number("end")
    fps = row.ratio("fps")
    if fps is not None and not MIN_FRAME_RATE <= fps <= MAX_FRAME_RATE:
        raise row.error("fps", f"{fps:g} is not a frame rate. {FPS_REMEDY}")
    if track is not None and track < 0:
        raise row.error("track", f"{track} is negative. Tracks count from 0.")
    if channel is not None and channel < 0:
        raise row.error("channel", f"{channel} is negative. Channels count from 0.")
    if start < 0:
        raise row.error("start", f"{start:g} is negative. Give seconds from the first picture.")
    if end is not None and end <= start:
        raise row.error("end", f"{end:g} is not after the start, {start:g}. Give the time at which the cut ends.")

    sidecar = None if audio else sidecars.of(root / video)
    source = Source(
        root / video, audio and root / audio, channel, offset, find_sidecar=bool(sidecar), fps=fps, track=track
    )
    sound_file = source.audio or sidecar
    entry = Entry(video.as_posix(), source, start=start, end=end, group=row.text("group"))
    choices = _choices(entry, audio)
    try:
        pictures = _stamps(root / video)
        stamps = pictures + (_stamps(sound_file) if sound_file else [])
    except OSError as error:
        return replace(entry, unreachable=f"row {row.line}: {error.filename}: {error.strerror}"), choices
    except MediaError as error:
        return replace(entry, unreachable=f"row {row.line}: {error}"), choices
    if fps is None and is_sequence(root / video):
        raise row.error("fps", f"{video} holds numbered images. Give their frame rate, such as 30.")
    size = sum(stamp[0] for stamp in pictures)
    return replace(entry, fingerprint=digest(stamps, choices, entry.group), size=size), choices


def _choices(entry: Entry, audio: Path | None) -> str:
    source = entry.source
    given = {
        "audio": audio and audio.as_posix(),
        "track": source.track,
        "channel": source.channel,
        "offset": source.offset or None,
        "start": entry.start or None,
        "end": entry.end,
        "fps": source.fps,
    }
    return "&".join(f"{column}={value}" for column, value in given.items() if value is not None)


def _stamps(path: Path) -> list[tuple[int, ...]]:
    if not is_sequence(path) and (kind := why_not_a_file(path.stat())):
        raise MediaError(path, f"it is {kind}", "Give a file.")
    return stamps_of(path)
