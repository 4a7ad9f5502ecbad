"""Reads separate images as the frames of a video. An image is loaded only when its pixels are needed."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from soundsight.media.errors import MediaError
from soundsight.media.images import load_image
from soundsight.media.numbered import numbered_images
from soundsight.media.types import Pixels
from soundsight.progress import count

_LONGEST_GAP = 900.0  # seconds; an image after a longer gap does not belong to the sequence


class _LazyFrame(NamedTuple):
    """A reference to an image that has not been loaded. It takes the place of a decoded video frame."""

    position: int
    key_frame: bool = True


class ImageTrack:
    """A sequence of images with the interface of `PictureTrack`. A missing or damaged image shows the previous one.

    Args:
        path: The name to use in error messages.
        numbers: The frame number of each image, in increasing order.
        load: Loads an image, given its position in `numbers`.
        frame_rate: Frames per second.
    """

    def __init__(self, path: Path, numbers: Sequence[int], load: Callable[[int], Pixels], frame_rate: float):
        self.path, self.frame_rate, self.interval = path, frame_rate, 1 / frame_rate
        self.end = (numbers[-1] + 1) / frame_rate
        self.is_needed: Callable[[float, float], bool] = lambda before, after: True  # unused: nothing is read ahead
        self._numbers, self._load = numbers, lru_cache(1)(load)
        self._damage: dict[int, MediaError] = {}
        self.size = self.size_of(_LazyFrame(0))

    @classmethod
    def of_files(cls, path: Path, frame_rate: float | None) -> Self:
        """Make a track from a folder or pattern of numbered images.

        Raises:
            MediaError: `frame_rate` is None, or the images do not form one sequence.
        """
        images = numbered_images(path)
        if frame_rate is None:
            remedy = "Give it as fps, to `soundsight.read` or in a manifest."
            raise MediaError(path, "numbered images need a frame rate", remedy)
        for before, after in itertools.pairwise(images):
            if after - before > max(_LONGEST_GAP * frame_rate, 1):
                reason = f"its numbers leap from {images[before].name} to {images[after].name}"
                raise MediaError(path, reason, "Move away the images that do not belong.")
        files = list(images.values())
        return cls(path, list(images), lambda position: load_image(files[position]), frame_rate)

    @property
    def problem(self) -> str | None:
        """A description of the missing images or of the damaged ones found so far, or None."""
        if self._damage:
            first = self._damage[min(self._damage)]
            return f"{count(len(self._damage), 'image')} cannot be read, such as {first.path.name}: {first.reason}"
        missing = self._numbers[-1] + 1 - len(self._numbers)
        return f"its numbers leave out {count(missing, 'image')}" if missing else None

    def find_end(self) -> float:
        """Return the time at which the last image ends."""
        return self.end

    def frames(self, start: float) -> Iterator[tuple[float, _LazyFrame]]:
        """Return `(time, frame)` pairs, beginning with the frame that is shown at `start`."""
        first = max(bisect.bisect_right(self._numbers, start * self.frame_rate) - 1, 0)
        return ((self._numbers[at] / self.frame_rate, _LazyFrame(at)) for at in range(first, len(self._numbers)))

    def size_of(self, frame: _LazyFrame) -> tuple[int, int]:
        """Return the width and height of a frame."""
        height, width, _ = self._shown_at(frame.position).shape
        return width, height

    def pixels(self, frame: _LazyFrame, size: tuple[int, int]) -> Pixels:
        """Return a frame scaled to `size` (width, height), as RGB of shape (height, width, 3)."""
        image = Image.fromarray(self._shown_at(frame.position))
        return np.array(image.resize(size, Image.Resampling.BILINEAR))

    def _shown_at(self, wanted: int) -> Pixels:
        for position in itertools.chain(range(wanted, -1, -1), range(wanted + 1, len(self._numbers))):
            if position not in self._damage:
                try:
                    return self._load(position)
                except MediaError as error:
                    self._damage[position] = error
        raise MediaError(self.path, f"none of its images can be read: {self._damage[0].reason}", self._damage[0].remedy)
