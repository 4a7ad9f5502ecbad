"""Going through all the sounds of an index a batch of files at a time, in memory that does not grow with the index."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray

from soundsight.data.recording import nearest
from soundsight.search.rows import IndexRows, RowNumbers
from soundsight.search.shards import Snapshot

_ROWS_AT_ONCE = 16_384
_BETWEEN_FILES = 100.0  # seconds on a batch's clock


class SoundBatch:
    """The rows of sound of some whole files, in order of file and then of time. A row is known by its position here.

    `with_timing` is for an event model, whose embedding tells how a sound rises and falls. Kinds learn from that too.

    Attributes:
        files: (rows,) the number of each row's file.
        times: (rows,) its time in that file, in seconds.
        clock: (rows,) its time if the files were played one after another, with a long pause after each.
    """

    def __init__(self, snapshot: Snapshot, files: RowNumbers, with_timing: bool = False) -> None:
        self._snapshot, self._files, self._with_timing = snapshot, files, with_timing
        self._sounds = IndexRows(snapshot, "sounds")
        self._rows = self._sounds.of_files(files)
        self.files, self.times = self._sounds.files(self._rows), self._sounds.read("times", self._rows).numpy()
        self._period = 2 * float(np.abs(self.times).max()) + _BETWEEN_FILES
        self.clock = self._on_clock(self.files, self.times)

    @cached_property
    def sounds(self) -> torch.Tensor:
        """float16 (rows, width): the frozen features of each row, or its embedding if the model has none."""
        return self._sounds.read(self._sounds.frozen_field, self._rows)

    @cached_property
    def ends(self) -> NDArray[np.float64]:
        """(rows,): for an event model, the end of the event that each row stands for, or minus infinity."""
        return self._sounds.ends(self._rows)

    @cached_property
    def float_sounds(self) -> torch.Tensor:
        """float32 (rows, width): `sounds`, followed by the embedding if the batch is `with_timing`."""
        return self._for_kinds(self.sounds, self._rows)

    @cached_property
    def all_pictures(self) -> torch.Tensor:
        """float32 (rows, width): `sounds`, but for the frame of each row, which is NaN if there is none."""
        return self._pictures_or_nan(np.arange(len(self._rows)))

    def rows_at(self, positions: RowNumbers) -> tuple[torch.Tensor, torch.Tensor]:
        """Return `float_sounds` and `all_pictures` at `positions`, checked, and without reading the other rows."""
        self.check(positions)
        sounds = self._sounds.read(self._sounds.frozen_field, self._rows[positions])
        return self._for_kinds(sounds, self._rows[positions]), self._pictures_or_nan(positions)

    def embeddings(self, positions: RowNumbers) -> torch.Tensor:
        """Return the float16 embeddings of the sounds at `positions`."""
        return self._sounds.read("embeddings", self._rows[positions])

    def has_picture(self, positions: RowNumbers) -> NDArray[np.bool_]:
        """Return whether there is a frame for each of `positions`."""
        return self._snapshot.listing.ranges["frames"][self.files[positions], 1] > 0

    def pictures(self, positions: RowNumbers, field: str | None = None) -> torch.Tensor:
        """Return the frames that go with `positions`, each of which `has_picture`. The default field is as `sounds`."""
        frames, rows = self._frames
        return frames.read(field or frames.frozen_field, rows[positions])

    def check(self, positions: RowNumbers) -> None:
        """Raise a `SoundsightError` if the sound at any of `positions` is not as it was written."""
        self._sounds.check(self._rows[positions])

    def _for_kinds(self, sounds: torch.Tensor, rows: RowNumbers) -> torch.Tensor:
        return (torch.cat([sounds, self._sounds.read("embeddings", rows)], 1) if self._with_timing else sounds).float()

    def _pictures_or_nan(self, positions: RowNumbers) -> torch.Tensor:
        pictures = torch.full((len(positions), picture_width(self._snapshot)), torch.nan)
        if len(shown := np.flatnonzero(self.has_picture(positions))):
            pictures[shown] = self.pictures(positions[shown]).float()
        return pictures

    @cached_property
    def _frames(self) -> tuple[IndexRows, RowNumbers]:
        frames = IndexRows(self._snapshot, "frames")
        rows = frames.of_files(self._files)
        # A picture may go on long after the last sound, and must not reach into the next file's part of the clock.
        times = frames.read("times", rows).numpy().clip(max=self._period / 2)
        return frames, rows[nearest(self._on_clock(frames.files(rows), times), self.clock)]

    def _on_clock(self, files: RowNumbers, times: NDArray[np.float64]) -> NDArray[np.float64]:
        return self._files.searchsorted(files) * self._period + times


def picture_width(snapshot: Snapshot) -> int:
    """Return the width of `Vectors.frozen` for frames, or 0 if there are none."""
    return next((shard["frames"].vectors.frozen.shape[1] for shard in snapshot.shards.values() if "frames" in shard), 0)


def sound_batches(snapshot: Snapshot, files: RowNumbers, with_timing: bool) -> Iterator[SoundBatch]:
    """Yield the sounds of `files`, which are in rising order and each have some. A file is never split."""
    firsts, stops = snapshot.listing.ranges["sounds"][files].T
    edges = np.flatnonzero(np.diff(((stops - firsts).cumsum() - 1) // _ROWS_AT_ONCE)) + 1
    for some in np.split(files, edges) if len(files) else ():
        # The pages that a batch has read leave this process together with its own mapping of the shards.
        yield SoundBatch(snapshot.mapped_again(some), some, with_timing)
