"""What became of one entry of the footage: a row of a catalogue."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from soundsight.data.entry import Entry
from soundsight.media import Source
from soundsight.progress import count, note, spell_duration

Status = Literal["ok", "partial", "skipped", "ignored"]


@dataclass(frozen=True)
class Video:
    name: str
    source: Source
    fingerprint: str
    status: Status
    reason: str | None = None  # why the status is not "ok"
    retry: bool = False  # the failure may pass, so the next run tries again
    size: int = 0
    group: str | None = None
    start: float = 0.0  # the part that was read, in seconds on the clip's clock
    end: float = 0.0
    frame_count: int = 0
    has_sound: bool = False
    silent: bool = False  # there is a sound track, and it holds digital silence

    @classmethod
    def unread(cls, entry: "Entry | Video", status: Status, reason: str, retry: bool = False) -> "Video":
        return cls(entry.name, entry.source, entry.fingerprint, status, reason, retry, entry.size, entry.group)

    @property
    def path(self) -> Path:
        return self.source.path

    @property
    def duration(self) -> float:
        return self.end - self.start

    @property
    def has_picture(self) -> bool:
        return self.frame_count > 0

    @property
    def readable(self) -> bool:
        """Whether there is a recording of it."""
        return self.status in ("ok", "partial")

    @property
    def unreachable(self) -> bool:
        """Whether it could not even be looked at. It may be a folder."""
        return self.retry and not self.fingerprint

    @property
    def trainable(self) -> bool:
        return self.has_picture and self.has_sound

    @property
    def why_not_trainable(self) -> str | None:
        if not self.readable:
            return self.reason
        if not self.has_sound:
            return "silent" if self.silent else "no sound track"
        return None if self.has_picture else "sound only"

    def as_json(self) -> dict[str, object]:
        facts = {"status": self.status, "duration": self.duration, "trainable": self.trainable}
        return {"video": str(self.path), **facts, "reason": self.reason or self.why_not_trainable}


def summarise(videos: Sequence[Video]) -> str:
    """A line that accounts for every row."""
    read = [video for video in videos if video.readable]
    statuses = Counter(video.status for video in videos)
    length = spell_duration(sum(video.duration for video in read))
    parts = [f"{len(read):,} read ({length})" if read else "none could be read"]
    if statuses["partial"]:
        parts[0] += f", {statuses['partial']:,} of them in part"
    parts += [f"{number:,} {status}" for status, number in sorted(statuses.items()) if status in ("skipped", "ignored")]
    return f"{count(len(videos), 'file')}: {', '.join(parts)}."


def note_problem(video: Video) -> None:
    """Tell the user if `video` was skipped or read in part."""
    if video.status in ("skipped", "partial"):
        note(f"{video.status.capitalize()}: {video.name}: {video.reason}")
