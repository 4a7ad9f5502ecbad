"""`Found`, the result of locating a sound in an image: a heatmap, its peak and a box around the source."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from soundsight.media.types import Pixels
from soundsight.models import preview

Map = NDArray[np.float32]
Box = tuple[int, int, int, int]

PRESENCE_THRESHOLD = 0.5  # the score from which a sound counts as having its source in view
_UPSAMPLING = 8  # a peak and a box are found on a grid this many times finer than the network's
_BORDER_FALLOFF = 0.25  # the share of its height that the map loses just outside the picture
_BOX_THRESHOLD = 0.4  # an object ends where the map has fallen to this share of its peak's height
_SPOT, _STRIKER = 0.07, 0.35  # a contact's spread, as a share of the short side; the height of the rest of the map


class ContactPoint(NamedTuple):
    """Where one thing touches another, and the (x0, y0, x1, y1) of the one struck. All are fractions of the picture."""

    x: float
    y: float
    box: tuple[float, float, float, float]


@dataclass(frozen=True, eq=False)
class Found:
    """Where in an image a sound comes from, as `Model.locate` returns it.

    `heatmap`, `peak` and `box` are in the image's own pixels, with the origin at the top left.

    Attributes:
        size: The image's width and height.
        score: From 0 to 1, how sure the model is that the sound's source is in view. It is 0 for silence.
        is_reliable: Whether the model can tell at all. It cannot if it has neither learned nor a sound model.
        cells: The network's raw scores on its own coarse grid, (rows, columns).
        picture: A small copy of the image, which a notebook shows. It is None for the moments of a `Trail`.
        contact: For an event model, the point of contact. It is then the `peak`, and `box` is the struck object's.
    """

    size: tuple[int, int]
    score: float
    is_reliable: bool = field(repr=False)
    cells: Map = field(repr=False)
    picture: Pixels | None = field(default=None, repr=False, kw_only=True)
    contact: ContactPoint | None = field(default=None, repr=False, kw_only=True)

    @property
    def present(self) -> bool:
        """Whether the source is in view: `score` is at least 0.5, and the model is one that can tell."""
        return self.is_reliable and self.score >= PRESENCE_THRESHOLD

    @cached_property
    def heatmap(self) -> Map:
        """float32 (height, width), which is `score` at the peak and falls to 0 on the background."""
        return resize_map(self.relief * self.score, self.size)

    @property
    def peak(self) -> tuple[int, int]:
        """The (x, y) of the pixel that is likeliest to make the sound."""
        if self.contact:
            return int(self.contact.x * self.size[0]), int(self.contact.y * self.size[1])
        (row, column), (rows, columns) = self._peak_cell, self._upsampled.shape
        return int((column + 0.5) / columns * self.size[0]), int((row + 0.5) / rows * self.size[1])

    @cached_property
    def box(self) -> Box | None:
        """The box (x0, y0, x1, y1) around the object at the peak, or None if the source is not `present`."""
        if not self.present:
            return None
        if self.contact:
            left, top, right, bottom = np.multiply(self.contact.box, 2 * self.size).tolist()
            return int(left), int(top), math.ceil(right), math.ceil(bottom)
        from scipy import ndimage

        regions, _ = ndimage.label(self.relief >= _BOX_THRESHOLD)
        down, across = ndimage.find_objects(regions)[regions[self._peak_cell] - 1]
        (width, height), (rows, columns) = self.size, regions.shape
        x1, y1 = math.ceil(across.stop * width / columns), math.ceil(down.stop * height / rows)
        return across.start * width // columns, down.start * height // rows, x1, y1

    @cached_property
    def relief(self) -> Map:
        """The map on a finer grid than `cells`, rescaled to be 0 on the background and 1 at the peak."""
        relief = to_relief(self._upsampled, self.cells)
        if self.contact is None:
            return relief
        down, across = (
            ((np.arange(cells) + 0.5) / cells - place) * pixels / (_SPOT * min(self.size))
            for cells, place, pixels in zip(
                relief.shape, (self.contact.y, self.contact.x), self.size[::-1], strict=True
            )
        )
        spot = np.exp(-(down[:, None] ** 2 + across**2) / 2)
        return np.maximum(spot / spot.max(), _STRIKER * relief, dtype=np.float32)

    def as_json(self) -> dict[str, object]:
        """Return a dict with the keys "peak", "box" and "score", ready to be written as JSON."""
        return {"peak": self.peak, "box": self.box, "score": round(self.score, 4)}

    def _repr_png_(self) -> bytes:
        return preview.draw(self)

    @cached_property
    def _upsampled(self) -> Map:
        rows, columns = self.cells.shape
        # The padding is lower than the border cells, or else their peaks would lie on the picture's very edge.
        padded = np.pad(self.cells, 1, "edge")
        padded -= np.pad(np.zeros_like(self.cells), 1, constant_values=_BORDER_FALLOFF) * (padded - self.cells.min())
        size, inside = (columns * _UPSAMPLING, rows * _UPSAMPLING), (1, 1, columns + 1, rows + 1)
        return np.array(Image.fromarray(padded).resize(size, Image.Resampling.BICUBIC, inside))

    @property
    def _peak_cell(self) -> tuple[int, int]:
        return divmod(int(self._upsampled.argmax()), self._upsampled.shape[1])


def to_relief(values: Map, cells: Map) -> Map:
    """Rescale a map to be 1 at its peak, and 0 at the lower quartile of its raw `cells` and below. A flat map is 1."""
    background = float(np.quantile(cells, 0.25))  # an object may fill most of the picture
    height = float(values.max()) - background
    return ((values - background) / height).clip(0, 1) if height > 0 else np.ones_like(values)


def contains(box: Box, point: tuple[int, int]) -> bool:
    """Return whether the point (x, y) lies inside the box (x0, y0, x1, y1) or on its edge."""
    return box[0] <= point[0] <= box[2] and box[1] <= point[1] <= box[3]


def resize_map(values: Map, size: tuple[int, int]) -> Map:
    """Resize a (rows, columns) map to `size`, which is (width, height), by bilinear interpolation."""
    return np.array(Image.fromarray(values).resize(size, Image.Resampling.BILINEAR))
