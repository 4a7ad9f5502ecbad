"""Splits footage into a part to train on and a part that is held out for evaluation."""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Literal

import numpy as np

from soundsight.data.fingerprint import Hashes, HashTable, peak_times, sound_hashes
from soundsight.data.store import Store
from soundsight.data.takes import find_takes
from soundsight.data.video import Video

_HELD_OUT_SHARE = 0.15
_MIN_SHARE, _MAX_SHARE = 0.03, 0.5
_FEW_GROUPS, _SHARE_OF_FEW = 5, 0.25  # with fewer held-out groups than this, the larger share applies
_ENOUGH_SECONDS = 600  # this much held-out footage suffices, however small its share
_PLENTY_SECONDS, _PLENTY_GROUPS = 3600, 100
_LONGEST_SEGMENT = 15.0
_MAX_BLOCKS, _SHORTEST_BLOCK = 8, 10.0
_SHORTEST_GAP = 1.0


@dataclass(frozen=True)
class StoredVideo(Video):
    """A video with the `store` that holds its recording, so that a split can compare its content with others'."""

    store: Store | None = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Segment:
    """A short stretch of one video. Training samples evenly over segments, and held-out metrics count them.

    Attributes:
        video: The index of the video in `Split.videos`.
        start: The time at which it begins, in seconds.
        end: The time at which it ends.
        file: A number that is shared by all the videos that a manifest cuts from one file.
        group: A number that is shared by all the videos of one take. Only different groups are independent evidence.
    """

    video: int
    start: float
    end: float
    file: int = 0
    group: int = 0


@dataclass(frozen=True)
class Split:
    """The training and held-out segments of some videos.

    Attributes:
        videos: The videos that the segments refer to.
        train: The segments to train on.
        held_out: The segments to evaluate on.
        by: Whether whole videos are held out, parts of each video, or nothing because the footage is too short.
    """

    videos: Sequence[Video]
    train: list[Segment]
    held_out: list[Segment]
    by: Literal["video", "time", "none"]


def split_footage(videos: Sequence[Video], span: float = _SHORTEST_GAP) -> Split:
    """Hold out whole takes. Footage that is nearly all one take is split by time.

    Takes are found by content if the `videos` come from `videos_to_train_on`, and otherwise by file and `group` alone.
    The choice does not depend on a seed, so that all models trained on a store hold out the same footage.
    In a split by time, a model's `span` is dropped on either side of a held-out block, so that no window straddles it.
    """
    store = next((video.store for video in videos if isinstance(video, StoredVideo)), None)
    takes, strata = find_takes(videos, store)
    held = _held_out_videos(videos, takes, strata)
    files = defaultdict(list)
    for number, video in enumerate(videos):
        files[video.path].append(number)
    spans: dict[bool, list[Segment]] = {False: [], True: []}
    for file, numbers in enumerate(files.values()):
        whole = min(videos[number].start for number in numbers), max(videos[number].end for number in numbers)
        for number in numbers:
            for start, end, is_held in (
                [(*whole, number in held)] if held else _cut_by_time(*whole, max(span, _SHORTEST_GAP))
            ):
                start, end = max(start, videos[number].start), min(end, videos[number].end)
                edges = np.linspace(start, end, max(math.ceil((end - start) / _LONGEST_SEGMENT), 0) + 1).tolist()
                spans[is_held] += [Segment(number, *pair, file, takes[number]) for pair in pairwise(edges)]
    train, held_out = spans[False], spans[True]
    # The files of one take may overlap, and each is cut by its own clock.
    if store and held_out and not held and len(files) > 1:
        held_out = _without_repeats(store, videos, held_out, train)
    return Split(videos, train, held_out, "video" if held else "time" if held_out else "none")


def videos_to_train_on(store: Store) -> list[Video]:
    """Return the videos with picture and sound, without duplicates, which could leak across the split."""
    videos = [video for video in store.videos if video.trainable]
    alike = Counter((video.size, video.duration) for video in videos)
    originals: dict[object, Video] = {}
    for video in videos:
        identity: object = video.name
        if alike[video.size, video.duration] > 1:
            recording = store.open(video)
            identity = hashlib.sha256(recording.jpeg(video.frame_count // 2) + recording.loudness.tobytes()).digest()
        originals.setdefault(identity, video)
    return [StoredVideo(**vars(video), store=store) for video in originals.values()]


def seconds_of(segments: Sequence[Segment]) -> float:
    """Return the total duration of `segments`."""
    return sum(segment.end - segment.start for segment in segments)


def _held_out_videos(videos: Sequence[Video], takes: list[int], strata: list[list[int]]) -> set[int]:
    """Return the indices of the videos to hold out. There are none if whole takes would give too little.

    Each stratum gives the same share of its length. A plain random draw often holds out half of one kind of scene,
    which starves training of it and makes the held-out score speak for little else.
    """
    groups = defaultdict(list)
    for number, take in enumerate(takes):
        groups[take].append(number)
    total = sum(video.duration for video in videos)
    held: set[int] = set()
    seconds, count = 0.0, 0
    keys = {take: _shuffle_key(videos[members[0]].name) for take, members in groups.items()}
    turns: dict[int, float] = {}
    for stratum in (sorted(own, key=keys.__getitem__) for own in strata if own):
        lengths = np.array([sum(videos[number].duration for number in groups[take]) for take in stratum])
        turns.update(zip(stratum, (lengths.cumsum() - lengths / 2) / lengths.sum(), strict=True))
    for members in (groups[take] for take in sorted(groups, key=lambda take: (turns[take], keys[take]))):
        share = _HELD_OUT_SHARE if count >= _FEW_GROUPS else _SHARE_OF_FEW
        if seconds >= share * total or (seconds >= _PLENTY_SECONDS and count >= _PLENTY_GROUPS):
            break
        length = sum(videos[number].duration for number in members)
        if seconds + length <= _MAX_SHARE * total:
            held.update(members)
            seconds, count = seconds + length, count + 1
    grouped = len(groups) > 1 and any(video.group for video in videos)
    return held if grouped or seconds >= min(_MIN_SHARE * total, _ENOUGH_SECONDS) else set()


def _without_repeats(
    store: Store, videos: Sequence[Video], held_out: list[Segment], train: list[Segment]
) -> list[Segment]:
    """Return the `held_out` segments of which no sound is also in a `train` segment of another file."""
    peaks = [peak_times(store.open(video)) for video in videos]

    def hashes_of(segment: Segment) -> Hashes:
        times = peaks[segment.video]
        return sound_hashes(store.open(videos[segment.video]), times[(segment.start <= times) & (times < segment.end)])

    trained = list(map(hashes_of, train))
    table, files = HashTable(np.concatenate(trained)), np.repeat([part.file for part in train], list(map(len, trained)))
    return [part for part in held_out if (files[table.matches(hashes_of(part))[:, 1]] == part.file).all()]


def _shuffle_key(name: str) -> bytes:
    return hashlib.sha256(name.encode(errors="surrogatepass")).digest()


def _cut_by_time(start: float, end: float, gap: float) -> list[tuple[float, float, bool]]:
    """Return `(start, end, is_held_out)` spans. The end of each of a few equal parts of the video is held out."""
    held_seconds = (end - start) * _HELD_OUT_SHARE
    blocks = min(max(int(held_seconds / _SHORTEST_BLOCK), 1), _MAX_BLOCKS)
    if held_seconds < _SHORTEST_GAP or held_seconds + (2 * blocks - 1) * gap > _MAX_SHARE * (end - start):
        return [(start, end, False)]  # too short to leave enough on both sides
    part, parts = (end - start) / blocks, []
    for number in range(blocks):
        first, last = start + number * part, start + (number + 1) * part
        cut = last - held_seconds / blocks
        parts += [(first + (gap if number else 0), cut - gap, False), (cut, last, True)]
    return parts
