"""Writes the selects of the web page as a file to download: a timeline, a table or a ZIP of clips."""

import math
from pathlib import Path
from typing import Annotated, Literal
from zipfile import ZipFile

from pydantic import BaseModel, Field

from soundsight.data.video import why_unavailable
from soundsight.errors import SoundsightError
from soundsight.exports.clips import cut_clips
from soundsight.exports.tables import events_csv
from soundsight.exports.timelines import MOST_CLIPS, write_timeline
from soundsight.progress import count, printable
from soundsight.search.events import Event
from soundsight.web.library import Library, MissingError, part_of

SelectsFormat = Literal["xml", "otio", "edl", "csv", "zip"]
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Select(BaseModel, extra="forbid"):
    """A stretch of an indexed video that the user has gathered, with what its marker is to say."""

    video: str = Field(description="The id of an indexed video.")
    start: Seconds
    end: Seconds
    label: str = Field(default="", max_length=1000)
    score: float = Field(default=0.0, ge=-1, le=1)
    in_view: bool | None = None


class Selects(BaseModel, extra="forbid"):
    """Selects, in the order in which to play them."""

    selects: list[Select] = Field(min_length=1, max_length=MOST_CLIPS)


def write_selects(library: Library, selects: list[Select], path: Path) -> None:
    """Write exactly these stretches in the `SelectsFormat` of the suffix of `path`. A ZIP holds a clip of each.

    Raises `SoundsightError` if any would be left out, since a download has no place for a note.
    """
    index, events = library.index, [_as_event(library, select, rank) for rank, select in enumerate(selects, 1)]
    if path.suffix == ".csv":
        path.write_bytes("".join(events_csv(events)).encode(errors="backslashreplace"))
        return
    for name in dict.fromkeys(event.name for event in events):
        if problem := why_unavailable(index.video(name)):
            raise MissingError(f"{problem} Or take it out of the selects.")
    if path.suffix == ".zip":
        written = len(clips := cut_clips(events, path.with_suffix(""), index=index, longest=math.inf))
        with ZipFile(path, "w") as archive:
            for clip in clips:
                archive.write(clip, clip.name)
                clip.unlink()
    else:
        written = write_timeline(events, path, index=index, handles=0)
    if missing := len(events) - written:
        raise SoundsightError(f"{count(missing, 'select')} cannot be saved this way. The server's terminal says why.")


def _as_event(library: Library, select: Select, rank: int) -> Event:
    video = library.video(select.video, f"take out select number {rank}")
    label = printable(select.label) or f"Select {rank}"
    start, end = part_of(video, select.start, select.end)
    return Event(video.path, start, end, select.score, (start + end) / 2, video.name, label, select.in_view, label)
