"""Measures of a ranking. Arrays are (queries, gallery), and each measure gives a value for each query."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from soundsight.evaluation.arrays import Floats
from soundsight.evaluation.ontology import Ontology

DEPTH = 30  # of the paper's nDCG

Labels = Sequence[Sequence[str]]
Grades = NDArray[np.uint8]


class Relevance:
    """Two items take the best over their pairs of labels. Without an ontology, a class is relevant only to itself."""

    def __init__(self, queries: Labels, gallery: Labels, ontology: Ontology | None = None) -> None:
        classes = sorted({label for labels in (*queries, *gallery) for label in labels})
        between = ontology.relevance(classes) if ontology else np.eye(len(classes), dtype=np.uint8)
        self.full = int(between.max())  # that of items which share a label
        numbers = {label: number for number, label in enumerate(classes)}
        self._queries = [[numbers[label] for label in labels] for labels in queries]
        reach = [between[[numbers[label] for label in labels]].max(0, initial=0) for labels in gallery]
        self._reach = np.stack(reach, axis=1)  # (classes, gallery)

    def __getitem__(self, queries: slice) -> Grades:
        return np.stack([self._reach[labels].max(0, initial=0) for labels in self._queries[queries]])


def best_first(scores: Floats, k: int) -> NDArray[np.intp]:
    """(queries, k): the places in the gallery of the highest scores."""
    k = min(k, scores.shape[1])
    best = np.argpartition(scores, -k)[:, -k:]
    return np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), kind="stable"), 1)


def gain(relevance: Grades) -> Floats:
    return np.exp2(relevance, dtype=np.float32) - 1


def dcg(gains: Floats) -> Floats:
    """From gains in ranked order."""
    gains = gains[:, :DEPTH]
    return gains @ (1 / np.log2(np.arange(gains.shape[1]) + 2))


def ideal_dcg(gains: Floats) -> Floats:
    """nDCG is `dcg` over this. It is infinite for a query with nothing to find, which so scores 0."""
    ideal = dcg(np.sort(gains)[:, ::-1])
    return np.where(ideal > 0, ideal, np.inf)


def recall(scores: Floats, own: Floats, k: int) -> Floats:
    """Whether the item that scores `own` is in the top k. Among equals, its chance of being there."""
    above, level = (scores > own[:, None]).sum(1), (scores == own[:, None]).sum(1)
    return ((k - above) / level).clip(0, 1)
