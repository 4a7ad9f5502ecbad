"""Separate images as the frames of a video. Only those that are looked at are loaded."""

import bisect
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from PIL import Image

from soundsight.media.errors import MediaError
from soundsight.media.images import load_image
from soundsight.media.numbered import numbered_images
from soundsight.media.source import Arrays
from soundsight.media.types import Pixels
from soundsight.progress import count

_LONGEST_GAP = 900.0  # seconds; beyond this a number is not of the same run


class Unloaded(NamedTuple):
    """Stands where a video has a decoded frame."""

    place: int
    key_frame: bool = True


class ImageTrack:
    """Works as a `PictureTrack` does. Over a missing or damaged image, the one before stays in view."""

    def __init__(self, path: Path, numbers: Sequence[int], load: Callable[[int], Pixels], frame_rate: float):
        self.path, self.frame_rate, self.interval = path, frame_rate, 1 / frame_rate
        self.end = (numbers[-1] + 1) / frame_rate
        self.is_needed: Callable[[float, float], bool] = lambda before, after: True  # unused: nothing is read ahead
        self._numbers, self._load = numbers, load
        self._damage: dict[int, MediaError] = {}
        self._last: tuple[int, Pixels] | None = None
        self.size = self.size_of(Unloaded(0))

    @classmethod
    def of_arrays(cls, path: Path, arrays: Arrays, frame_rate: float) -> Self:
        return cls(path, range(arrays.frame_count), arrays.picture, frame_rate)

    @classmethod
    def of_files(cls, path: Path, frame_rate: float | None) -> Self:
        images = numbered_images(path)
        if frame_rate is None:
            remedy = "Give it as fps, to `soundsight.read` or in a manifest."
            raise MediaError(path, "numbered images need a frame rate", remedy)
        for before, after in itertools.pairwise(images):
            if after - before > max(_LONGEST_GAP * frame_rate, 1):
                reason = f"its numbers leap from {images[before].name} to {images[after].name}"
                raise MediaError(path, reason, "Move away the images that do not belong.")
        files = list(images.values())
        return cls(path, list(images), lambda place: load_image(files[place]), frame_rate)

    @property
    def problem(self) -> str | None:
        if self._damage:
            first = self._damage[min(self._damage)]
            return f"{count(len(self._damage), 'image')} cannot be read, such as {first.path.name}: {first.reason}"
        missing = self._numbers[-1] + 1 - len(self._numbers)
        return f"its numbers leave out {count(missing, 'image')}" if missing else None

    def find_end(self) -> float:
        return self.end

    def frames(self, start: float) -> Iterator[tuple[float, Unloaded]]:
        first = max(bisect.bisect_right(self._numbers, start * self.frame_rate) - 1, 0)
        return ((self._numbers[at] / self.frame_rate, Unloaded(at)) for at in range(first, len(self._numbers)))

    def size_of(self, frame: Unloaded) -> tuple[int, int]:
        height, width, _ = self._shown_at(frame.place).shape
        return width, height

    def pixels(self, frame: Unloaded, size: tuple[int, int]) -> Pixels:
        image = Image.fromarray(self._shown_at(frame.place))
        return np.array(image.resize(size, Image.Resampling.BILINEAR))

    def _shown_at(self, wanted: int) -> Pixels:
        for place in itertools.chain(range(wanted, -1, -1), range(wanted + 1, len(self._numbers))):
            if self._last and self._last[0] == place:
                return self._last[1]
            if place not in self._damage:
                try:
                    self._last = place, self._load(place)
                    return self._last[1]
                except MediaError as error:
                    self._damage[place] = error
        raise MediaError(self.path, f"none of its images can be read: {self._damage[0].reason}", self._damage[0].remedy)
