"""Sorting unlabelled vectors into groups."""

import warnings

import numpy as np
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans2
from scipy.spatial.distance import cdist

Rows = NDArray[np.float32]

_COUNTS = (6, 8, 10, 12, 16, 20, 24)  # fewer would say little of an archive, and more would not be read
_FEWEST_ROWS_EACH = 5
_DIMENSIONS = 32
_ROUNDS = 20


def cluster(rows: Rows, seed: int = 0) -> list[NDArray[np.intp]]:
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


def _main_directions(rows: Rows) -> Rows:
    centred = rows - rows.mean(0)
    points = centred @ np.linalg.eigh(centred.T @ centred).eigenvectors[:, -_DIMENSIONS:]
    return points / np.linalg.norm(points, axis=1, keepdims=True).clip(min=1e-12)


def _distances(points: Rows, count: int, rng: np.random.Generator) -> Rows:
    """(points, centres)."""
    with warnings.catch_warnings(action="ignore"):  # a centre left with no rows does no harm
        centres, _ = kmeans2(points, count, _ROUNDS, minit="++", seed=rng)
    return cdist(points, centres)


def _separation(distances: Rows) -> float:
    own, next_best = np.sort(distances)[:, :2].T
    return float(np.mean(1 - own / next_best.clip(min=1e-12)))
