"""Following the source of a sound through a video."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from soundsight import progress
from soundsight.analysis.shots import Shots
from soundsight.data.entry import Entry
from soundsight.data.recording import Recording, write_recording
from soundsight.data.video import note_problem
from soundsight.media import Clip
from soundsight.media.types import Pixels
from soundsight.models import timeline
from soundsight.models.found import Found, Map
from soundsight.models.inputs import nearest
from soundsight.models.model import Model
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

    def as_json(self) -> dict[str, object]:
        return {"moments": [{"time": round(time, 3), **found.as_json()} for time, found in self]}

    def _blend(self, first: int, second: int, share: float) -> Found:
        cells, score = ((1 - share) * values[first] + share * values[second] for values in (self.cells, self.scores))
        return self.model.found(cells, float(score), bool(self.audible[first]), self.size)


def follow(clip: Clip, model: Model, end: float | None = None) -> Trail:
    """The trail of a video's sound up to `end`. The pictures wait on disk, so a long video takes little memory."""
    model.require_maps()
    entry = Entry(str(clip.source.path), clip.source, end=end)
    with tempfile.TemporaryDirectory(prefix="soundsight-", ignore_cleanup_errors=True) as folder:
        path = Path(folder, "recording.arrow")
        with progress.track("Reading", clip.duration if end is None else end) as advance:
            done = 0.0

            def report(seconds: float) -> None:
                nonlocal done
                advance(seconds - done)
                done = seconds

            note_problem(write_recording(entry, model.inputs.sampling(MAPS_PER_SECOND), path, report))
        return follow_recording(Recording(path), model, clip.size)


@torch.no_grad()
def follow_recording(recording: Recording, model: Model, size: tuple[int, int]) -> Trail:
    """The same for footage that is already decoded, with places in the pixels of a picture of `size`."""
    times = timeline.moments(recording.start, recording.end, MAPS_PER_SECOND)
    shots = Shots(thumbnail(recording.frame(index)[None]) for index in nearest(recording.frame_times, times))
    seen = timeline.encode_pictures(model, recording, times, keep_shape=True)
    # A window that hangs over a cut, or an end of the video, holds a sound that is not this picture's.
    heard = timeline.encode_sounds(model, recording, shots.keep_inside(times, model.inputs.window / 2))
    cells, scores, audible = [], [], []
    with progress.track("Locating", len(times)) as advance:
        for (pictures, _), (sounds, flags) in zip(seen, heard, strict=True):
            own = torch.arange(len(flags))  # the scorer pairs every picture with every sound
            cells.append(model.scorer.maps(pictures, sounds)[own, own].cpu().numpy())
            scores.append(model.scorer(pictures, sounds)[own, own].cpu().numpy())
            audible += flags
            advance(len(flags))
    loud = np.array(audible) & ~recording.is_hushed(times)
    joined = ~shots.cuts & (loud[:-1] == loud[1:])
    steady_cells, steady_scores = (_smooth(np.concatenate(values), joined) for values in (cells, scores))
    return Trail(model, size, times, steady_cells, steady_scores, loud, shots)


def _smooth(values: Map, joined: NDArray[np.bool_]) -> Map:
    """Average each of (moments, ...) with its neighbours. `joined[n]` says whether n and n + 1 count as such."""
    links = (_NEIGHBOUR_WEIGHT * joined).reshape(-1, *[1] * (values.ndim - 1))
    total, weight = values.copy(), np.ones_like(values)
    for own, neighbours in ((np.s_[:-1], np.s_[1:]), (np.s_[1:], np.s_[:-1])):
        total[own] += links * values[neighbours]
        weight[own] += links
    return total / weight
