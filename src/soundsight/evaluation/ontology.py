"""AudioSet's ontology of sound classes, and the graded relevance that retrieval derives from it."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, TypeAdapter, ValidationError
from scipy.sparse.csgraph import shortest_path

from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.spelling import plain_label

INSTRUMENTS = ("Musical instrument", "Singing", "Tools")
_FULL_RELEVANCE = 20  # of a class to itself, as in the paper


class _OntologyClass(BaseModel):
    id: str
    name: str
    child_ids: list[str]


class Ontology:
    """The graph of sound classes in AudioSet's `ontology.json`.

    The methods take classes by id or by name, however their case, accents and spaces are typed.

    Raises:
        SoundsightError: If the file is not an ontology, or a method is given a class that it does not have.
    """

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        try:
            self._classes = TypeAdapter(list[_OntologyClass]).validate_json(self.path.read_text("utf-8-sig", "replace"))
        except ValidationError:
            raise SoundsightError(f"{path} is not an ontology. Give AudioSet's ontology.json.") from None
        self._numbers = {plain_label(key): n for n, one in enumerate(self._classes) for key in (one.id, one.name)}
        self._is_parent = np.zeros((len(self._classes) + 1,) * 2, bool)
        for number, one in enumerate(self._classes):
            self._is_parent[number, self._numbers_of(one.child_ids)] = True
        self._is_parent[-1, :-1] = ~self._is_parent[:, :-1].any(0)  # one extra node joins the roots

    def under(self, classes: Iterable[str]) -> set[str]:
        """Return the ids of `classes` and of all their descendants."""
        reached = np.isfinite(shortest_path(self._is_parent, indices=self._numbers_of(classes))).any(0)
        return {self._classes[number].id for number in np.flatnonzero(reached)}

    def distances(self, classes: Sequence[str]) -> NDArray[np.float64]:
        """Return the (classes, classes) lengths of the shortest paths. A class may have several parents."""
        numbers = self._numbers_of(classes)
        return shortest_path(self._is_parent, directed=False, indices=numbers)[:, numbers]

    def relevance(self, classes: Sequence[str]) -> NDArray[np.uint8]:
        """Return the paper's (classes, classes) relevance: 20 minus the distance, and never below 0."""
        return (_FULL_RELEVANCE - self.distances(classes)).clip(min=0).astype(np.uint8)

    def _numbers_of(self, classes: Iterable[str]) -> list[int]:
        try:
            return [self._numbers[plain_label(key)] for key in classes]
        except KeyError as error:
            raise SoundsightError(f"{self.path} has no class {error}. Give the ontology of these labels.") from None


class Relevance:
    """How relevant each gallery item is to each query. Slice it by queries to get a (queries, gallery) array.

    The relevance of two items is the highest over all pairs of their labels.

    Args:
        queries: The labels of each query.
        gallery: The labels of each gallery item.
        ontology: Grades the relevance of different classes. Without it, a class is relevant only to itself.

    Attributes:
        full: The relevance of two items that share a label.
    """

    def __init__(
        self, queries: Sequence[Sequence[str]], gallery: Sequence[Sequence[str]], ontology: Ontology | None = None
    ) -> None:
        classes = sorted({label for labels in (*queries, *gallery) for label in labels})
        between = ontology.relevance(classes) if ontology else np.eye(len(classes), dtype=np.uint8)
        self.full = int(between.max())
        numbers = {label: number for number, label in enumerate(classes)}
        self._queries = [[numbers[label] for label in labels] for labels in queries]
        to_gallery = [between[[numbers[label] for label in labels]].max(0, initial=0) for labels in gallery]
        self._to_gallery = np.stack(to_gallery, axis=1)  # (classes, gallery)

    def __getitem__(self, queries: slice) -> NDArray[np.uint8]:
        return np.stack([self._to_gallery[labels].max(0, initial=0) for labels in self._queries[queries]])
