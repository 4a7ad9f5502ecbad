"""Following the source of a sound through a video."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from soundsight import progress
from soundsight.analysis.reading import decoded
from soundsight.data.recording import Recording
from soundsight.data.shots import Shots, thumbnail
from soundsight.media import Clip
from soundsight.media.types import Pixels, Times
from soundsight.models.encode import cut_recording, encode_moments
from soundsight.models.found import Found, Map
from soundsight.models.model import Model
from soundsight.models.network import EncoderOutput
from soundsight.models.tasks import MAPS_PER_SECOND

_NEIGHBOUR_WEIGHT = 0.5  # against 1 for a moment's own map


class TimedFound(NamedTuple):
    time: float
    found: Found


@dataclass(frozen=True, eq=False)
class Trail:
    """A sequence of moments. Each `Found` is made on demand, since it grows once its maps are looked at."""

    model: Model
    size: tuple[int, int]  # the video's width and height as displayed
    times: Times
    cells: Map  # (moments, rows, columns)
    scores: Map  # (moments,), on the scorer's own scale
    audible: NDArray[np.bool_]
    shots: Shots
    onsets: Times | None = None  # for a model of events

    def __repr__(self) -> str:
        return f"<Trail of {progress.count(len(self), 'moment')}>"

    def __len__(self) -> int:
        return len(self.times)

    def __getitem__(self, number: int) -> TimedFound:
        return TimedFound(float(self.times[number]), self._blend(number, number, 0))

    def __iter__(self) -> Iterator[TimedFound]:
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
    def events(self) -> list[TimedFound]:
        """Each hit, at the time that its sound begins. Only a model of events finds any."""
        return [] if self.onsets is None else [TimedFound(time, self.at(time)) for time in self.onsets.tolist()]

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
    with decoded(clip, model.inputs.task.sampling(MAPS_PER_SECOND), end) as recording:
        return follow_recording(recording, model, clip.size)


def follow_recording(
    recording: Recording, model: Model, size: tuple[int, int], keep: list[EncoderOutput] | None = None
) -> Trail:
    """The same for footage that is already decoded, with places in the pixels of a picture of `size`.

    The pictures' codes are added to `keep`, for a caller that will try other sounds on them.
    """
    times, sound_times, sounding, shots, onsets, run = model.inputs.task.map_schedule(recording)
    moments = cut_recording(model.inputs, recording, times, sound_times, keep_shape=True, run=run)
    maps, audible = [], []
    with progress.track("Locating", len(times)) as advance:
        for batch in encode_moments(model, moments, run):
            assert batch.pictures and batch.sounds
            maps.append(model.map_pairs(batch.pictures, batch.sounds))
            audible += [moment.is_audible for moment in batch.moments]
            if keep is not None:
                keep.append(batch.pictures)
            advance(len(batch.moments))
    loud = np.logical_and(audible, sounding)
    joined = ~shots.cuts & (loud[:-1] == loud[1:])
    cells, scores = (_smooth(np.concatenate(parts), joined) for parts in zip(*maps, strict=True))
    return Trail(model, size, times, cells, scores, loud, shots, onsets)


def _smooth(values: Map, joined: NDArray[np.bool_]) -> Map:
    """Average each of (moments, ...) with its neighbours. `joined[n]` says whether n and n + 1 count as such."""
    links = (_NEIGHBOUR_WEIGHT * joined).reshape(-1, *[1] * (values.ndim - 1))
    total, weight = values.copy(), np.ones_like(values)
    for own, neighbours in ((np.s_[:-1], np.s_[1:]), (np.s_[1:], np.s_[:-1])):
        total[own] += links * values[neighbours]
        weight[own] += links
    return total / weight
