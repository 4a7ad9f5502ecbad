"""Teaching from the web page: trying, keeping and removing marks. A mark names its video by id, never by path."""

import heapq
from collections import defaultdict
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

from pydantic import BaseModel, Field

from soundsight.errors import SoundsightError
from soundsight.progress import printable
from soundsight.search.events import Event, iter_events_of
from soundsight.search.marks import MOST_MARKS, Mark, indexed_video, settle
from soundsight.search.teach import list_marks, teach, try_marks
from soundsight.spelling import plain_label
from soundsight.web.event_log import describe_event
from soundsight.web.library import Library, MissingError, describe_video, id_of

_MOST_LISTED, _MOST_MISSES = 200, 5
_NEAR_MISS = 1.0  # log odds below a kind's threshold
_NO_EXAMPLE = "There is nothing to learn from yet. Tick a moment in which the sound is heard."
_score = attrgetter("score")


class MarkedMoment(BaseModel, extra="forbid"):
    """A moment or a stretch in which a kind is heard, or is not. The fields are those of `Mark`."""

    video: str = Field(description="The id of an indexed video.")
    time: float | None = None
    start: float | None = None
    end: float | None = None
    present: bool = True


class Lesson(BaseModel, extra="forbid"):
    """Some marks of one kind."""

    label: str
    marks: list[MarkedMoment] = Field(min_length=1, max_length=MOST_MARKS)


def try_lesson(library: Library, lesson: Lesson) -> dict[str, object]:
    """Return the best events that the kind would have if the lesson were kept, and its nearest misses."""
    index, kinds = library.index, try_marks(library.index, _marks(library, lesson))
    if not kinds:
        raise SoundsightError(_NO_EXAMPLE)
    ((label, kind),) = kinds.items()
    found = sorted(iter_events_of(index, kinds), key=_score, reverse=True)
    by_video = defaultdict[str, list[Event]](list)
    for event in found:
        by_video[event.name].append(event)
    lenient = iter_events_of(index, {label: replace(kind, threshold=kind.threshold - _NEAR_MISS)})
    misses = (near for near in lenient if not any(near.start <= own.time <= near.end for own in by_video[near.name]))
    return {
        "total": len(found),
        "events": [describe_event(index, event) for event in found[:_MOST_LISTED]],
        "misses": [
            describe_event(index, event) | {"score": None} for event in heapq.nlargest(_MOST_MISSES, misses, key=_score)
        ],
    }


def keep_lesson(library: Library, lesson: Lesson) -> dict[str, object]:
    """Add the lesson's marks to the index's, and return how the kind has turned out."""
    marks = _marks(library, lesson)
    if not any(mark.present for mark in marks) and not try_marks(library.index, marks):
        raise SoundsightError(_NO_EXAMPLE)
    (taught,) = (own for own in teach(library.index, marks) if plain_label(own.label) == plain_label(lesson.label))
    return {name: value for name, value in taught.as_json().items() if name != "suggestions"}


def saved_marks(library: Library, label: str) -> list[dict[str, object]]:
    """Return the API's JSON for the marks that the index keeps of one kind."""
    return [_describe_mark(library, mark) for mark in _saved(library, label)]


def remove_mark(library: Library, label: str, mark_id: str) -> None:
    """Take one saved mark away.

    Raises:
        MissingError: The kind has no such mark.
        SoundsightError: It is the kind's last example, without which its crosses could no longer be listed.
    """
    marks = _saved(library, label)
    if not (gone := [mark for mark in marks if _id_of(mark) == mark_id]):
        raise MissingError(f"{label!r} has no such mark. Load the page again.")
    if not any(mark.present for mark in marks if mark not in gone):
        raise SoundsightError(f"That is the last example of {label!r}. Tick another first, or forget the sound.")
    teach(library.index, remove=gone)


def _saved(library: Library, label: str) -> list[Mark]:
    return [mark for mark in list_marks(library.index) if plain_label(mark.label) == plain_label(label)]


def _id_of(mark: Mark) -> str:
    return id_of(repr(mark.key))


def _describe_mark(library: Library, mark: Mark) -> dict[str, object]:
    video = indexed_video(mark, library.index)
    return {
        "id": _id_of(mark),
        "video": video and describe_video(video),
        "name": printable(video.name if video else Path(mark.video).name),
        **{name: getattr(mark, name) for name in ("time", "start", "end", "present")},
    }


def _marks(library: Library, lesson: Lesson) -> list[Mark]:
    return [_mark(library, lesson.label, moment, number) for number, moment in enumerate(lesson.marks, 1)]


def _mark(library: Library, label: str, moment: MarkedMoment, number: int) -> Mark:
    video = library.video(moment.video, f"take away mark number {number}")
    # A name is first tried as a path from the working folder, where another file may have it.
    for place in (video.name, video.path):
        mark = Mark(place, label, moment.time, moment.start, moment.end, moment.present)
        if settle(mark, library.index, must_exist=False).video == video.name:
            return mark
    raise SoundsightError(f"{video.name} is also the name of a file where the server runs. Start it in another folder.")
