"""Finds the videos that belong to one take, so that a split can keep them on one side.

Two kinds of evidence join videos. Copies and overlapping cuts share their sound, which fingerprints prove. The
consecutive parts of a take share only a look: their pictures and their timbre are far closer to each other than to the
rest of the footage. A look that most of the footage has, such as that of a fixed rig, therefore joins nothing.
"""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
import scipy  # loads its parts on first use
from numpy.typing import NDArray

from soundsight.data.fingerprint import SAMPLE_RATE, Hashes, HashTable, peak_times, sound_hashes, thumbnail
from soundsight.data.recording import Recording
from soundsight.data.store import Store
from soundsight.data.video import Video
from soundsight.media.types import Times
from soundsight.progress import track
from soundsight.spelling import plain_name

Features = NDArray[np.int8]  # whole numbers, so that distances are exact and alike on every machine

_COMMON = 5  # a sound that this many videos have may be a jingle or a stock effect, which shows no overlap
_JITTER = 0.02  # seconds by which re-encoding may move a peak
_VIDEOS_AT_ONCE = 512
_TAKES_IN_A_STRATUM = 16  # at most

# Distances are relative to that of a video's 64th neighbour, or of its median one in little footage.
_NEIGHBOUR = 64
_SURE, _LIKELY = 0.55, 0.68
_MOST_LIKELY_JOINED = 8  # so that videos which are merely similar cannot form a long chain
_WEIGHT_OF_TIMBRE, _CLOSEST_TIMBRE = 0.35, 0.5  # unrelated videos may sound alike, so timbre alone never decides
_NOISE = 4.0  # a distance between features that re-encoding may cause

_FRAMES = 5  # including the first and the last, which adjoin the neighbouring parts of a take
_CELLS = 6
_FLAT = 4  # of 255; a frame with no larger standard deviation is a fade or a lens cap
_SPECTRA, _WINDOW = 48, np.hanning(1024).astype(np.float32)
_BAND_EDGES = np.unique(np.rint(np.geomspace(2, 500, 49)).astype(int))


class _Groups:
    """Disjoint sets of videos. At first, those with one `group` from a manifest, or else of one file, are together."""

    def __init__(self, videos: Sequence[Video]) -> None:
        firsts: dict[object, int] = {}
        keys = (plain_name(video.group) if video.group else video.path for video in videos)
        self._parents = [firsts.setdefault(key, number) for number, key in enumerate(keys)]
        self.sizes = Counter(firsts.values())  # how many of those first sets each now holds

    def root(self, video: int) -> int:
        while (parent := self._parents[video]) != video:
            self._parents[video], video = self._parents[parent], parent
        return video

    def roots(self) -> list[int]:
        return [self.root(video) for video in range(len(self._parents))]

    def join(self, first: int, second: int, largest: float = np.inf) -> None:
        kept, other = sorted((self.root(first), self.root(second)))
        if kept != other and self.sizes[kept] + self.sizes[other] <= largest:
            self._parents[other] = kept
            self.sizes[kept] += self.sizes.pop(other)


def find_takes(videos: Sequence[Video], store: Store | None) -> tuple[list[int], list[list[int]]]:
    """Return the number of each video's take, counting from 0, and the takes in strata that look alike.

    Without a `store`, no content is compared, and there is one stratum.

    Two videos that both have a `group` from a manifest are joined only if they share their sound.
    """
    groups, looks = _Groups(videos), None
    if store and (count := len(groups.sizes)) > 1:
        times, hashes, pictures, timbres = zip(*_describe(store, videos), strict=True)
        for first, second, is_copy in _sharing_sound(times, hashes):
            groups.join(first, second, np.inf if is_copy else _NEIGHBOUR)
        most_sure = min((count + 1) // 2, _NEIGHBOUR)
        most_likely = min(max(count // 4, 3), _MOST_LIKELY_JOINED)
        for distance, first, second in sorted(_alike(np.array(pictures), np.array(timbres), np.array(groups.roots()))):
            if not (videos[first].group and videos[second].group):
                groups.join(first, second, most_sure if distance < _SURE else most_likely)
        looks = np.array(pictures)[:, _FRAMES // 2]
    firsts, takes = np.unique(groups.roots(), return_inverse=True)
    numbers = np.arange(len(firsts))
    strata = [numbers] if looks is None else _similar_blocks(looks[firsts], numbers, _TAKES_IN_A_STRATUM)
    return takes.tolist(), [stratum.tolist() for stratum in strata]


def _describe(store: Store, videos: Sequence[Video]) -> Iterator[tuple[Times, Hashes, Features, Features]]:
    """Yield the times of each video's peaks, the hashes of their sound, and its pictures and timbre."""
    with track("Finding takes", len(videos)) as advance:
        for recording in map(store.open, videos):
            times = peak_times(recording)
            yield times, sound_hashes(recording, times), _pictures(recording), _timbre(recording)
            advance(1)


def _pictures(recording: Recording) -> Features:
    """Return the coarse layout and the histogram of colours of a few frames, with shape (frames, features)."""
    chosen = np.rint(np.linspace(0, len(recording.frame_times) - 1, _FRAMES)).astype(int)
    distinct, places = np.unique(chosen, return_inverse=True)
    frames = np.array([thumbnail(recording, frame) for frame in distinct], np.float32)[places]
    contrast = frames.std((1, 2)).max(1)
    frames[contrast <= _FLAT] = frames[contrast.argmax()]

    cell = frames.shape[1] // _CELLS
    cells = frames.reshape(_FRAMES, _CELLS, cell, _CELLS, cell, 3).mean((2, 4))
    layout = (cells - cells.mean((1, 2), keepdims=True)).reshape(_FRAMES, -1)
    layout /= np.linalg.norm(layout, axis=1, keepdims=True).clip(min=1)

    red, green, blue = frames.reshape(_FRAMES, -1, 3).transpose(2, 0, 1)
    brightness = _soft_bins((red + green + blue) / 3 / 51, 6)
    reds, blues = (_soft_bins(3 + 1.2 * np.arcsinh((own - green) / 12), 7) for own in (red, blue))  # finest near grey
    tints = (reds[..., None] * blues[..., None, :]).reshape(*red.shape, -1)
    histogram = (brightness.mT @ tints).reshape(_FRAMES, -1) / red.shape[1]
    return np.rint(127 * np.hstack([layout / 2, np.sqrt(histogram)])).astype(np.int8)


def _soft_bins(values: NDArray[np.floating], bins: int) -> NDArray[np.floating]:
    """Share each value between the two nearest of the bins 0, 1, 2 and so on, along a new last axis."""
    return (1 - np.abs(values.clip(0, bins - 1)[..., None] - np.arange(bins, dtype=np.float32))).clip(min=0)


def _timbre(recording: Recording) -> Features:
    """Return the quiet, usual and loud level of each band of the sound in decibels, with shape (1, features)."""
    length = len(_WINDOW) / SAMPLE_RATE
    starts = np.linspace(recording.start, max(recording.end - length, recording.start), _SPECTRA)
    windows = np.array([recording.sound(start, start + length, SAMPLE_RATE) for start in starts])
    power = np.square(np.abs(scipy.fft.rfft(windows * _WINDOW)))
    levels = 10 * np.log10(np.add.reduceat(power, _BAND_EDGES, axis=1)[:, :-1].clip(1e-7, 1e12))
    return np.rint(np.quantile(levels, (0.2, 0.5, 0.9), axis=0)).astype(np.int8).reshape(1, -1)


def _sharing_sound(times: Sequence[Times], hashes: Sequence[Hashes]) -> Iterator[tuple[int, int, bool]]:
    """Yield each pair of videos that overlap, and whether most of the first's peaks recur in step in the second."""
    owners = np.repeat(np.arange(len(hashes)), [len(own) for own in hashes])
    table, all_times = HashTable(np.concatenate(hashes)), np.concatenate(times)
    beyond = 4 * all_times.max(initial=1)  # so that the offsets of different videos never mix
    for video, own in enumerate(hashes):
        peaks, found = table.matches(own).T
        offsets = owners[found] * beyond + all_times[found] - times[video][peaks]
        in_order = np.sort(offsets)
        in_step = in_order.searchsorted(offsets + _JITTER) - in_order.searchsorted(offsets - _JITTER)
        if len(copies := np.unique(owners[found[in_step > len(own) / 2]])) <= _COMMON:  # this counts the video itself
            yield from ((video, other, True) for other in copies.tolist())
        peaks, others = np.divmod(np.unique(peaks * len(hashes) + owners[found]), len(hashes))
        yield from ((video, other, False) for other in np.unique(others[np.bincount(peaks)[peaks] < _COMMON]).tolist())


def _alike(pictures: Features, timbres: Features, groups: NDArray[np.intp]) -> Iterator[tuple[float, int, int]]:
    """Yield the relative distance and the numbers of each pair of videos that look alike and are in different `groups`.

    In much footage, a video is compared only with those whose names are near its own and with those most like it.
    """
    videos = np.arange(len(groups))
    blocks = np.array_split(videos, -(-len(videos) // _VIDEOS_AT_ONCE))
    if len(blocks) > 1:
        blocks += _similar_blocks(pictures[:, _FRAMES // 2], videos, _VIDEOS_AT_ONCE)
    for block in blocks:
        apart = groups[block, None] != groups[block]
        if apart.any():
            timbre = _relative_distances(timbres[block], apart).clip(min=_CLOSEST_TIMBRE)
            both = (1 - _WEIGHT_OF_TIMBRE) * _relative_distances(pictures[block], apart) + _WEIGHT_OF_TIMBRE * timbre
            rows, columns = np.nonzero(np.triu(apart & (both < _LIKELY)))
            yield from zip(both[rows, columns].tolist(), block[rows].tolist(), block[columns].tolist(), strict=True)


def _similar_blocks(features: Features, videos: NDArray[np.intp], largest: int) -> list[NDArray[np.intp]]:
    """Halve `videos` along the line between two that are far apart, until no part has more than `largest`."""
    if len(videos) <= largest:
        return [videos]
    own = features[videos].astype(np.float32)
    first = own[(own @ own[0]).argmin()]
    order = np.argsort(own @ (first - own[(own @ first).argmin()]), kind="stable")
    return [block for half in np.array_split(videos[order], 2) for block in _similar_blocks(features, half, largest)]


def _relative_distances(features: Features, apart: NDArray[np.bool_]) -> NDArray[np.floating]:
    """Return the (videos, videos) distances between the closest samples, divided by what is usual for both videos."""
    videos, samples, _ = features.shape
    rows = features.reshape(videos * samples, -1).astype(np.float32)
    norms = np.square(rows).sum(1)
    squares = (norms[:, None] - 2 * rows @ rows.T + norms).reshape(videos, samples, -1).min(1)
    distances = np.sqrt(squares.reshape(videos, videos, samples).min(2) + _NOISE**2)
    ranks = np.minimum(apart.sum(1) // 2, _NEIGHBOUR)
    usual = np.sort(np.where(apart, distances, np.inf), axis=1)[np.arange(videos), ranks]
    return distances / np.sqrt(usual[:, None] * usual)
