"""Reviews, once, the rows that an earlier version of the reader wrote, to find those that must be read again."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from soundsight.data.entry import Entry
from soundsight.data.video import Video
from soundsight.media import MediaError
from soundsight.media.revisions import READER_VERSION, was_misread
from soundsight.progress import count, note, track


def review(rows: list[Video], things: Sequence[Entry | Video]) -> tuple[list[Video], list[str]]:
    """Return `rows` with the misread ones marked for a retry, and the names of those that were found to be right.

    `things` are the footage's entries or a store's videos. A row is left for later if its file cannot be opened now,
    or if the store's own recording has not been reviewed.
    """
    old = {row.name: row for row in rows if row.readable and not row.retry and row.reader < READER_VERSION}
    current = (one for one in things if isinstance(one, Entry) or one.reader == READER_VERSION)
    due = [one for one in current if one.name in old and one.fingerprint == old[one.name].fingerprint]
    if not due:
        return rows, []
    is_wrong: dict[str, bool] = {}
    with track("Reviewing", len(due)) as advance:
        for thing in due:
            with suppress(MediaError, OSError):
                is_wrong[thing.name] = was_misread(thing.source, old[thing.name].has_sound)
            advance(1)
    if wrong := sum(is_wrong.values()):
        note(f"Reading {count(wrong, 'file')} again that an earlier release misread.")
    right = [name for name, verdict in is_wrong.items() if not verdict]
    return [replace(row, retry=True) if is_wrong.get(row.name) else row for row in rows], right
