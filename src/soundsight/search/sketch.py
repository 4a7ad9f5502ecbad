"""Sketches: a few numbers for each row, from which an upper bound on its score is quick to work out.

A score is a dot product. It is the part along the first principal axes plus a remainder, and by Cauchy-Schwarz the
remainder is at most the query's residual length times the row's. That holds for any vectors, so a search by bounds
misses nothing. Real embeddings lie close to a dozen axes, so the bounds are tight.
"""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

TILE = 896  # rows that are summed at once; with a power of two, the columns would push each other out of the cache
_FEWEST_ROWS = 4096
_DEPTHS = np.array([8, 12, 16, 24, 32, 48, 64])  # how many axes a bound may use; part of the format
_AXES = int(_DEPTHS[-1])
SKETCH_BYTES_PER_ROW = 2 * (_AXES + len(_DEPTHS))
_SAMPLE = 16_384
_ROUNDING = 1e-5  # added to squared lengths that are differences


class Sketch(NamedTuple):
    """The principal axes of one shard's vectors, and each row's coordinates along them."""

    axes: Tensor  # float32 (64, width), orthonormal
    energies: Tensor  # float32 (64,): the mean square of the rows along each axis
    # float16 (64 + 7, tiles, TILE): the rows along each axis, then the length of what is left at each depth
    columns: Tensor

    @classmethod
    def of(cls, vectors: Tensor) -> "Sketch | None":
        """Return the sketch of (rows, width) `vectors`, or None if they are so few or narrow that it saves no time."""
        if len(vectors) < _FEWEST_ROWS or vectors.shape[1] <= _AXES:
            return None
        sample = vectors[:: -(-len(vectors) // _SAMPLE)].float()
        energies, axes = torch.linalg.eigh((sample.T @ sample).double().nan_to_num() / len(sample))
        energies, axes = energies.flip(0)[:_AXES].float(), axes.T.flip(0)[:_AXES].float().contiguous()
        columns = torch.zeros(_shape(len(vectors)), dtype=torch.half)
        for number, tile in enumerate(map(Tensor.float, vectors.split(TILE))):
            along = axes @ tile.T
            left = tile.square().sum(1) - along.square().cumsum(0)[_DEPTHS - 1]
            columns[:, number, : len(tile)] = torch.cat([along, (left.clamp(min=0) + _ROUNDING).sqrt()])
        return cls(axes, energies, columns)

    def fits(self, vectors: Tensor) -> bool:
        """Return whether this sketch has the shapes that a sketch of `vectors` would have."""
        return [part.shape for part in self] == [(_AXES, vectors.shape[1]), (_AXES,), _shape(len(vectors))]


class Sketches:
    """The sketches of one field, such as the embeddings, in many shards. They are keyed by the shard's number."""

    def __init__(self, sketches: dict[int, Sketch]) -> None:
        self._tables = {key: (own.columns.view(-1, TILE), own.columns.shape[1]) for key, own in sketches.items()}
        self._axes = np.array([own.axes.numpy() for own in sketches.values()])
        self._energies = np.array([own.energies.numpy() for own in sketches.values()])

    def bounds(self, query: NDArray[np.float32], looseness: float) -> Iterator[tuple[int, NDArray[np.float16]]]:
        """Yield each sketch's key and upper bounds on its rows' dot products with the (width,) `query`.

        The bounds are padded to a whole number of tiles. As few axes are read as keep a typical row's bound within
        `looseness` times the size of a typical score.
        """
        along = self._axes @ query
        left = (query @ query - np.square(along).cumsum(1)[:, _DEPTHS - 1]).clip(min=0) + _ROUNDING
        usual = (np.square(along) * self._energies).sum(1, keepdims=True)
        too_loose = left * (1 - self._energies.cumsum(1)[:, _DEPTHS - 1]) > looseness**2 * usual
        levels, every = too_loose[:, :-1].sum(1), np.arange(len(along))
        weights = np.pad(along, ((0, 0), (0, 1))).astype(np.float16)
        weights[every, _DEPTHS[levels]] = np.sqrt(left[every, levels])
        for (key, (table, tiles)), level, own in zip(self._tables.items(), levels.tolist(), weights, strict=True):
            chosen, starts = _chosen(tiles, level)
            repeated = torch.from_numpy(own[None, : _DEPTHS[level] + 1].repeat(tiles, 0).ravel())
            # A weighted sum of chosen columns: the one float16 kernel of torch that runs at the speed of memory.
            yield key, F.embedding_bag(chosen, table, starts, mode="sum", per_sample_weights=repeated).numpy().ravel()


def _shape(rows: int) -> tuple[int, int, int]:
    return _AXES + len(_DEPTHS), -(-rows // TILE), TILE


@cache
def _chosen(tiles: int, level: int) -> tuple[Tensor, Tensor]:
    """Return the rows of a sketch's table that each tile sums, and the offset at which each tile's rows begin."""
    columns, numbers = torch.tensor([*range(_DEPTHS[level]), _AXES + level]), torch.arange(tiles)
    return (columns * tiles + numbers[:, None]).ravel(), numbers * len(columns)
