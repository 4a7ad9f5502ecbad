"""A CSV file that lists recordings, with the sound and the cut of each."""

from collections import Counter
from dataclasses import replace
from pathlib import Path

from soundsight.data.entry import Entry, digest, stamp, why_not_a_file
from soundsight.data.sidecars import Sidecars
from soundsight.data.table import Row, read_table
from soundsight.media import Source

SUFFIXES = (".csv", ".tsv")


def read_manifest(path: Path) -> list[Entry]:
    """An entry for each row. Names do not depend on the order of the rows, unless a row repeats another."""
    rows = read_table(path, required=["video"], optional=["audio", "channel", "offset", "start", "end", "group"])
    sidecars = Sidecars()
    parsed = [_parse(row, path.parent, sidecars) for row in rows]
    uses = Counter(entry.name for entry, _ in parsed)
    entries = []
    first_lines: dict[str, int] = {}
    for row, (entry, choices) in zip(rows, parsed, strict=True):
        name = f"{entry.name}#{choices}" if uses[entry.name] > 1 and choices else entry.name
        if (first := first_lines.setdefault(name, row.line)) == row.line:
            entries.append(replace(entry, name=name))
        else:
            reason = f"repeats row {first}"
            entries.append(Entry(f"{name}#row={row.line}", entry.source, digest(reason), ignored=reason))
    return entries


def _parse(row: Row, root: Path, sidecars: Sidecars) -> tuple[Entry, str]:
    """The row's entry, named for its video alone, and its other choices as text."""
    video, audio = _path(row, "video"), _path(row, "audio")
    assert video is not None
    channel, offset = row.integer("channel"), row.number("offset") or 0.0
    start, end = row.number("start") or 0.0, row.number("end")
    if channel is not None and channel < 0:
        raise row.error("channel", f"{channel} is negative. Channels count from 0.")
    if start < 0:
        raise row.error("start", f"{start:g} is negative. Give seconds from the first picture.")
    if end is not None and end <= start:
        raise row.error("end", f"{end:g} is not after the start, {start:g}. Give the time at which the cut ends.")
    given = {
        "audio": audio and audio.as_posix(),
        "channel": channel,
        "offset": offset or None,
        "start": start or None,
        "end": end,
    }
    choices = "&".join(f"{column}={value}" for column, value in given.items() if value is not None)

    sound_file = root / audio if audio else sidecars.of(root / video)
    source = Source(
        root / video,
        audio=root / audio if audio else None,
        channel=channel,
        offset=offset,
        find_sidecar=audio is None and sound_file is not None,
    )
    entry = Entry(video.as_posix(), source, start=start, end=end, group=row.text("group"))
    stamps = []
    for file in filter(None, (root / video, sound_file)):
        try:
            status = file.stat()
        except OSError as error:
            return replace(entry, unreachable=f"row {row.line}: {file}: {error.strerror}"), choices
        if kind := why_not_a_file(status):
            return replace(entry, unreachable=f"row {row.line}: {file} is {kind}"), choices
        stamps.append(stamp(status))
    return replace(entry, fingerprint=digest(stamps, choices, entry.group), size=stamps[0][0]), choices


def _path(row: Row, column: str) -> Path | None:
    if (text := row.text(column)) is None:
        return None
    if "\0" in text or "\n" in text:
        raise row.error(column, "this is not a file name. Look for a quote that is not closed.")
    return Path(text.replace("\\", "/"))  # a manifest written on Windows reads the same elsewhere
