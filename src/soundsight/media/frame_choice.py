"""Chooses the frames of a video that represent it at a given frame rate."""

import itertools
import math
import sys
from collections.abc import Iterator
from typing import Any

from soundsight.media.image_track import ImageTrack
from soundsight.media.picture_track import PictureTrack

Pictures = PictureTrack | ImageTrack
TimedFrame = tuple[float, Any]  # only its own track can turn the frame into pixels

ROUNDING = 0.001  # seconds: Matroska and FLV keep times no finer
_LONGEST_INTERVAL = 0.5  # seconds: a frame that is shown for longer counts as frozen, whatever the nominal rate


def choose_frames(track: Pictures, rate: float | None, start: float, end: float) -> Iterator[TimedFrame]:
    """Yield `(time, frame)` for `start <= time < end`, at `rate` frames per second, or every frame if it is None.

    At least one frame is given if the video reaches into that span.
    """
    if rate is None:
        frames: Iterator[TimedFrame] = track.frames(start)
    else:
        grid = _Grid(rate)
        track.is_needed = lambda before, after: grid.has_point_between(before, after) or before <= start <= after
        if isinstance(track, PictureTrack):
            track.allow_moves(grid.cell, grid.cells_within(start, end), lambda: grid.last_cell_before(track.end))
        frames = _on_grid(track, grid, start)

    found = False
    for time, frame in frames:
        if time >= end - ROUNDING / 2:
            break
        if time >= start - ROUNDING / 2:
            found = True
            yield time, frame
    if not found and start < min(end, track.end):
        shown = next(frames := track.frames(start))
        for timed in itertools.takewhile(lambda timed: timed[0] <= start + ROUNDING, frames):
            shown = timed
        yield start, shown[1]


class _Grid:
    """Divides time into cells of `1 / rate` seconds. One frame is sampled from each, as near its `point` as possible.

    Cells are shifted slightly early, so that a frame on a border falls into the later cell despite rounding.
    """

    def __init__(self, rate: float):
        self._rate = rate
        self._lead = min(ROUNDING, 0.25 / rate)

    def cell(self, time: float) -> int:
        return math.floor((time + self._lead) * self._rate)

    def centre(self, cell: int) -> float:
        return (cell + 0.5) / self._rate

    def point(self, cell: int) -> float:
        return self.centre(cell) - self._lead

    def cells_within(self, start: float, end: float) -> range:
        return range(math.ceil(start * self._rate), self.cell(end) if math.isfinite(end) else sys.maxsize)

    def last_cell_before(self, time: float) -> int:
        cell = self.cell(time)
        return cell if self.point(cell) < time else cell - 1

    def has_point_between(self, before: float, after: float) -> bool:
        cell = self.cell(before)
        return before <= self.point(cell) <= after or self.point(cell + 1) <= after


def _on_grid(track: Pictures, grid: _Grid, start: float) -> Iterator[TimedFrame]:
    """Yield the frame nearest the centre of each cell. An empty cell repeats the last frame if the video is frozen."""
    longest_interval = min(1.5 * track.interval, _LONGEST_INTERVAL)
    cell = grid.cell(start)
    frames: Iterator[TimedFrame] = track.frames(grid.point(cell))
    for shown, following in itertools.pairwise(itertools.chain(frames, [None])):
        assert shown is not None
        until = following[0] if following else track.end
        neighbours = [shown, following] if following else [shown]
        while (point := grid.point(cell)) < until:
            inside = [timed for timed in neighbours if grid.cell(timed[0]) == cell]
            if inside:
                yield min(inside, key=lambda timed: abs(timed[0] - point))
            elif until - shown[0] > longest_interval:
                yield grid.centre(cell), shown[1]
            cell += 1
