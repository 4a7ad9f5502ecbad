"""One side of an index, as if all its shards were one array."""

from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray

from soundsight.media.types import Modality
from soundsight.models.network import EMBEDDING_SIZE
from soundsight.search.shards import Contents, Vectors
from soundsight.search.sketch import Sketches

Numbers = NDArray[np.int64]

_ENOUGH_FOR_A_MEAN = 2048


class IndexRows:
    """Rows are numbered through the shards, dead ones too."""

    def __init__(self, contents: Contents, side: Modality) -> None:
        self.listing = listing = contents.listing
        names = [name for name, shard in contents.shards.items() if side in shard]
        self.parts = [contents.shards[name][side] for name in names]
        self.offsets = np.cumsum([0] + [part.vectors.rows for part in self.parts])
        self._ranges = listing.ranges[side].copy()
        for name, offset in zip(names, self.offsets, strict=False):
            self._ranges[listing.shards[name]] += offset
        self._lengths = self._ranges[:, 1] - self._ranges[:, 0]
        self.count = int(self._lengths.sum())
        files = np.flatnonzero(self._lengths)
        self._files = files[np.argsort(self._ranges[files, 0])]
        self._firsts = self._ranges[self._files, 0]
        self.arrays = {
            field: [getattr(part.vectors, field).numpy() for part in self.parts]
            for field in Vectors._fields
            if self.parts and getattr(self.parts[0].vectors, field) is not None
        }
        sketches = {
            field: {at: part.sketches[field] for at, part in enumerate(self.parts) if field in part.sketches}
            for field in self.arrays
        }
        self.sketches = {field: Sketches(own) for field, own in sketches.items() if own}

    def files(self, rows: Numbers) -> Numbers:
        """The file of each live row."""
        return self._files[self._firsts.searchsorted(rows, "right") - 1]

    def are_live(self, rows: Numbers) -> NDArray[np.bool_]:
        firsts, stops = self._ranges[self.files(rows)].T
        return (firsts <= rows) & (rows < stops)

    def all(self) -> Numbers:
        return _union(*self._ranges[self._files].T)

    def around(self, rows: Numbers, reach: int) -> Numbers:
        """Live `rows` and their neighbours, rising. A cut brings all cuts of its video, whose times may interleave."""
        files, videos = self.files(rows), self.listing.videos
        firsts, stops = self._ranges[files].T
        firsts, stops = np.maximum(firsts, rows - reach), np.minimum(stops, rows + reach + 1)
        if len(cuts := files[self.listing.is_cut[files]]):
            firsts, stops = np.concatenate([[firsts, stops], self._ranges[np.isin(videos, videos[cuts])].T], 1)
        return _union(firsts, stops)

    def draw(self, count: int, seed: int) -> Numbers:
        """Live rows at random, in order of file. They do not depend on how the shards were merged."""
        picks = np.sort(np.random.default_rng(seed).choice(self.count, min(count, self.count), replace=False))
        ends = self._lengths.cumsum()
        files = ends.searchsorted(picks, "right")
        return self._ranges[files, 1] - (ends[files] - picks)

    def read(self, field: str, rows: Numbers) -> torch.Tensor:
        """One field of `Vectors`, for rows in rising order."""
        arrays = self.arrays[field]
        out = np.empty((len(rows), *arrays[0].shape[1:]), arrays[0].dtype)
        edges = rows.searchsorted(self.offsets)
        within = rows - self.offsets[:-1].repeat(np.diff(edges))
        for array, (first, stop) in zip(arrays, pairwise(edges.tolist()), strict=True):
            array.take(within[first:stop], 0, out[first:stop], "clip")  # "raise" would copy twice
        return torch.from_numpy(out)

    def vectors(self, rows: Numbers) -> Vectors:
        """Of rows in any order."""
        if not self.parts:
            return Vectors(torch.empty(0, dtype=torch.float64), torch.empty(0, EMBEDDING_SIZE, dtype=torch.half))
        rising, places = np.unique(rows, return_inverse=True)
        return Vectors(*(self.read(field, rising)[places] for field in self.arrays))

    @cached_property
    def means(self) -> dict[str, NDArray[np.float32]]:
        """The mean embedding, and the mean features if there are any."""
        sample = self.vectors(self.draw(_ENOUGH_FOR_A_MEAN, 0))
        return {field: getattr(sample, field).float().nanmean(0).numpy() for field in self.arrays if field != "times"}


def _union(firsts: Numbers, stops: Numbers) -> Numbers:
    """The numbers that are in any of the ranges."""
    order = firsts.argsort()
    firsts, stops = firsts[order], np.maximum.accumulate(stops[order])
    lengths = stops - np.maximum(firsts, np.append(0, stops[:-1]))
    return np.arange(lengths.sum()) + np.repeat(stops - lengths.cumsum(), lengths)
