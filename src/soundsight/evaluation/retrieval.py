"""The retrieval task: ranking pictures and sounds by a picture or a sound. Every item is a query against all items."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from soundsight.errors import SoundsightError
from soundsight.evaluation.baselines import Embeddings
from soundsight.evaluation.context import EvalContext
from soundsight.evaluation.items import InputKind, Item, labels_in_view
from soundsight.evaluation.ontology import Relevance
from soundsight.evaluation.results import Metrics, Result
from soundsight.metrics import (
    DISCOUNTS,
    NDCG_DEPTH,
    Bootstrap,
    Floats,
    Mask,
    Metric,
    best_first,
    gain,
    ranked_sums,
    recall,
)

Indices = NDArray[np.intp]
Similarity = Callable[[Indices, Indices], Floats]  # from the rows of queries and gallery to their scores

_DIRECTIONS: dict[str, tuple[InputKind, InputKind]] = {
    "im-im": ("picture", "picture"),
    "im-aud": ("picture", "sound"),
    "aud-im": ("sound", "picture"),
    "aud-aud": ("sound", "sound"),
}
_NDCG = f"nDCG@{NDCG_DEPTH}"
_QUERIES_AT_ONCE = 256


class ItemSet(NamedTuple):
    """The pictures, or the sounds, that serve as queries and as the gallery.

    Attributes:
        rows: The position of each among the context's items.
        labels: The labels of each.
        groups: The video or scene of each.
    """

    rows: Indices
    labels: list[tuple[str, ...]]
    groups: list[str]


def retrieval(context: EvalContext, embeddings: Mapping[str, Embeddings], ks: Sequence[int]) -> Result:
    """Score retrieval in each direction, such as "im-aud", which finds sounds for a picture.

    nDCG and P@k count the results that share a label with the query. R@k counts the queries that find their own clip.

    Args:
        context: The items.
        embeddings: The embeddings of each row of the table, by its name.
        ks: The depths of P@k and R@k.

    Raises:
        SoundsightError: If there is only one video, or a table of queries has fewer than two labels.
    """
    is_query_table, ontology = context.is_query_table, context.ontology
    # Ties go by place in the gallery, and a list sorted by class would flatter a model that tells nothing apart.
    order = np.random.default_rng(context.seed).permutation(len(context.items))
    sets = _item_sets(context.items, order, is_query_table)
    videos = len({item.group for item in context.items})
    classes = Counter(label for item in context.items for label in item.labels)
    # Labels are of no use if all videos are in one folder, or each is in its own.
    labelled = len(classes) > 1 and (is_query_table or ontology is not None or max(classes.values()) > 1)
    if videos < 2 or (is_query_table and not labelled):
        raise SoundsightError("There is too little to rank. Give several videos, or scenes with several labels.")
    by_labels = [_NDCG] * (not is_query_table) + [f"P@{k}" for k in ks] if labelled else []
    by_identity = [] if is_query_table else [f"R@{k}" for k in ks]

    cells: dict[tuple[str, str, str], Metric] = {}
    for direction, (query, gallery) in _DIRECTIONS.items():
        measures = by_labels + by_identity if query != gallery else [] if is_query_table else by_labels
        if not measures:
            continue
        usable = {}
        for name, own in embeddings.items():
            if isinstance(similarity := _similarity(context, name, own, direction), str):
                cells |= {(name, measure, direction): Metric(reason=similarity) for measure in measures}
            else:
                usable[name] = similarity
        relevance = Relevance(sets[query].labels, sets[gallery].labels, ontology) if labelled else None
        ranked = rank(usable, sets[query], sets[gallery], relevance, ks, is_query_table)
        cells |= {(name, measure, direction): one for (name, measure), one in ranked.items() if measure in measures}

    table: dict[str, Metrics] = {}
    for name in ("chance", *embeddings):
        keys = [(name, measure, direction) for measure in by_labels + by_identity for direction in _DIRECTIONS]
        table[name] = {" ".join(key[1:]): cells[key] for key in keys if key in cells}
    counts = {"scenes" if is_query_table else "videos": videos}
    counts |= {f"{kind} gallery": len(gallery_set.rows) for kind, gallery_set in sets.items()}
    notes = [] if labelled else ["nDCG and P@k need labels that videos share: give a list, or a folder for each class."]
    return context.result("retrieval", counts | ({"classes": len(classes)} if labelled else {}), table, notes)


def rank(
    similarities: Mapping[str, Similarity],
    queries: ItemSet,
    gallery: ItemSet,
    relevance: Relevance | None,
    ks: Sequence[int],
    is_query_table: bool,
) -> dict[tuple[str, str], Metric]:
    """Score one retrieval direction. Returns the metrics by the table's row and the metric's name.

    The row "chance" holds the exact expectation for a random order. The gallery is a sample as much as the queries
    are, so the intervals also count how far each of its items moves a figure.
    """
    values: dict[tuple[str, str], list[Floats]] = defaultdict(list)
    moves: dict[tuple[str, str], Floats] = defaultdict(lambda: np.zeros(len(gallery.rows)))
    videos = np.unique(queries.groups, return_inverse=True)[1]
    for first in range(0, len(queries.rows), _QUERIES_AT_ONCE):
        some = slice(first, first + _QUERIES_AT_ONCE)
        scores = {name: similarity(queries.rows[some], gallery.rows) for name, similarity in similarities.items()}
        for (name, own), k in product(scores.items(), () if is_query_table else ks):
            values[name, f"R@{k}"].append(recall(own, own.diagonal(first), k))
        if relevance:
            grades = relevance[some]
            # A query's own video is left out. A scene's sounds stay in, since they were not recorded with its picture.
            allowed = np.full(grades.shape, True) if is_query_table else videos[some, None] != videos
            for key, figures in _by_labels(scores, grades * allowed, relevance.full, allowed, ks):
                values[key].append(figures[:, 0].copy())
                moves[key] += (figures[:, :1] - figures[:, 1:]).sum(0) / len(queries.rows)

    bootstrap, metrics = Bootstrap(queries.groups + gallery.groups, seed=0), {}
    for key, batches in values.items():
        of_queries = np.concatenate([*batches, np.full(len(gallery.rows), np.nan)])
        metrics[key] = bootstrap.mean(
            of_queries, np.append(np.zeros(len(queries.rows)), moves[key] - moves[key].mean())
        )
    chances = {k: min(k / len(gallery.rows), 1.0) for k in ks}
    return metrics | {("chance", f"R@{k}"): Metric(chance, chance, chance) for k, chance in chances.items()}


def _by_labels(
    scores: Mapping[str, Floats], grades: NDArray[np.uint8], full: int, allowed: Mask, ks: Sequence[int]
) -> Iterator[tuple[tuple[str, str], Floats]]:
    """Yield each row's nDCG and P@k for some queries, shaped as by `ranked_sums`. A `full` grade is a shared label."""

    def total(of: Floats | Mask) -> Floats:
        return of.sum(1, keepdims=True, dtype=np.float32) - np.pad(of, ((0, 0), (1, 0)))

    gains, shared, size = gain(grades), grades == full, total(allowed).clip(min=1)
    ideal = ranked_sums(gains, best_first(gains, NDCG_DEPTH + 1), DISCOUNTS)
    ideal[ideal < 0.5] = np.inf  # a gain is 0 or at least 1, and a query with nothing to find scores 0
    yield ("chance", _NDCG), DISCOUNTS.cumsum()[size.clip(max=NDCG_DEPTH).astype(int) - 1] * total(gains) / size / ideal
    yield from product((("chance", f"P@{k}") for k in ks), [total(shared) / size])
    for name, own in scores.items():
        best = best_first(np.where(allowed, own, -np.inf), max(NDCG_DEPTH, *ks) + 1)
        yield (name, _NDCG), ranked_sums(gains, best, DISCOUNTS) / ideal
        for k in ks:
            yield (name, f"P@{k}"), ranked_sums(shared, best, np.ones(min(k, best.shape[1]))) / size.clip(max=k)


def _similarity(context: EvalContext, name: str, own: Embeddings, direction: str) -> Similarity | str:
    """Return the function that scores one retrieval direction, or a message if the model cannot search that way."""
    query, gallery = _DIRECTIONS[direction]
    if query != gallery and name in context.arrays and "scores" in context.arrays[name]:

        def given(*axes: Indices) -> Floats:
            return context.arrays[name].take("scores", *([context.items[row] for row in rows] for rows in axes))

        return given if query == "picture" else lambda query_rows, gallery_rows: given(gallery_rows, query_rows).T

    def cosine(query_rows: Indices, gallery_rows: Indices) -> Floats:
        return (own.vectors[query][query_rows] @ own.vectors[gallery].T)[:, gallery_rows]

    return own.why_not_comparable(query, gallery) or cosine


def _item_sets(items: list[Item], order: Indices, is_query_table: bool) -> dict[InputKind, ItemSet]:
    """Return the pictures and the sounds of `items`, in `order`.

    A table of queries repeats its pictures and sounds, so each is taken once, and a picture gets the labels of
    everything that is in view in it.
    """

    def item_set(rows: Indices) -> ItemSet:
        return ItemSet(rows, [items[row].labels for row in rows], [items[row].group for row in rows])

    if not is_query_table:
        return {"picture": item_set(order), "sound": item_set(order)}
    pictures = item_set(np.array(list({items[row].picture: row for row in order}.values())))
    sounds = item_set(np.array(list({items[row].sound: row for row in order}.values())))
    in_view = labels_in_view(items)
    return {"picture": pictures._replace(labels=[tuple(in_view[group]) for group in pictures.groups]), "sound": sounds}
