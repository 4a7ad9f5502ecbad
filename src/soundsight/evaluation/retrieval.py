"""Retrieval within and across the modalities: every item is a query against all of them."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from soundsight.errors import SoundsightError
from soundsight.evaluation.baselines import Embeddings
from soundsight.evaluation.context import EvalContext
from soundsight.evaluation.items import Item, Modality, labels_in_view
from soundsight.evaluation.ontology import Ontology, Relevance
from soundsight.evaluation.results import Metrics, Result
from soundsight.metrics import NDCG_DEPTH, Bootstrap, Floats, Metric, best_first, dcg, gain, ideal_dcg, recall

Indices = NDArray[np.intp]
Similarity = Callable[[Indices, Indices], Floats]  # of some items as queries to some as the gallery

_DIRECTIONS: dict[str, tuple[Modality, Modality]] = {
    "im-im": ("picture", "picture"),
    "im-aud": ("picture", "sound"),
    "aud-im": ("sound", "picture"),
    "aud-aud": ("sound", "sound"),
}
_NDCG = f"nDCG@{NDCG_DEPTH}"
_QUERIES_AT_ONCE = 256


class _Collection(NamedTuple):
    """The pictures, or the sounds, that ask and are found."""

    rows: Indices  # among the items
    labels: list[tuple[str, ...]]
    groups: list[str]


def retrieval(
    context: EvalContext,
    embeddings: Mapping[str, Embeddings],
    ks: Sequence[int],
    ontology: Ontology | None,
    queries: bool,
) -> Result:
    # Ties go by place in the gallery, and a list sorted by class would flatter a model that tells nothing apart.
    order = np.random.default_rng(context.seed).permutation(len(context.items))
    sides = _scenes(context.items, order) if queries else _videos(context.items, order)
    videos = len({item.group for item in context.items})
    classes = Counter(label for item in context.items for label in item.labels)
    # One folder for all videos, or one for each, says nothing about them.
    labelled = len(classes) > 1 and (queries or ontology is not None or max(classes.values()) > 1)
    if videos < 2 or (queries and not labelled):
        raise SoundsightError("There is too little to rank. Give several videos, or scenes with several labels.")
    by_labels = [_NDCG] * (not queries) + [f"P@{k}" for k in ks] if labelled else []
    by_identity = [] if queries else [f"R@{k}" for k in ks]

    cells: dict[tuple[str, str, str], Metric] = {}
    for direction, (query, gallery) in _DIRECTIONS.items():
        measures = by_labels + by_identity if query != gallery else [] if queries else by_labels
        if not measures:
            continue
        able = {}
        for name, own in embeddings.items():
            if isinstance(similarity := _similarity(context, name, own, query, gallery), str):
                cells |= {(name, measure, direction): Metric(reason=similarity) for measure in measures}
            else:
                able[name] = similarity
        bootstrap = Bootstrap(sides[query].groups, context.seed)
        relevance = Relevance(sides[query].labels, sides[gallery].labels, ontology) if labelled else None
        for (name, measure), values in _rank(able, sides[query], sides[gallery], relevance, ks, queries).items():
            if measure in measures:
                cells[name, measure, direction] = bootstrap.mean(np.concatenate(values))

    table: dict[str, Metrics] = {}
    for name in ("chance", *embeddings):
        keys = [(name, measure, direction) for measure in by_labels + by_identity for direction in _DIRECTIONS]
        table[name] = {" ".join(key[1:]): cells[key] for key in keys if key in cells}
    counts = {"scenes" if queries else "videos": videos} | {f"{m} gallery": len(s.rows) for m, s in sides.items()}
    notes = [] if labelled else ["nDCG and P@k need labels that videos share: give a list, or a folder for each class."]
    return context.result("retrieval", counts | ({"classes": len(classes)} if labelled else {}), table, notes)


def _rank(
    similarities: Mapping[str, Similarity],
    queries: _Collection,
    gallery: _Collection,
    relevance: Relevance | None,
    ks: Sequence[int],
    scenes: bool,
) -> dict[tuple[str, str], list[Floats]]:
    """Each query's values, by row of the table and measure. Chance is an exact expectation."""
    values = defaultdict(list)
    videos = np.unique(queries.groups, return_inverse=True)[1]
    for first in range(0, len(queries.rows), _QUERIES_AT_ONCE):
        some = slice(first, first + _QUERIES_AT_ONCE)
        rows = queries.rows[some]
        # A scene's sounds were not recorded with its picture, so they stay in.
        allowed = np.full((len(rows), len(gallery.rows)), True) if scenes else videos[some, None] != videos
        size = allowed.sum(1)
        if relevance:
            grades = relevance[some] * allowed
            gains, shared = gain(grades), grades == relevance.full
            ideal = ideal_dcg(gains)
            values["chance", _NDCG].append(dcg(np.arange(NDCG_DEPTH) < size[:, None]) * gains.sum(1) / size / ideal)
        for k in ks:
            values["chance", f"R@{k}"].append(np.full(len(rows), min(k / len(gallery.rows), 1)))
            if relevance:
                values["chance", f"P@{k}"].append(shared.sum(1) / size)
        for name, similarity in similarities.items():
            scores = similarity(rows, gallery.rows)
            for k in () if scenes else ks:
                values[name, f"R@{k}"].append(recall(scores, scores.diagonal(first), k))
            if relevance:
                best = best_first(np.where(allowed, scores, -np.inf), max(NDCG_DEPTH, *ks))
                values[name, _NDCG].append(dcg(np.take_along_axis(gains, best, 1)) / ideal)
                for k in ks:
                    values[name, f"P@{k}"].append(np.take_along_axis(shared, best[:, :k], 1).sum(1) / size.clip(max=k))
    return values


def _similarity(
    context: EvalContext, name: str, own: Embeddings, query: Modality, gallery: Modality
) -> Similarity | str:
    """Or the reason why there is none."""
    if query != gallery and name in context.arrays and "scores" in context.arrays[name]:

        def given(*axes: Indices) -> Floats:
            return context.arrays[name].take("scores", *([context.items[row] for row in rows] for rows in axes))

        return given if query == "picture" else lambda asking, found: given(found, asking).T
    return own.why_not(query, gallery) or partial(_cosine, own.sides[query], own.sides[gallery])


def _cosine(queries: Floats, gallery: Floats, asking: Indices, found: Indices) -> Floats:
    return (queries[asking] @ gallery.T)[:, found]


def _videos(items: list[Item], order: Indices) -> dict[Modality, _Collection]:
    side = _Collection(order, [items[row].labels for row in order], [items[row].group for row in order])
    return {"picture": side, "sound": side}


def _scenes(items: list[Item], order: Indices) -> dict[Modality, _Collection]:
    """Each picture and each sound once. A picture has the labels of what is in view."""
    in_view = labels_in_view(items)
    pictures = _videos(items, np.array(list({items[row].picture: row for row in order}.values())))["picture"]
    sounds = _videos(items, np.array(list({items[row].sound: row for row in order}.values())))["sound"]
    return {"picture": pictures._replace(labels=[tuple(in_view[group]) for group in pictures.groups]), "sound": sounds}
