"""`Video`, the catalogue row that records the result of reading one entry of footage."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from soundsight.data.derived import kind_passed_over
from soundsight.data.entry import Entry, source_exists, stamps_of
from soundsight.media import MediaError, Source
from soundsight.media.revisions import READER_VERSION
from soundsight.progress import count, format_duration, note, printable

Status = Literal["ok", "partial", "skipped", "ignored"]

MISSING_REMEDY = "Connect its drive, or, if it has moved or been deleted, index the footage again."


@dataclass(frozen=True)
class Video:
    """The result of reading one entry. `name`, `source`, `fingerprint`, `size` and `group` are those of the `Entry`.

    Attributes:
        status: "ok", "partial" if it was read in part, "skipped" if it failed, or "ignored" if it is not footage.
        reason: Why the status is not "ok".
        retry: Whether the failure may be temporary, so that the next run tries again.
        start: The time at which the part that was read begins, in seconds on the clip's clock.
        end: The time at which that part ends.
        frame_count: The number of frames that were kept.
        has_sound: Whether there is any sound other than silence.
        silent: Whether there is a sound track that is muted throughout.
        stamps: `Entry.stamps` when it was read. It is empty for arrays, and in rows of format version 1.
        content: The same for `Entry.content`.
        reader: The version of the reader that decoded it, or that last found it to be right.
    """

    name: str
    source: Source
    fingerprint: str
    status: Status
    reason: str | None = None
    retry: bool = False
    size: int = 0
    group: str | None = None
    start: float = 0.0
    end: float = 0.0
    frame_count: int = 0
    has_sound: bool = False
    silent: bool = False
    stamps: str = ""
    content: str = ""
    reader: int = 0

    @classmethod
    def unread(cls, entry: "Entry | Video", status: Status, reason: str | None, retry: bool = False) -> "Video":
        """Return a row with only the entry's own fields and a status, as for one that was skipped or ignored."""
        row = cls(entry.name, entry.source, entry.fingerprint, status, reason, retry, entry.size, entry.group)
        reader = entry.reader if isinstance(entry, Video) else READER_VERSION
        return replace(row, stamps=entry.stamps, content=entry.content, reader=reader) if row.readable else row

    @property
    def path(self) -> Path:
        """The main file, or the folder or pattern of an image sequence."""
        return self.source.path

    @property
    def duration(self) -> float:
        """The length in seconds of the part that was read."""
        return self.end - self.start

    @property
    def has_picture(self) -> bool:
        """Whether at least one frame was read."""
        return self.frame_count > 0

    @property
    def readable(self) -> bool:
        """Whether it was read, wholly or in part."""
        return self.status in ("ok", "partial")

    @property
    def unreachable(self) -> bool:
        """Whether its files could not even be listed or examined. Such a row may be of a folder."""
        return self.retry and not self.fingerprint

    @property
    def trainable(self) -> bool:
        """Whether it has both picture and sound."""
        return self.has_picture and self.has_sound

    @property
    def why_not_trainable(self) -> str | None:
        """Why it cannot be trained on, or None if it can."""
        if not self.readable:
            return self.reason
        if not self.has_sound:
            return "silent" if self.silent else "no sound track"
        return None if self.has_picture else "sound only"

    def as_json(self) -> dict[str, object]:
        """Return the fields that a command's JSON output shows for this video."""
        facts = {"status": self.status, "duration": self.duration, "trainable": self.trainable}
        return {"video": str(self.path), **facts, "reason": self.reason or self.why_not_trainable}


def why_unavailable(video: Video, quick: bool = False) -> str | None:
    """Return a message if the files of `video` are not on disk or are no longer those that were read, and else None.

    With `quick`, only their sizes and dates are compared, and nothing is opened.
    """
    for path in (video.path, video.source.audio):
        if path and not source_exists(path):
            return printable(f"{path} is not there now. {MISSING_REMEDY}")
    now, remedy = Entry(video.name, video.source), "Index the footage again."
    if not video.stamps:  # a row of format version 1 has only the size to go by
        with suppress(OSError, MediaError):
            if sum(stamp[0] for stamp in stamps_of(video.path)) == video.size:
                return None
    elif now.stamps == video.stamps:
        if quick or now.content in ("", video.content):  # whoever opens an unreadable file says why
            return None
        remedy = "It has kept its size and date, so give it a new date and index the footage again."
    return printable(f"{video.path} has changed since it was indexed. {remedy}")


def summarise(videos: Sequence[Video]) -> str:
    """Return a line that counts the files that were read, skipped and ignored, and one for any proxies and the like."""
    read = [video for video in videos if video.readable]
    statuses = Counter(video.status for video in videos)
    length = format_duration(sum(video.duration for video in read))
    parts = [f"{len(read):,} read ({length})" if read else "none could be read"]
    if statuses["partial"]:
        parts[0] += f", {statuses['partial']:,} of them in part"
    parts += [f"{number:,} {status}" for status, number in sorted(statuses.items()) if status in ("skipped", "ignored")]
    lines = [f"{count(len(videos), 'file')}: {', '.join(parts)}."]
    if kinds := Counter(filter(None, (kind_passed_over(video.reason) for video in videos))):
        lines.append(f"Passed over: {', '.join(f'{kind} ({number:,})' for kind, number in kinds.most_common())}.")
    return "\n".join(lines)


def note_problem(video: Video) -> None:
    """Tell the user if `video` was skipped or read in part."""
    if video.status in ("skipped", "partial"):
        note(f"{video.status.capitalize()}: {video.name}: {video.reason}")
