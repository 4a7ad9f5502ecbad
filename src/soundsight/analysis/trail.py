"""Following the source of a sound through a video."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from soundsight import progress
from soundsight.data.onsets import SoundEvent
from soundsight.data.recording import Recording, nearest
from soundsight.data.shots import Shots, thumbnail
from soundsight.media.types import Pixels, Times
from soundsight.models.contact_point import find_contact
from soundsight.models.encode import cut_recording, encode_moments
from soundsight.models.found import ContactPoint, Found, Map, to_relief
from soundsight.models.model import Model
from soundsight.models.network import EncoderOutput

_NEIGHBOUR_WEIGHT = 0.5  # against 1 for a moment's own map
_SHOWN_BEFORE, _SHOWN_AFTER = 0.04, 0.2  # seconds around a contact for which its point is the peak


class TimedFound(NamedTuple):
    """A time in seconds, and where the sound comes from at that time."""

    time: float
    found: Found


@dataclass(frozen=True, eq=False)
class Trail:
    """Where the sound comes from throughout a video. It is a sequence of (time, `Found`) pairs.

    Each `Found` is made on demand, because it takes far more memory once its heatmap has been looked at.

    Attributes:
        model: The model that made the maps.
        size: The video's width and height as displayed.
        times: (moments,), in seconds.
        cells: (moments, rows, columns): the uncalibrated score of each cell of the picture.
        scores: (moments,): the uncalibrated score of each whole picture.
        audible: (moments,): whether there is enough sound to locate.
        shots: Where the video cuts from one shot to another.
        onsets: The times at which the `events` begin, for an event model. Otherwise None.
        ends: The times at which they end.
        contacts: For each of them, the time at which its point of contact was looked for, and that point.
    """

    model: Model
    size: tuple[int, int]
    times: Times
    cells: Map
    scores: Map
    audible: NDArray[np.bool_]
    shots: Shots
    onsets: Times | None = None
    ends: Times | None = None
    contacts: Sequence[tuple[float, ContactPoint | None]] = ()

    def __repr__(self) -> str:
        return f"<Trail of {progress.count(len(self), 'moment')}>"

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, number: int) -> TimedFound:
        return TimedFound(float(self.times[number]), self._blend(number, number, 0))

    def __iter__(self) -> Iterator[TimedFound]:
        return (self[number] for number in range(len(self)))

    def at(self, time: float, pixels: Pixels | None = None) -> Found:
        """Return the source at any `time` in seconds, by blending the moments before and after it.

        Moments are never blended across a cut. Near one, the frame's (height, width, 3) `pixels` tell which shot it
        belongs to. Without them, the nearer moment is used.
        """
        place = float(np.interp(time, self.times, np.arange(len(self))))
        before = int(place)
        if place == before:
            return self[before].found
        if self.shots.cuts[before]:
            own = round(place) if pixels is None else self.shots.side_of_cut(before, thumbnail(pixels[None]))
            return self[own].found
        if self.audible[before] != self.audible[before + 1]:
            return self[round(place)].found
        return self._blend(before, before + 1, place - before)

    def is_near_cut(self, time: float) -> bool:
        """Return whether `time` lies between two moments with a cut between them, where `at` can use pixels."""
        after = int(np.searchsorted(self.times, time))
        return 0 < after < len(self) and bool(self.shots.cuts[after - 1])

    @property
    def events(self) -> list[TimedFound]:
        """The start of each hit, scrape or pour, and its point of contact. It is empty except for an event model."""
        starts = [] if self.onsets is None else self.onsets.tolist()
        found = (replace(self.at(time), contact=contact) for time, contact in self.contacts)
        return list(map(TimedFound, starts, found))

    @property
    def heatmaps(self) -> Map:
        """Each moment's heatmap on the network's own grid, which covers the whole picture: (moments, rows, columns)."""
        return np.array([to_relief(found.cells, found.cells) * found.score for _, found in self])

    def as_json(self) -> dict[str, object]:
        """Return the moments, and the events of an event model, as plain values."""
        moments = [{"time": round(time, 3), **found.as_json()} for time, found in self]
        if self.ends is None:
            return {"moments": moments}
        events = [
            {"time": round(start, 3), "start": round(start, 3), "end": round(end, 3), **found.as_json()}
            for (start, found), end in zip(self.events, self.ends.tolist(), strict=True)
        ]
        return {"moments": moments, "events": events}

    def _blend(self, first: int, second: int, share: float) -> Found:
        cells, score = ((1 - share) * values[first] + share * values[second] for values in (self.cells, self.scores))
        found = self.model.found(cells, float(score), bool(self.audible[first]), self.size)
        time = (1 - share) * self.times[first] + share * self.times[second]
        begun = bisect_right(self.contacts, time + _SHOWN_BEFORE, key=lambda contact: contact[0])
        if begun and time < self.contacts[begun - 1][0] + _SHOWN_AFTER:
            return replace(found, contact=self.contacts[begun - 1][1])
        return found


def locate_in_recording(
    recording: Recording,
    model: Model,
    size: tuple[int, int],
    keep: list[EncoderOutput] | None = None,
    query: EncoderOutput | None = None,
) -> Trail:
    """Locate the sound throughout a decoded recording, and return its `Trail`.

    Args:
        recording: The decoded picture and sound.
        model: A model that makes heatmaps.
        size: The width and height of the picture in whose pixels places are given.
        keep: A list to append the picture encoder's outputs to, for a caller that will try other sounds on them.
        query: One encoded sound or text to look for throughout, in place of the recording's own sound.
    """
    times, sound_times, sounding, shots, events, run = model.inputs.task.map_schedule(recording)
    moments = cut_recording(model.inputs, recording, times, () if query else sound_times, keep_shape=True, run=run)
    maps, audible = [], []
    with progress.track("Locating", len(times)) as advance:
        for batch in encode_moments(model, moments, run):
            sounds = query.take([0] * len(batch.moments)) if query else batch.sounds
            assert batch.pictures and sounds
            maps.append(model.map_pairs(batch.pictures, sounds))
            audible += [moment.is_audible for moment in batch.moments]
            if keep is not None:
                keep.append(batch.pictures)
            advance(len(batch.moments))
    loud = np.ones(len(times), bool) if query else np.logical_and(audible, sounding)
    joined = ~shots.cuts & (loud[:-1] == loud[1:])
    cells, scores = (_smooth(np.concatenate(parts), joined) for parts in zip(*maps, strict=True))
    trail = Trail(model, size, times, cells, scores, loud, shots)
    if events is None:
        return trail
    starts, ends, _ = np.reshape(events, (-1, 3)).T
    return replace(trail, onsets=starts, ends=ends, contacts=[_contact(recording, trail, event) for event in events])


def _contact(recording: Recording, trail: Trail, event: SoundEvent) -> tuple[float, ContactPoint | None]:
    """Look closely at an event's onset, or if it has none, at the moment that best matches its sound."""
    time = event.start
    if not event.is_sudden:
        first, last = nearest(trail.times, np.array([event.start, event.end]))
        time = float(np.clip(trail.times[first + trail.scores[first : last + 1].argmax()], event.start, event.end))
    return time, find_contact(trail.model.inputs.stack_at(recording, time), trail.at(time).relief)


def _smooth(values: Map, joined: NDArray[np.bool_]) -> Map:
    """Average each of (moments, ...) with its neighbours. `joined[n]` says whether n and n + 1 may be averaged."""
    links = (_NEIGHBOUR_WEIGHT * joined).reshape(-1, *[1] * (values.ndim - 1))
    total, weight = values.copy(), np.ones_like(values)
    for own, neighbours in ((np.s_[:-1], np.s_[1:]), (np.s_[1:], np.s_[:-1])):
        total[own] += links * values[neighbours]
        weight[own] += links
    return total / weight
