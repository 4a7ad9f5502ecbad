"""Where in a picture a sound comes from."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from soundsight.models.card import Calibration

Map = NDArray[np.float32]
Box = tuple[int, int, int, int]

PRESENT = 0.5  # the score from which a sound counts as having its source in view
_UPSAMPLING = 8  # a peak and a box are found on a grid this many times finer than the network's
_FALL = 0.25
_EDGE = 0.45  # an object ends where the map has fallen to this share of its peak's height


@dataclass(frozen=True, eq=False)
class Found:
    size: tuple[int, int]  # the image's width and height
    score: float  # the probability that the sound's source is in view
    present: bool
    cells: Map = field(repr=False)  # (rows, columns): the network's own scores, on any scale
    calibration: Calibration | None = field(repr=False)  # None for silence, which comes from nowhere

    @cached_property
    def heatmap(self) -> Map:
        """(height, width) in 0..1: the probability that each place makes the sound."""
        if self.calibration is None:
            return np.zeros(self.size[::-1], np.float32)
        return self.calibration(torch.from_numpy(resize_map(self._fine, self.size))).numpy()

    @property
    def peak(self) -> tuple[int, int]:
        """(x, y) of the likeliest pixel."""
        (row, column), (rows, columns) = self._summit, self._fine.shape
        return int((column + 0.5) / columns * self.size[0]), int((row + 0.5) / rows * self.size[1])

    @cached_property
    def box(self) -> Box | None:
        """(x0, y0, x1, y1) around the object at the peak, or None if nothing in view makes the sound."""
        if not self.present:
            return None
        from scipy import ndimage

        regions, _ = ndimage.label(self.relief >= _EDGE)
        down, across = ndimage.find_objects(regions)[regions[self._summit] - 1]
        (width, height), (rows, columns) = self.size, regions.shape
        x1, y1 = math.ceil(across.stop * width / columns), math.ceil(down.stop * height / rows)
        return across.start * width // columns, down.start * height // rows, x1, y1

    @cached_property
    def relief(self) -> Map:
        """The map's shape alone, on a fine grid: 0 on the background and 1 at the peak."""
        background = min(float(np.median(self.cells)), 0.0)  # an object may fill most of the picture
        height = self._fine.max() - background
        return ((self._fine - background) / height).clip(0, 1) if height > 0 else np.ones_like(self._fine)

    def as_json(self) -> dict[str, object]:
        return {"peak": self.peak, "box": self.box, "score": round(self.score, 4)}

    @cached_property
    def _fine(self) -> Map:
        rows, columns = self.cells.shape
        # The map falls away beyond the picture. Held level there, an outer cell's peak would lie on the very edge.
        framed = np.pad(self.cells, 1, "edge")
        framed -= np.pad(np.zeros_like(self.cells), 1, constant_values=_FALL) * (framed - self.cells.min())
        size, inside = (columns * _UPSAMPLING, rows * _UPSAMPLING), (1, 1, columns + 1, rows + 1)
        return np.array(Image.fromarray(framed).resize(size, Image.Resampling.BICUBIC, inside))

    @property
    def _summit(self) -> tuple[int, int]:
        row, column = divmod(int(self._fine.argmax()), self._fine.shape[1])
        return row, column


def contains(box: Box, point: tuple[int, int]) -> bool:
    return box[0] <= point[0] <= box[2] and box[1] <= point[1] <= box[3]


def resize_map(values: Map, size: tuple[int, int]) -> Map:
    return np.array(Image.fromarray(values).resize(size, Image.Resampling.BILINEAR))
