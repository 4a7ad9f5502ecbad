"""Which footage is trained on and which is held out."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal

import numpy as np

from soundsight.data.store import Store
from soundsight.data.video import Video

_HELD_OUT_SHARE = 0.15
_LEAST_SHARE, _MOST_SHARE = 0.03, 0.5
_FEW_GROUPS, _SHARE_OF_FEW = 5, 0.25  # fewer videos than this prove little, so more is spared for them
_ENOUGH_SECONDS = 600  # held out, whatever the share
_PLENTY_SECONDS, _PLENTY_GROUPS = 3600, 100
_LONGEST_SEGMENT = 15.0
_MOST_BLOCKS, _SHORTEST_BLOCK = 8, 10.0
_GAP = 1.0  # seconds dropped on either side of a held-out block, so that no window straddles the cut


@dataclass(frozen=True)
class Segment:
    """A stretch of one video: the unit that sampling spreads over, and that held-out figures count."""

    video: int  # its place in `Split.videos`
    start: float
    end: float
    file: int = 0  # the same for all of a manifest's cuts of one file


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
    files = defaultdict(list)
    for number, video in enumerate(videos):
        files[video.path].append(number)
    spans: dict[bool, list[Segment]] = {False: [], True: []}
    for file, numbers in enumerate(files.values()):
        whole = min(videos[number].start for number in numbers), max(videos[number].end for number in numbers)
        for number in numbers:
            for start, end, is_held in [(*whole, number in held)] if held else _cut_by_time(*whole):
                start, end = max(start, videos[number].start), min(end, videos[number].end)
                edges = np.linspace(start, end, max(math.ceil((end - start) / _LONGEST_SEGMENT), 0) + 1).tolist()
                spans[is_held] += [Segment(number, *pair, file) for pair in pairwise(edges)]
    return Split(videos, spans[False], spans[True], "video" if held else "time" if spans[True] else "none")


def videos_to_train_on(store: Store) -> list[Video]:
    """Those with picture and sound, less copies: one on each side of the split would pass memory off as learning."""
    videos = [video for video in store.videos if video.trainable]
    alike = Counter((video.size, video.duration) for video in videos)
    originals: dict[object, Video] = {}
    for video in videos:
        identity: object = video.name
        if alike[video.size, video.duration] > 1:
            recording = store.open(video)
            identity = hashlib.sha256(recording.jpeg(video.frame_count // 2) + recording.loudness.tobytes()).digest()
        originals.setdefault(identity, video)
    return list(originals.values())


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
        share = _HELD_OUT_SHARE if count >= _FEW_GROUPS else _SHARE_OF_FEW
        if seconds >= share * total or (seconds >= _PLENTY_SECONDS and count >= _PLENTY_GROUPS):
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
