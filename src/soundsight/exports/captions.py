"""Writes the events of one video as WebVTT or SRT captions, such as "[dog barking]"."""

import bisect
import html
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from soundsight.errors import SoundsightError
from soundsight.exports.text_files import SEAL, refuse_edited_file, write_text
from soundsight.folders import PathLike
from soundsight.progress import printable
from soundsight.search.events import Event
from soundsight.search.index import Index, open_index

SUFFIXES = (".vtt", ".srt")
_SHORTEST_CAPTION = 1000  # milliseconds that it takes to read one
_SHORTEST_CUE = 250  # milliseconds; changes that are closer together are made at once, or the text would flicker
_MOST_LINES = 3
# SRT has no escapes, and players take these for markup. Their full-width forms look much the same.
_SRT_MARKUP = {ord(sign): ord(sign) + 0xFEE0 for sign in "<>{}\\"}


class Cue(NamedTuple):
    """The captions that are on screen together from `start` to `end`, in milliseconds."""

    start: int
    end: int
    captions: tuple[str, ...]


def write_captions(events: Iterable[Event], out: PathLike, *, index: Index | PathLike) -> int:
    """Write the events of one video as captions. Sounds that are heard together share a cue, with a line each.

    Args:
        events: Events that are all of one file, as `events(index, video=...)` gives.
        out: The file to write: WebVTT if it ends in .vtt, and SRT if it ends in .srt.
        index: The index that the events are from, or its folder.

    Returns:
        The number of cues.

    Raises:
        SoundsightError: The events are of several files, or `out` has another suffix, is inside the footage, or would
            replace a file that may hold the user's own work.
    """
    index, path = index if isinstance(index, Index) else open_index(index), Path(out)
    check_captions(index, path)
    listed: list[Event] = []
    for event in events:
        if not isinstance(event, Event):
            raise SoundsightError("Captions are made from events, and not from the hits of a search. Use `events`.")
        listed.append(event)
        refuse_several_videos([listed[0].video, event.video])
    cues = cues_of(listed, max((index.video(name).end for name in {event.name for event in listed}), default=0))
    write_text(path, _webvtt(cues) if path.suffix.lower() == ".vtt" else _srt(cues))
    return len(cues)


def check_captions(index: Index, path: Path) -> None:
    """Raise `SoundsightError` if `write_captions` would refuse `path` whatever the events."""
    if path.suffix.lower() not in SUFFIXES:
        raise SoundsightError(f"{path} is to hold captions. Give a name that ends in .vtt or .srt.")
    index.refuse_output(path)
    if path.suffix.lower() == ".vtt":  # SRT has no place for a seal, so it must be compared with the new text
        refuse_edited_file(path)


def refuse_several_videos(paths: Iterable[Path]) -> None:
    """Raise `SoundsightError` at the first of `paths` that differs from those before it."""
    rest = iter(paths)
    first = next(rest, None)
    if other := next((path for path in rest if path != first), None):
        raise SoundsightError(f"Captions are for one video, and not for both {first} and {other}. Choose with --video.")


def cues_of(events: Sequence[Event], video_end: float) -> list[Cue]:
    """Return cues in order of time, no two of which overlap. Of too many sounds at once, the likeliest are shown."""
    spans = []
    for event in events:
        start, end = round(event.start * 1000), round(event.end * 1000)
        end = max(end, min(start + _SHORTEST_CAPTION, round(video_end * 1000)), _SHORTEST_CUE)
        spans.append((min(start, end - _SHORTEST_CUE), end, event))
    changes: list[int] = []
    for time in sorted(time for start, end, _ in spans for time in (start, end)):
        if not changes or time - changes[-1] >= _SHORTEST_CUE:
            changes.append(time)
    heard: list[dict[str, float]] = [{} for _ in changes]  # from each change on: the captions, the oldest first
    for start, end, event in sorted(spans, key=lambda span: span[0]):
        caption = printable(" ".join(event.caption.split()))
        for scores in heard[bisect.bisect(changes, start) - 1 : bisect.bisect(changes, end) - 1]:
            scores[caption] = max(event.score, scores.get(caption, event.score))
    cues: list[Cue] = []
    for start, end, scores in zip(changes, changes[1:], heard, strict=False):
        likeliest = sorted(scores, key=scores.__getitem__, reverse=True)[:_MOST_LINES]
        if cues and cues[-1].end == start and set(cues[-1].captions) == set(likeliest):
            cues[-1] = cues[-1]._replace(end=end)
        elif likeliest:
            cues.append(Cue(start, end, tuple(caption for caption in scores if caption in likeliest)))
    return cues


def _webvtt(cues: Sequence[Cue]) -> str:
    blocks = (f"{_times(cue, '.')}\n{html.escape(_lines(cue), quote=False)}\n" for cue in cues)
    return "\n".join(["WEBVTT\n", f"NOTE {SEAL}\n", *blocks])


def _srt(cues: Sequence[Cue]) -> str:
    blocks = (f"{_times(cue, ',')}\n{_lines(cue).translate(_SRT_MARKUP)}" for cue in cues)
    return "".join(f"{number}\n{block}\n\n" for number, block in enumerate(blocks, 1))


def _lines(cue: Cue) -> str:
    return "\n".join(f"[{caption}]" for caption in cue.captions)


def _times(cue: Cue, point: str) -> str:
    return " --> ".join(
        f"{time // 3_600_000:02}:{time // 60_000 % 60:02}:{time // 1000 % 60:02}{point}{time % 1000:03}"
        for time in (cue.start, cue.end)
    )
