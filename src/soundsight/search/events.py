"""`events`: the log of what is heard in an index, made from its stored rows."""

import difflib
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.models import general
from soundsight.models.card import SOUND_MODEL_REMEDY
from soundsight.models.follower import CONTACT
from soundsight.models.trunks.audioset import Tag
from soundsight.search.batches import SoundBatch
from soundsight.search.classifier import Kind
from soundsight.search.contacts import contact_runs, occurrences
from soundsight.search.hits import Hit
from soundsight.search.in_view import InViewJudge
from soundsight.search.index import Index, open_index
from soundsight.search.results import Results
from soundsight.search.runs import Mask, Runs, TagTree
from soundsight.search.teach import taught_kinds
from soundsight.spelling import plain_label

NEEDS_NAMES = (
    "A log of events takes names for sounds, and this index has none. Teach it some with `soundsight teach`, or index "
    f"the footage with a sound model. {SOUND_MODEL_REMEDY}"
)
# A tag must reach the first probability somewhere in an event, which goes on while it has the second.
_TAG_BEGINS, _TAG_GOES_ON = 0.5, 0.1
_ENOUGH_IN_ALL = 0.8  # or its probabilities must add up to this, as those of a long and faint sound do
# Room tone is what lies near a file's quietest tenth, if that is faint in itself or beside the file's loudest row.
_NEAR_THE_FLOOR, _FAINT, _FAR_BELOW = 4.0, -45.0, 25.0  # dB


@dataclass(frozen=True)
class Event(Hit):
    """A stretch of a video in which one thing is heard. Its `score` is that thing's highest probability in it.

    Attributes:
        label: The name of a tag of the sound model, such as "Bark", or of a taught kind.
        in_view: Whether its source is on screen, or None if that is not sure.
        caption: A few words for a subtitle, such as "dog barking".
    """

    label: str
    in_view: bool | None
    caption: str

    def as_json(self) -> dict[str, Any]:
        """Return the path, start, end, label, score and `in_view` as plain values."""
        place = {"video": str(self.video), "start": self.start, "end": self.end}
        return {**place, "label": self.label, "score": round(self.score, 4), "in_view": self.in_view}


def events(
    index: Index | PathLike,
    *,
    label: str | Sequence[str] = (),
    video: PathLike | Sequence[PathLike] = (),
) -> list[Event]:
    """List what is heard in an index, without reading the footage again.

    The names are the tags of the index's sound model, and the kinds that `teach` has taught it. A sound gets its most
    specific name, and noise and silence are left out. A `contact` index lists each hit, scrape or pour, as "contact"
    if it is of no taught kind.

    Args:
        index: An index, its folder, or the output folder of `run`.
        label: The name to list, or several. It brings the names under it too, so "dog" lists "Bark".
        video: The file to list, or several, each by its path or by its name in the index.

    Returns:
        The events, in order of file and then of time.

    Raises:
        SoundsightError: If the index has no names for sounds, or does not know a `label` or a `video`.
    """
    return Results(iter_events(index, label=label, video=video))


def iter_events(
    index: Index | PathLike,
    *,
    label: str | Sequence[str] = (),
    video: PathLike | Sequence[PathLike] = (),
) -> Iterator[Event]:
    """Do what `events` does one event at a time, in memory that does not grow with the index."""
    index = index if isinstance(index, Index) else open_index(index)
    log = _Log(index, [label] if isinstance(label, str) else label, taught_kinds(index))
    videos = [video] if isinstance(video, str | os.PathLike) else video
    files = np.unique([file for one in videos for file in index.files_called(one)]) if videos else None
    return (event for batch in index.sound_batches(files) for event in log.events_of(batch))


def iter_events_of(index: Index, kinds: dict[str, Kind]) -> Iterator[Event]:
    """Yield the events of one or more kinds that need not be kept, such as those of `try_marks`."""
    log = _Log(index, list(kinds), kinds)
    return (event for batch in index.sound_batches() for event in log.events_of(batch))


def can_name_sounds(index: Index) -> bool:
    """Return whether `events` has any names for `index`."""
    return bool(index.model.tags or index.model.inputs.task.compares_timing or taught_kinds(index))


class _Log:
    """The names that are to be logged in an index, and how to find each in a batch of its rows."""

    def __init__(self, index: Index, labels: Sequence[str], kinds: dict[str, Kind]) -> None:
        self._index, self._task = index, index.model.inputs.task
        tags = index.model.tags
        general_names = [CONTACT] * self._task.compares_timing
        if not (tags or kinds or general_names):
            raise SoundsightError(NEEDS_NAMES)
        self._tree = tree = TagTree(tags)
        self._judge = InViewJudge(index.model, tree)
        taught, asked = [plain_label(kind) for kind in kinds], [plain_label(label) for label in labels]
        for given, name in zip(labels, asked, strict=True):
            if name not in taught + general_names and not _tags_called(name, tags):
                raise _unknown_label(given, [*kinds, *general_names, *(tag.name for tag in tags)])
        named = [number for name in asked if name not in taught for number in _tags_called(name, tags)]
        self._is_like_room_tone = np.array([tag.is_like_room_tone for tag in tags], bool)
        self._is_background = np.array([tag.is_background for tag in tags], bool)
        self._is_background[named] = False
        # The other tags must not take a sound away from one that is asked for.
        self._is_logged = tree.under(named if asked else range(len(tags)))
        # A taught kind takes the place of the tag of the same name, since the two could not be told apart.
        self._is_listed = self._is_logged & np.array([plain_label(tag.name) not in taught for tag in tags], bool)
        self._kinds = {name: kind for name, kind in kinds.items() if not asked or plain_label(name) in asked}
        # Every kind of a `contact` index is a kind of contact, unless the user has taught that very name.
        self._lists_contacts = bool(general_names) and CONTACT not in taught and (not asked or CONTACT in asked)
        if self._lists_contacts:
            self._kinds = kinds

    def events_of(self, batch: SoundBatch) -> list[Event]:
        """Return the events of one batch, in order of file and then of time."""
        found: list[tuple[int, Event]] = []
        if self._is_listed.any():
            runs = self._tag_runs(batch)
            labels = runs.labels[runs.firsts]
            tags = [self._tree.tags[number] for number in labels.tolist()]
            found += self._events(batch, runs, tags, self._judge.of_tags(batch, runs, labels))
        for name, kind in self._kinds.items():
            runs = occurrences(kind, batch, kind.scores(batch), self._task)
            found += self._events(batch, runs, [Tag(name, name)] * len(runs.firsts), self._judge.of_sounds(batch, runs))
        if self._lists_contacts:
            runs = contact_runs(batch)
            runs = runs.keep(~np.isin(runs.rows[runs.firsts], [row for row, _ in found]))
            names = [Tag(CONTACT, CONTACT)] * len(runs.firsts)
            found += self._events(batch, runs, names, self._judge.of_sounds(batch, runs))
        return [event for _, event in sorted(found, key=lambda pair: pair[0])]

    def _tag_runs(self, batch: SoundBatch) -> Runs:
        rows, tags, scores = general.likely_tags(batch.sounds.numpy(), _TAG_GOES_ON)
        is_heard = ~(self._is_background[tags] | (self._is_like_room_tone[tags] & _is_room_tone(batch)[rows]))
        rows, tags, scores = rows[is_heard], tags[is_heard], scores[is_heard]
        is_sure, own = (scores >= _TAG_BEGINS) | self._tree.refinements(rows, tags, scores), self._is_logged[tags]
        runs = Runs.find(rows[own], batch.clock, tags[own], scores[own], is_sure[own], self._task.event_gap)
        runs = self._tree.most_specific(runs.keep(runs.has_sure_row | (runs.totals >= _ENOUGH_IN_ALL)))
        return runs.keep(self._is_listed[runs.labels[runs.firsts]])

    def _events(
        self, batch: SoundBatch, runs: Runs, tags: Sequence[Tag], in_view: Sequence[bool | None]
    ) -> Iterator[tuple[int, Event]]:
        """Yield the event of each run, with its first row."""
        batch.check(np.unique(runs.rows))
        firsts, half = runs.rows[runs.firsts], self._task.row_span / 2
        times = (
            batch.times[firsts] - half,
            batch.times[runs.rows[runs.lasts]] + half,
            batch.times[runs.rows[runs.peaks]],
        )
        if self._task.compares_timing:
            times = batch.times[firsts], batch.ends[firsts], times[2]
        columns = (column.tolist() for column in (firsts, batch.files[firsts], *np.round(times, 3), runs.tops))
        for row, file, start, end, time, score, tag, is_seen in zip(*columns, tags, in_view, strict=True):
            video = self._index.video_numbered(file)
            start, end = max(start, video.start), min(end, video.end)
            yield row, Event(video.path, start, end, score, time, video.name, tag.name, is_seen, tag.caption)


def _is_room_tone(batch: SoundBatch) -> Mask:
    """Return which rows hold only the noise of their room or recorder. A sound model hears it at full volume."""
    levels = general.stored_decibels(batch.sounds.numpy())
    firsts = np.flatnonzero(np.diff(batch.files, prepend=-1))
    lengths, rising = np.diff(firsts, append=len(levels)), levels[np.lexsort((levels, batch.files))]
    floors, tops = rising[firsts + lengths // 10], rising[firsts + lengths - 1]
    limits = np.where(floors <= np.maximum(_FAINT, tops - _FAR_BELOW), floors + _NEAR_THE_FLOOR, -np.inf)
    return levels <= limits.repeat(lengths)


def _tags_called(name: str, tags: Sequence[Tag]) -> list[int]:
    """Return the numbers of the tags that have the plain label `name`, or failing that as a synonym or a caption."""
    exact = [number for number, tag in enumerate(tags) if plain_label(tag.name) == name]
    others = (plain_label(f"{tag.name}, {tag.caption}").split(", ") for tag in tags)
    return exact or [number for number, synonyms in enumerate(others) if name in synonyms]


def _unknown_label(label: str, names: Sequence[str]) -> SoundsightError:
    wanted, known = plain_label(label), {plain_label(name): name for name in names}
    close = [*(name for name in known if wanted and wanted in name), *difflib.get_close_matches(wanted, known)]
    similar = "; ".join(known[name] for name in list(dict.fromkeys(close))[:6])
    remedy = (
        f"Similar names: {similar}." if similar else "Teach it with `soundsight teach`, or use `soundsight search`."
    )
    return SoundsightError(f"This index knows no sound called {label!r}. {remedy}")
