"""What an index holds for a recording: a row of vectors for each of its moments, on each side."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import torch
from torch import Tensor

Modality = Literal["frames", "sounds"]
MODALITIES: tuple[Modality, ...] = ("frames", "sounds")


class Vectors(NamedTuple):
    times: Tensor  # float64 (rows,)
    embeddings: Tensor  # float16 (rows, width), of unit length
    features: Tensor | None = None  # the same, of another width

    @property
    def rows(self) -> int:
        return len(self.times)

    def take(self, rows: slice | Tensor) -> "Vectors":
        return Vectors._make(None if part is None else part[rows] for part in self)


def concatenate(pieces: Sequence[Vectors]) -> Vectors:
    return Vectors._make(None if parts[0] is None else torch.cat(parts) for parts in zip(*pieces, strict=True))
