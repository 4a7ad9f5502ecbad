"""The rows of one modality of an index, read as if all its shards were one array."""

from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import NDArray

from soundsight.media.types import Modality
from soundsight.models.network import EMBEDDING_SIZE
from soundsight.search.shards import Snapshot, Vectors, damaged_shard, ends_of_hits
from soundsight.search.sketch import Sketches

RowNumbers = NDArray[np.int64]

_ENOUGH_FOR_A_MEAN = 2048


class IndexRows:
    """The rows of one modality, numbered consecutively through the shards.

    A row is dead if its file has since been changed or removed, and live otherwise. Dead rows have numbers too.

    Attributes:
        listing: The index's files.
        parts: This modality's part of each shard that has one.
        offsets: (parts + 1,): the number of each part's first row, and then the total.
        count: The number of live rows.
        arrays: For each field of `Vectors` but `ends`, its array in each part.
        sketches: For each field that has any, the sketches of the parts.
    """

    def __init__(self, snapshot: Snapshot, modality: Modality) -> None:
        self.listing = listing = snapshot.listing
        names = [name for name, shard in snapshot.shards.items() if modality in shard]
        self.parts = [snapshot.shards[name][modality] for name in names]
        self._checks = [part.row_check() for part in self.parts]
        self.offsets = np.cumsum([0] + [part.vectors.rows for part in self.parts])
        self._ranges = listing.ranges[modality].copy()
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
            if field != "ends" and self.parts and getattr(self.parts[0].vectors, field) is not None
        }
        sketches = {
            field: {at: part.sketches[field] for at, part in enumerate(self.parts) if field in part.sketches}
            for field in self.arrays
        }
        self.sketches = {field: Sketches(own) for field, own in sketches.items() if own}

    @property
    def frozen_field(self) -> str:
        """The field of `Vectors.frozen`."""
        return "features" if "features" in self.arrays else "embeddings"

    def files(self, rows: RowNumbers) -> RowNumbers:
        """Return the number of the file that each of the live `rows` belongs to."""
        return self._files[self._firsts.searchsorted(rows, "right") - 1]

    def are_live(self, rows: RowNumbers) -> NDArray[np.bool_]:
        """Return whether each of `rows` is live."""
        firsts, stops = self._ranges[self.files(rows)].T
        return (firsts <= rows) & (rows < stops)

    def all(self) -> RowNumbers:
        """Return every live row, in rising order."""
        return _union(*self._ranges[self._files].T)

    def of_files(self, files: RowNumbers) -> RowNumbers:
        """Return the rows of `files`, in order of file and then of time."""
        lengths = self._lengths[files]
        return np.arange(lengths.sum()) + np.repeat(self._ranges[files, 1] - lengths.cumsum(), lengths)

    def around(self, rows: RowNumbers, reach: int) -> RowNumbers:
        """Return the live `rows` and those within `reach` rows of them in the same file, in rising order.

        A row of a manifest's cut brings in every cut of the same video, because their times may interleave.
        """
        files, videos = self.files(rows), self.listing.videos
        firsts, stops = self._ranges[files].T
        firsts, stops = np.maximum(firsts, rows - reach), np.minimum(stops, rows + reach + 1)
        if len(cuts := files[self.listing.is_cut[files]]):
            firsts, stops = np.concatenate([[firsts, stops], self._ranges[np.isin(videos, videos[cuts])].T], 1)
        return _union(firsts, stops)

    def draw(self, count: int, seed: int) -> RowNumbers:
        """Return up to `count` random live rows, in order of file. How the shards were merged does not affect them."""
        picks = np.sort(np.random.default_rng(seed).choice(self.count, min(count, self.count), replace=False))
        ends = self._lengths.cumsum()
        files = ends.searchsorted(picks, "right")
        return self._ranges[files, 1] - (ends[files] - picks)

    def read(self, field: str, rows: RowNumbers) -> torch.Tensor:
        """Return one field of `Vectors` for `rows`. It is quickest if they are in rising order."""
        if (np.diff(rows) < 0).any():
            rising, places = np.unique(rows, return_inverse=True)
            return self.read(field, rising)[places]
        arrays = self.arrays[field]
        out = np.empty((len(rows), *arrays[0].shape[1:]), arrays[0].dtype)
        edges = rows.searchsorted(self.offsets)
        within = rows - self.offsets[:-1].repeat(np.diff(edges))
        for array, (first, stop) in zip(arrays, pairwise(edges.tolist()), strict=True):
            array.take(within[first:stop], 0, out[first:stop], "clip")  # "raise" would copy twice
        return torch.from_numpy(out)

    def ends(self, rows: RowNumbers) -> NDArray[np.float64]:
        """Return `Vectors.ends` for `rows` of an event model's sounds, which may be in any order."""
        ends, numbers = np.empty(len(rows)), self.offsets.searchsorted(rows, "right") - 1
        for number in np.unique(numbers):
            vectors, own = self.parts[number].vectors, rows[numbers == number] - self.offsets[number]
            ends[numbers == number] = ends_of_hits(vectors.times[own]) if vectors.ends is None else vectors.ends[own]
        return ends

    def vectors(self, rows: RowNumbers) -> Vectors:
        """Return the vectors of `rows`, which may be in any order. Damage raises a `SoundsightError`."""
        if not self.parts:
            return Vectors(torch.empty(0, dtype=torch.float64), torch.empty(0, EMBEDDING_SIZE, dtype=torch.half))
        self.check(np.unique(rows))
        return Vectors(*(self.read(field, rows) for field in self.arrays))

    def check(self, rows: RowNumbers) -> None:
        """Raise a `SoundsightError` if any of `rows` is not as it was written."""
        numbers = self.offsets.searchsorted(rows, "right") - 1
        for number, row in zip(numbers.tolist(), (rows - self.offsets[numbers]).tolist(), strict=True):
            if not self._checks[number](row):
                raise damaged_shard(self.parts[number].path)

    @cached_property
    def means(self) -> dict[str, NDArray[np.float32]]:
        """The mean embedding, and the mean features if there are any."""
        sample = self.vectors(self.draw(_ENOUGH_FOR_A_MEAN, 0))
        return {field: getattr(sample, field).float().nanmean(0).numpy() for field in self.arrays if field != "times"}


def _union(firsts: RowNumbers, stops: RowNumbers) -> RowNumbers:
    """Return, in rising order, the numbers that lie in any of the ranges from `firsts` up to `stops`."""
    order = firsts.argsort()
    firsts, stops = firsts[order], np.maximum.accumulate(stops[order])
    lengths = stops - np.maximum(firsts, np.append(0, stops[:-1]))
    return np.arange(lengths.sum()) + np.repeat(stops - lengths.cumsum(), lengths)
