"""Clusters a sample of an index's pictures or sounds, to give an overview of the footage."""

import warnings

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy.cluster.vq import kmeans2
from scipy.spatial.distance import cdist

from soundsight.media.types import Modality
from soundsight.search.index import Index
from soundsight.web.library import describe_video

_SAMPLE_ROWS = 5000
_EXAMPLES = 6

Points = NDArray[np.float32]

_CLUSTER_COUNTS = (6, 8, 10, 12, 16, 20, 24)  # fewer would say little, and more would not be read
_MIN_ROWS_PER_CLUSTER = 5
_DIMENSIONS = 32
_KMEANS_ITERATIONS = 20


def find_clusters(index: Index, modality: Modality) -> dict[str, object]:
    """Return the API's JSON for the clusters of one modality, each with its size and most typical moments."""
    names, (times, embeddings, features) = index.sample(modality, _SAMPLE_ROWS)
    # Blend as a search within one modality does, so that a cluster holds what its examples would find.
    share = index.model.card.embedding_share
    blend = [(embeddings, 1.0)] if features is None else [(embeddings, share), (features, 1 - share)]
    rows = torch.cat([F.normalize(part.float()) * weight**0.5 for part, weight in blend if weight], 1).numpy()
    clusters = []
    for members in cluster(rows):
        _, first_of_each_video = np.unique([names[row] for row in members], return_index=True)
        # The most typical moment of each video comes before any video's second.
        order = dict.fromkeys([*members[np.sort(first_of_each_video)][:_EXAMPLES], *members[:_EXAMPLES]])
        examples = [{"time": float(times[row]), "video": describe_video(index.video(names[row]))} for row in order]
        facts = {"share": len(members) / len(names), "videos": len(first_of_each_video)}
        clusters.append({**facts, "examples": examples[:_EXAMPLES]})
    return {"sampled": len(names), "clusters": clusters}


def cluster(rows: Points, seed: int = 0) -> list[NDArray[np.intp]]:
    """Cluster `rows`, of shape (rows, dimensions), by k-means on their principal components.

    The number of clusters is the one with the best silhouette.

    Returns:
        The row numbers of each cluster. The largest cluster comes first, and within each the row nearest its centre.
    """
    max_clusters = min(len(rows) // _MIN_ROWS_PER_CLUSTER, len(np.unique(rows, axis=0)))
    if max_clusters < 2:
        return [np.arange(len(rows))] if len(rows) else []
    points, rng = _principal_components(rows), np.random.default_rng(seed)
    counts = {min(k, max_clusters) for k in _CLUSTER_COUNTS}
    distances = max((_distances(points, count, rng) for count in counts), key=_silhouette)
    labels, typical_first = distances.argmin(1), np.argsort(distances.min(1), kind="stable")
    return sorted((typical_first[labels[typical_first] == label] for label in np.unique(labels)), key=len, reverse=True)


def _principal_components(rows: Points) -> Points:
    centred = rows - rows.mean(0)
    points = centred @ np.linalg.eigh(centred.T @ centred).eigenvectors[:, -_DIMENSIONS:]
    return points / np.linalg.norm(points, axis=1, keepdims=True).clip(min=1e-12)


def _distances(points: Points, count: int, rng: np.random.Generator) -> Points:
    """Run k-means with `count` centres, and return the distances to them, of shape (points, centres)."""
    with warnings.catch_warnings(action="ignore"):  # a centre left with no rows does no harm
        centres, _ = kmeans2(points, count, _KMEANS_ITERATIONS, minit="++", seed=rng)
    return cdist(points, centres)


def _silhouette(distances: Points) -> float:
    """Measure how much nearer the points are to their own centre than to the next, from 0 to 1."""
    own, next_best = np.sort(distances)[:, :2].T
    return float(np.mean(1 - own / next_best.clip(min=1e-12)))
