"""What an archive holds: a sample of its sounds or pictures, in groups of like with like."""

import warnings

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans2
from scipy.spatial.distance import cdist

from soundsight.media.types import Modality
from soundsight.search.index import Index
from soundsight.web.library import describe

_SAMPLE = 5000
_EXAMPLES = 6


Points = NDArray[np.float32]

_COUNTS = (6, 8, 10, 12, 16, 20, 24)  # fewer would say little of an archive, and more would not be read
_FEWEST_ROWS_EACH = 5
_DIMENSIONS = 32
_ROUNDS = 20


def find_clusters(index: Index, side: Modality) -> dict[str, object]:
    names, (times, embeddings, features) = index.sample(side, _SAMPLE)
    # The same blend as in a search within one side, so that a cluster holds what its examples would find.
    share = index.model.card.embedding_share
    blend = [(embeddings, 1.0)] if features is None else [(embeddings, share), (features, 1 - share)]
    rows = torch.cat([F.normalize(part.float()) * weight**0.5 for part, weight in blend if weight], 1).numpy()
    clusters = []
    for members in cluster(rows):
        _, first_of_each_video = np.unique([names[row] for row in members], return_index=True)
        # The most typical moment of each video comes before any video's second.
        order = dict.fromkeys([*members[np.sort(first_of_each_video)][:_EXAMPLES], *members[:_EXAMPLES]])
        examples = [{"time": float(times[row]), "video": describe(index.video(names[row]))} for row in order]
        facts = {"share": len(members) / len(names), "videos": len(first_of_each_video)}
        clusters.append({**facts, "examples": examples[:_EXAMPLES]})
    return {"sampled": len(names), "clusters": clusters}


def cluster(rows: Points, seed: int = 0) -> list[NDArray[np.intp]]:
    """The row numbers of each group: the largest group first, and within it the most typical row first.

    This is k-means on the main directions, with the k that leaves rows nearest their own centre against the next.
    """
    most = min(len(rows) // _FEWEST_ROWS_EACH, len(np.unique(rows, axis=0)))
    if most < 2:
        return [np.arange(len(rows))] if len(rows) else []
    points, rng = _main_directions(rows), np.random.default_rng(seed)
    distances = max((_distances(points, count, rng) for count in {min(k, most) for k in _COUNTS}), key=_separation)
    labels, typical_first = distances.argmin(1), np.argsort(distances.min(1), kind="stable")
    return sorted((typical_first[labels[typical_first] == label] for label in np.unique(labels)), key=len, reverse=True)


def _main_directions(rows: Points) -> Points:
    centred = rows - rows.mean(0)
    points = centred @ np.linalg.eigh(centred.T @ centred).eigenvectors[:, -_DIMENSIONS:]
    return points / np.linalg.norm(points, axis=1, keepdims=True).clip(min=1e-12)


def _distances(points: Points, count: int, rng: np.random.Generator) -> Points:
    """(points, centres)."""
    with warnings.catch_warnings(action="ignore"):  # a centre left with no rows does no harm
        centres, _ = kmeans2(points, count, _ROUNDS, minit="++", seed=rng)
    return cdist(points, centres)


def _separation(distances: Points) -> float:
    own, next_best = np.sort(distances)[:, :2].T
    return float(np.mean(1 - own / next_best.clip(min=1e-12)))
