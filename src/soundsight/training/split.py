"""Which footage is trained on and which is held out."""

import hashlib
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from soundsight.data.video import Video

_HELD_OUT_SHARE = 0.15
_LEAST_SHARE, _MOST_SHARE = 0.03, 0.5
_ENOUGH_SECONDS, _ENOUGH_GROUPS = 600, 100  # held out, whatever the share
_LONGEST_SEGMENT = 15.0
_MOST_BLOCKS, _SHORTEST_BLOCK = 8, 10.0
_GAP = 1.0  # seconds dropped on either side of a held-out block, so that no window straddles the cut


@dataclass(frozen=True)
class Segment:
    """A stretch of one video: the unit that sampling spreads over, and that held-out figures count."""

    video: int  # its place in `Split.videos`
    start: float
    end: float


@dataclass(frozen=True)
class Split:
    videos: Sequence[Video]
    train: list[Segment]
    held_out: list[Segment]
    by: Literal["video", "time", "none"]


def split_footage(videos: Sequence[Video]) -> Split:
    """Hold out whole videos, a group's together. Footage that is nearly all one video is cut by time instead.

    The choice goes by name and not by seed, so that models trained on one store share their held-out footage.
    """
    held = _held_out_videos(videos)
    spans: dict[bool, list[Segment]] = {False: [], True: []}
    for number, video in enumerate(videos):
        parts = [(video.start, video.end, number in held)] if held else _cut_by_time(video.start, video.end)
        for start, end, is_held in parts:
            edges = np.linspace(start, end, math.ceil((end - start) / _LONGEST_SEGMENT) + 1).tolist()
            spans[is_held] += [Segment(number, *pair) for pair in zip(edges, edges[1:], strict=False)]  # noqa: RUF007
    return Split(videos, spans[False], spans[True], "video" if held else "time" if spans[True] else "none")


def seconds_of(segments: Sequence[Segment]) -> float:
    return sum(segment.end - segment.start for segment in segments)


def _held_out_videos(videos: Sequence[Video]) -> set[int]:
    groups = defaultdict(list)
    for number, video in enumerate(videos):
        # A manifest may cut one file many ways, and those cuts are still one video.
        groups[video.group or video.path].append(number)
    total = sum(video.duration for video in videos)
    held: set[int] = set()
    seconds, count = 0.0, 0
    for members in sorted(groups.values(), key=lambda members: _shuffle_key(videos[members[0]].name)):
        if seconds >= _HELD_OUT_SHARE * total or (seconds >= 6 * _ENOUGH_SECONDS and count >= _ENOUGH_GROUPS):
            break
        length = sum(videos[number].duration for number in members)
        if seconds + length <= _MOST_SHARE * total:
            held.update(members)
            seconds, count = seconds + length, count + 1
    grouped = len(groups) > 1 and any(video.group for video in videos)
    return held if grouped or seconds >= min(_LEAST_SHARE * total, _ENOUGH_SECONDS) else set()


def _shuffle_key(name: str) -> bytes:
    return hashlib.sha256(name.encode(errors="surrogatepass")).digest()


def _cut_by_time(start: float, end: float) -> list[tuple[float, float, bool]]:
    """The end of each of a few equal parts is held out, so that both sides see the whole course of the video."""
    held_seconds = (end - start) * _HELD_OUT_SHARE
    if held_seconds < _GAP:
        return [(start, end, False)]
    blocks = min(max(int(held_seconds / _SHORTEST_BLOCK), 1), _MOST_BLOCKS)
    part, parts = (end - start) / blocks, []
    for number in range(blocks):
        first, last = start + number * part, start + (number + 1) * part
        cut = last - held_seconds / blocks
        parts += [(first + (_GAP if number else 0), cut - _GAP, False), (cut, last, True)]
    return parts
