"""AudioSet's ontology, and the paper's relevance of one class to another."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, TypeAdapter, ValidationError
from scipy.sparse.csgraph import shortest_path

from soundsight.errors import SoundsightError
from soundsight.folders import PathLike

INSTRUMENTS = ("Musical instrument", "Singing", "Tools")
_FULL_RELEVANCE = 20


class _Class(BaseModel):
    id: str
    name: str
    child_ids: list[str]


class Ontology:
    """Classes are given by id or by name, in any letter case."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        try:
            self._classes = TypeAdapter(list[_Class]).validate_json(self.path.read_text("utf-8-sig", "replace"))
        except ValidationError:
            raise SoundsightError(f"{path} is not an ontology. Give AudioSet's ontology.json.") from None
        self._numbers = {key.casefold(): n for n, one in enumerate(self._classes) for key in (one.id, one.name)}
        self._is_parent = np.zeros((len(self._classes) + 1,) * 2, bool)
        for number, one in enumerate(self._classes):
            self._is_parent[number, self._find(one.child_ids)] = True
        self._is_parent[-1, :-1] = ~self._is_parent[:, :-1].any(0)  # one extra node joins the roots

    def under(self, classes: Iterable[str]) -> set[str]:
        """The ids of `classes` and of everything below them."""
        reached = np.isfinite(shortest_path(self._is_parent, indices=self._find(classes))).any(0)
        return {self._classes[number].id for number in np.flatnonzero(reached)}

    def distances(self, classes: Sequence[str]) -> NDArray[np.float64]:
        """(classes, classes): the steps of the shortest path. A class may have several parents."""
        numbers = self._find(classes)
        return shortest_path(self._is_parent, directed=False, indices=numbers)[:, numbers]

    def relevance(self, classes: Sequence[str]) -> NDArray[np.uint8]:
        return (_FULL_RELEVANCE - self.distances(classes)).clip(min=0).astype(np.uint8)

    def _find(self, classes: Iterable[str]) -> list[int]:
        try:
            return [self._numbers[key.casefold()] for key in classes]
        except KeyError as error:
            raise SoundsightError(f"{self.path} has no class {error}. Give the ontology of these labels.") from None


class Relevance:
    """Two items take the best over their pairs of labels. Without an ontology, a class is relevant only to itself."""

    def __init__(
        self, queries: Sequence[Sequence[str]], gallery: Sequence[Sequence[str]], ontology: Ontology | None = None
    ) -> None:
        classes = sorted({label for labels in (*queries, *gallery) for label in labels})
        between = ontology.relevance(classes) if ontology else np.eye(len(classes), dtype=np.uint8)
        self.full = int(between.max())  # that of items which share a label
        numbers = {label: number for number, label in enumerate(classes)}
        self._queries = [[numbers[label] for label in labels] for labels in queries]
        reach = [between[[numbers[label] for label in labels]].max(0, initial=0) for labels in gallery]
        self._reach = np.stack(reach, axis=1)  # (classes, gallery)

    def __getitem__(self, queries: slice) -> NDArray[np.uint8]:
        return np.stack([self._reach[labels].max(0, initial=0) for labels in self._queries[queries]])
