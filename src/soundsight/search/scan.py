"""Exact search of one side of an index."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from soundsight.search.hits import Hit, Scored, rank
from soundsight.search.shards import Contents, Placed
from soundsight.search.vectors import Modality, Vectors

_SPARE_VIDEOS = 16  # scored again in case float16 rounding has put them just out of the best k


class Query(NamedTuple):
    """Unit vectors, each times its weight in the score. None has no weight."""

    embedding: Tensor | None
    features: Tensor | None = None

    def scores(self, vectors: Vectors, precision: torch.dtype) -> Tensor:
        """float32 (rows,)."""
        total = torch.zeros(vectors.rows, dtype=torch.float32)
        for stored, wanted in ((vectors.embeddings, self.embedding), (vectors.features, self.features)):
            if stored is not None and wanted is not None:
                total += stored.to(precision) @ wanted.to(precision)
        return total


class Scanner:
    """Finds the best videos with one pass in float16, and then scores only those in float32.

    That loses nothing: each of the best k videos gives a hit, so no other video can be in the list.
    """

    def __init__(self, contents: Contents, side: Modality, span: float) -> None:
        self._side, self._span = side, span
        self._shards = {name: shard[side] for name, shard in contents.shards.items() if side in shard}
        cuts: dict[Path, list[Placed]] = {}  # a manifest may list several parts of one video
        for place in contents.placed:
            if side in place.ranges:
                cuts.setdefault(place.video.path, []).append(place)
        self._videos = list(cuts.values())
        spans: dict[str, list[tuple[int, int, int]]] = {}
        for number, own in enumerate(self._videos):
            for place in own:
                spans.setdefault(place.shard, []).append((place.ranges[side].start, place.ranges[side].stop, number))
        self._spans = {name: np.array(sorted(own)) for name, own in spans.items()}
        self.rows = sum(int((own[:, 1] - own[:, 0]).sum()) for own in self._spans.values())

    def search(self, query: Query, k: int) -> list[Hit]:
        if not self.rows:
            return []
        best, total = np.full(len(self._videos), -np.inf, np.float32), 0.0
        for name, spans in self._spans.items():
            # reduceat works between successive bounds, so every second result is a gap; the last bound needs a row.
            scores, bounds = np.pad(query.scores(self._shards[name], torch.half).numpy(), (0, 1)), spans[:, :2].ravel()
            np.maximum.at(best, spans[:, 2], np.maximum.reduceat(scores, bounds)[::2])
            total += float(np.add.reduceat(scores, bounds)[::2].sum())
        shortlist = np.argsort(-best, kind="stable")[: k + _SPARE_VIDEOS]
        return rank((self._scored(self._videos[number], query) for number in shortlist), k, total / self.rows)

    def _scored(self, cuts: list[Placed], query: Query) -> Scored:
        pieces = list(self._columns(cuts, query))
        names = np.array([place.video.name for place in cuts], object).repeat([piece.shape[1] for piece in pieces])
        columns = np.concatenate(pieces, axis=1)
        order = np.argsort(columns[0], kind="stable")
        return Scored(cuts[0].video.path, names[order], *columns[:, order])

    def _columns(self, cuts: list[Placed], query: Query) -> Iterator[np.ndarray]:
        for video, shard, ranges in cuts:
            vectors = self._shards[shard].take(ranges[self._side])
            times, scores = vectors.times.numpy(), query.scores(vectors, torch.float32).clamp(-1, 1).numpy()
            starts, ends = (times - self._span / 2).clip(min=video.start), (times + self._span / 2).clip(max=video.end)
            yield np.stack([times, starts, ends, scores])
