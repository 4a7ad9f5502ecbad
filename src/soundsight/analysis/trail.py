"""Following the source of a sound through a video."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from soundsight import progress
from soundsight.analysis.reading import decoded
from soundsight.analysis.shots import Shots
from soundsight.data.recording import Recording
from soundsight.media import Clip
from soundsight.media.types import Pixels
from soundsight.models import timeline
from soundsight.models.found import Found, Map
from soundsight.models.inputs import nearest
from soundsight.models.model import Model
from soundsight.models.network import Code
from soundsight.models.thumbnails import thumbnail

MAPS_PER_SECOND = 4
_NEIGHBOUR_WEIGHT = 0.5  # against 1 for a moment's own map


class Moment(NamedTuple):
    time: float
    found: Found


@dataclass(frozen=True, eq=False)
class Trail:
    """A sequence of moments. Each `Found` is made on demand, since it grows once its maps are looked at."""

    model: Model
    size: tuple[int, int]  # the video's width and height as displayed
    times: timeline.Times
    cells: Map  # (moments, rows, columns)
    scores: Map  # (moments,), on the scorer's own scale
    audible: NDArray[np.bool_]
    shots: Shots
    onsets: timeline.Times | None = None  # for a model of events

    def __repr__(self) -> str:
        return f"<Trail of {progress.count(len(self), 'moment')}>"

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, number: int) -> Moment:
        return Moment(float(self.times[number]), self._blend(number, number, 0))

    def __iter__(self) -> Iterator[Moment]:
        return (self[number] for number in range(len(self)))

    def at(self, time: float, pixels: Pixels | None = None) -> Found:
        """A blend of the moments around `time`, never across a cut. There the frame's `pixels` tell its shot."""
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
        """Whether `at` has a use for the frame's pixels."""
        after = int(np.searchsorted(self.times, time))
        return 0 < after < len(self) and bool(self.shots.cuts[after - 1])

    @property
    def events(self) -> list[Moment]:
        """Each hit, at the time that its sound begins. Only a model of events finds any."""
        return [] if self.onsets is None else [Moment(time, self.at(time)) for time in self.onsets.tolist()]

    @property
    def heatmaps(self) -> Map:
        """(moments, rows, columns) in 0..1, on the network's own grid, which covers the whole picture."""
        return self.model.card.calibration(torch.from_numpy(self.cells)).numpy() * self.audible[:, None, None]

    def as_json(self) -> dict[str, object]:
        lists = {"moments": self} | ({} if self.onsets is None else {"events": self.events})
        return {name: [{"time": round(t, 3), **found.as_json()} for t, found in own] for name, own in lists.items()}

    def _blend(self, first: int, second: int, share: float) -> Found:
        cells, score = ((1 - share) * values[first] + share * values[second] for values in (self.cells, self.scores))
        return self.model.found(cells, float(score), bool(self.audible[first]), self.size)


def follow(clip: Clip, model: Model, end: float | None = None) -> Trail:
    """The trail of a video's sound up to `end`."""
    model.require_maps()
    with decoded(clip, model.inputs.sampling(MAPS_PER_SECOND), end) as recording:
        return follow_recording(recording, model, clip.size)


def follow_recording(
    recording: Recording, model: Model, size: tuple[int, int], keep: list[Code] | None = None
) -> Trail:
    """The same for footage that is already decoded, with places in the pixels of a picture of `size`.

    The pictures' codes are added to `keep`, for a caller that will try other sounds on them.
    """
    seen: Iterable[Code]
    if model.inputs.events:
        times, onsets = timeline.every_frame(model, recording), timeline.onsets_of(recording)
        seen = timeline.encode_every_frame(model, recording, keep_shape=True)
        shots, heard_at, sounding, hits = Shots.unbroken(len(times)), times, onsets.is_sounding(times), onsets.times
    else:
        times = timeline.moments(recording.start, recording.end, MAPS_PER_SECOND)
        seen = (code for code, _ in timeline.encode_pictures(model, recording, times, keep_shape=True))
        shots = Shots(thumbnail(recording.frame(index)[None]) for index in nearest(recording.frame_times, times))
        # A window that hangs over a cut, or an end of the video, holds a sound that is not this picture's.
        heard_at, sounding, hits = shots.keep_inside(times, model.inputs.window / 2), ~recording.is_hushed(times), None
    cells, scores, audible = _own_maps(model, seen, timeline.encode_sounds(model, recording, heard_at), times, keep)
    loud = audible & sounding
    joined = ~shots.cuts & (loud[:-1] == loud[1:])
    return Trail(model, size, times, _smooth(cells, joined), _smooth(scores, joined), loud, shots, hits)


@torch.no_grad()
def _own_maps(
    model: Model,
    seen: Iterable[Code],
    heard: Iterable[tuple[Code, list[bool]]],
    times: timeline.Times,
    keep: list[Code] | None,
) -> tuple[Map, Map, NDArray[np.bool_]]:
    """Each picture's map and score under its own sound, and whether that is audible."""
    cells, scores, audible = [], [], []
    with progress.track("Locating", len(times)) as advance:
        for pictures, (sounds, flags) in zip(seen, heard, strict=True):
            own = torch.arange(len(flags))  # the scorer pairs every picture with every sound
            cells.append(model.scorer.maps(pictures, sounds)[own, own].cpu().numpy())
            scores.append(model.scorer(pictures, sounds)[own, own].cpu().numpy())
            audible += flags
            if keep is not None:
                keep.append(pictures)
            advance(len(flags))
    return np.concatenate(cells), np.concatenate(scores), np.array(audible)


def _smooth(values: Map, joined: NDArray[np.bool_]) -> Map:
    """Average each of (moments, ...) with its neighbours. `joined[n]` says whether n and n + 1 count as such."""
    links = (_NEIGHBOUR_WEIGHT * joined).reshape(-1, *[1] * (values.ndim - 1))
    total, weight = values.copy(), np.ones_like(values)
    for own, neighbours in ((np.s_[:-1], np.s_[1:]), (np.s_[1:], np.s_[:-1])):
        total[own] += links * values[neighbours]
        weight[own] += links
    return total / weight
