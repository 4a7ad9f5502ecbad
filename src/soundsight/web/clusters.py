"""Clusters a sample of an index's pictures or sounds, to give an overview of the footage."""

import warnings
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans2
from scipy.spatial.distance import cdist

from soundsight.data.video import Video
from soundsight.media.types import Modality
from soundsight.progress import printable
from soundsight.search.index import Index
from soundsight.search.shards import Vectors
from soundsight.web.library import MissingError, describe_video
from soundsight.web.naming import Moment, Namer

Points = NDArray[np.float32]

_SAMPLE_ROWS = 5000
_EXAMPLES = 6
_MEMBERS_AT_ONCE = 40
_TOUCHING = 1e-3  # seconds; a smaller gap is rounding
_VOTERS = 24  # the moments that name a cluster
_CLEAR, _PARTLY = 0.3, 0.1  # the share of them that a word must suit

_CLUSTER_COUNTS = (6, 8, 10, 12, 16, 20, 24)  # fewer would say little, and more would not be read
_MIN_ROWS_PER_CLUSTER = 5
_DIMENSIONS = 32
_KMEANS_ITERATIONS = 20


class KMeans(NamedTuple):
    """Cluster centres in the space of some rows' principal components. The largest cluster comes first."""

    mean: Points
    axes: Points
    centres: Points

    @classmethod
    def fit(cls, rows: Points, seed: int = 0) -> "KMeans":
        """Cluster one or more `rows` of shape (rows, dimensions), into the number with the best silhouette."""
        centred = rows - (mean := rows.mean(0))
        axes = np.linalg.eigh(centred.T @ centred).eigenvectors[:, -_DIMENSIONS:]
        points, rng = _unit(centred @ axes), np.random.default_rng(seed)
        max_clusters = min(len(rows) // _MIN_ROWS_PER_CLUSTER, len(np.unique(rows, axis=0)))
        if max_clusters < 2:
            return cls(mean, axes, points.mean(0, keepdims=True))
        with warnings.catch_warnings(action="ignore"):  # a centre left with no rows does no harm
            counts = {min(k, max_clusters) for k in _CLUSTER_COUNTS}
            tried = [kmeans2(points, count, _KMEANS_ITERATIONS, minit="++", seed=rng)[0] for count in counts]
        centres = max(tried, key=lambda own: _silhouette(cdist(points, own)))
        sizes = Counter(cdist(points, centres).argmin(1).tolist())
        return cls(mean, axes, centres[[number for number, _ in sizes.most_common()]])

    def distances(self, rows: Points) -> Points:
        """Return the distances from `rows` to the centres, of shape (rows, centres)."""
        return cdist(_unit((rows - self.mean) @ self.axes), self.centres)

    def groups(self, rows: Points) -> list[NDArray[np.intp]]:
        """Return the row numbers of each cluster, with the row nearest its centre first."""
        distances = self.distances(rows)
        labels, typical_first = distances.argmin(1), np.argsort(distances.min(1), kind="stable")
        return [typical_first[labels[typical_first] == label] for label in range(len(self.centres))]


class Clusters:
    """The clusters of one modality of an index. They are fitted to a sample, and every row belongs to the nearest."""

    def __init__(self, index: Index, modality: Modality) -> None:
        self._index, self._modality = index, modality
        names, sample = index.sample(modality, _SAMPLE_ROWS)
        self._sampled, self._groups = len(names), list[list[Moment]]()
        if names:
            self._k_means = KMeans.fit(rows := self._blend(sample))
            moments = list(zip(names, sample.times.tolist(), strict=True))
            self._groups = [_each_video_first([moments[row] for row in own]) for own in self._k_means.groups(rows)]

    def as_json(self, namer: Namer) -> dict[str, object]:
        """Return the API's JSON for the clusters, each with its name, its size and its most typical moments."""
        clusters = [
            {
                "name": name,
                "share": len(moments) / self._sampled,
                "videos": len({video for video, _ in moments}),
                "examples": [
                    {"time": time, "video": describe_video(self._index.video(video))}
                    for video, time in moments[:_EXAMPLES]
                ],
            }
            for name, moments in zip(self._names(namer), self._groups, strict=True)
        ]
        return {"sampled": self._sampled, "clusters": clusters}

    def members(self, number: int, first_file: int) -> dict[str, object]:
        """Return the stretches in a cluster from some whole files, and the number of the file to go on from, if any.

        Raises `MissingError` if there is no such cluster.
        """
        if not 0 <= number < len(self._groups):
            raise MissingError("There is no such group. Choose one from the list.")
        found: list[dict[str, object]] = []
        for file in range(first_file, len(self._index.videos)):
            if own := list(self._stretches(self._index.video_numbered(file), number)):
                if len(found) >= _MEMBERS_AT_ONCE:
                    return {"members": found, "next": file}
                found += own
        return {"members": found, "next": None}

    def _stretches(self, video: Video, number: int) -> Iterator[dict[str, object]]:
        if (vectors := self._index.vectors(video.name, self._modality)) is None:
            return
        distances, span = self._k_means.distances(self._blend(vectors)), self._index.model.inputs.task.row_span
        times, rows = vectors.times.numpy(), np.flatnonzero(distances.argmin(1) == number)
        for run in np.split(rows, np.flatnonzero(np.diff(times[rows]) > span + _TOUCHING) + 1) if len(rows) else ():
            start, end = max(times[run[0]] - span / 2, video.start), min(times[run[-1]] + span / 2, video.end)
            time = times[run[distances[run, number].argmin()]]
            yield {"video": describe_video(video), "start": float(start), "end": float(end), "time": float(time)}

    def _blend(self, vectors: Vectors) -> Points:
        """Blend as a search within one modality does, so that a cluster holds what its examples would find."""
        embeddings, features, share = vectors.embeddings, vectors.features, self._index.model.card.embedding_share
        parts = [(embeddings, 1.0)] if features is None else [(embeddings, share), (features, 1 - share)]
        return torch.cat([F.normalize(part.float()) * weight**0.5 for part, weight in parts if weight], 1).numpy()

    def _names(self, namer: Namer) -> list[str]:
        """Name sounds by their events, or else by what is seen with them. Failing words, a file stands for a group."""
        voters = [moments[:_VOTERS] for moments in self._groups]
        everyone = [moment for own in voters for moment in own]
        if self._modality == "sounds":
            heard, noun = namer.heard(everyone), "sounds"
            ways = [("", heard, _CLEAR), ("partly ", heard, _PARTLY), ("heard with ", namer.seen(everyone), _CLEAR)]
        else:
            seen, noun = namer.seen(everyone), "pictures"
            ways = [("", seen, _CLEAR), ("partly ", seen, _PARTLY)]
        options = [[own and prefix + own for own in _winners(voters, words, least)] for prefix, words, least in ways]
        names: list[str] = []
        for ((video, _), *_), *own in zip(voters, *options, strict=True):
            unused = (name for name in map(_capitalised, filter(None, own)) if name not in names)
            names.append(next(unused, _capitalised(f"{noun} like {printable(video.rpartition('/')[2])}")))
        return names


def _each_video_first(moments: list[Moment]) -> list[Moment]:
    """Put the first moment of each video before any video's second."""
    firsts: dict[str, Moment] = {}
    for moment in moments:
        firsts.setdefault(moment[0], moment)
    return list(dict.fromkeys([*firsts.values(), *moments]))


def _winners(groups: list[list[Moment]], words: list[list[str]], least: float) -> list[str]:
    """Return up to two words that set each group apart. `words` has those of each moment of each group, in turn."""
    ballots, winners = iter(words), []
    votes = [Counter(word for _ in group for word in dict.fromkeys(next(ballots))) for group in groups]
    totals = sum(votes, Counter[str]())
    for group, own in zip(groups, votes, strict=True):
        merits = Counter({word: n**2 / totals[word] for word, n in own.items() if n >= least * len(group)})
        winners.append(" and ".join(word for word, _ in merits.most_common(2)))
    return winners


def _capitalised(words: str) -> str:
    return words[0].upper() + words[1:]


def _unit(points: Points) -> Points:
    return points / np.linalg.norm(points, axis=1, keepdims=True).clip(min=1e-12)


def _silhouette(distances: Points) -> float:
    """Measure how much nearer the points are to their own centre than to the next, from 0 to 1."""
    own, next_best = np.sort(distances)[:, :2].T
    return float(np.mean(1 - own / next_best.clip(min=1e-12)))
