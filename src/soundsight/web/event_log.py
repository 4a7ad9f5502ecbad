"""The log of an index for the web page: the names that are heard, and their events a page at a time."""

from collections import Counter, defaultdict
from itertools import islice

from soundsight.search.events import Event, can_name_sounds, iter_events
from soundsight.search.index import Index
from soundsight.search.teach import taught_kinds
from soundsight.web.library import MissingError, describe_hit


def describe_event(index: Index, event: Event) -> dict[str, object]:
    """Return the JSON object by which the API describes an event."""
    return describe_hit(index, event) | {"caption": event.caption}


def events_in(index: Index, name: str) -> list[Event]:
    """Return the events of the video `name`. There are none if the index has no names for sounds."""
    return list(iter_events(index, video=name)) if can_name_sounds(index) else []


class EventLog:
    """Counts the events of a whole index by name and video. Only the counts are kept, since events may be millions.

    An event counts for its own name and for those above it, so "Dog" lists "Bark" too.
    """

    def __init__(self, index: Index) -> None:
        self._index, self._taught = index, taught_kinds(index)
        self._tags = {tag.name: tag for tag in index.model.tags if tag.name not in self._taught}
        self._counts = defaultdict[str, Counter[tuple[str, bool | None]]](Counter)  # by video and `in_view`
        self._logged = dict.fromkeys(self._taught)
        for event in iter_events(index) if can_name_sounds(index) else ():
            self._logged[event.label] = None
            for label in self._labels_of(event):
                self._counts[label][event.name, event.in_view] += 1

    def names(self) -> list[dict[str, object]]:
        """Return the taught kinds, and then the other names that are logged, those in the most videos first."""
        videos = {label: len({name for name, _ in self._counts[label]}) for label in self._logged}
        return [
            {
                "label": label,
                "related": [tag.caption, *tag.ancestors] if (tag := self._tags.get(label)) else [],
                "taught": label in self._taught,
                "events": self._counts[label].total(),
                "videos": videos[label],
            }
            for label in sorted(videos, key=lambda label: (label not in self._taught, -videos[label], label))
        ]

    def page(self, label: str, in_view: bool | None, offset: int, limit: int) -> dict[str, object]:
        """Return some events of one name, in order of file and time. `in_view` keeps only those that have that value.

        Raises `MissingError` if nothing of that name is heard or taught.
        """
        if label not in self._counts and label not in self._taught:
            raise MissingError(f"Nothing called {label!r} is heard in this footage. Choose a name from the list.")
        per_video, before, total, videos = Counter[str](), 0, 0, []
        for (name, seen), number in self._counts[label].items():
            per_video[name] += number * (in_view in (None, seen))
        for name, number in per_video.items():
            if total + number <= offset:
                before += number
            elif number and total < offset + limit:
                videos.append(name)
            total += number
        events = iter_events(self._index, video=videos) if videos else ()
        wanted = (event for event in events if label in self._labels_of(event) and in_view in (None, event.in_view))
        listed = islice(wanted, offset - before, offset - before + limit)
        described = [describe_event(self._index, event) for event in listed]
        return {"total": total, "taught": label in self._taught, "events": described}

    def _labels_of(self, event: Event) -> tuple[str, ...]:
        above = tag.ancestors if (tag := self._tags.get(event.label)) else ()
        return event.label, *(name for name in above if name not in self._taught)
