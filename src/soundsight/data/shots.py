"""Compares frames cheaply by their thumbnails, to detect unchanged pictures and cuts between shots."""

from collections.abc import Iterable
from itertools import pairwise

import numpy as np
import scipy  # loads `ndimage` on first use
from numpy.typing import NDArray
from PIL import Image

from soundsight.media.types import Pixels, Times

Thumbnail = NDArray[np.int16]

_SIZE = 24
_CODING_NOISE = 5  # of 255, in the one patch that changed most, so that a small moving object counts

_SLIGHTEST_CUT, _CERTAIN_CUT = 10.0, 50.0  # as `difference` measures them
# Between those two, a cut is a change that stands out from those around it, which a camera's steady motion does not.
_NEIGHBOURS, _STANDS_OUT = 7, 2.5


def thumbnail(stack: Pixels) -> Thumbnail:
    """Reduce a stack of shape (frames, height, width, 3) to mean patch colours of shape (frames, 24, 24, 3)."""
    return np.array([Image.fromarray(frame).resize((_SIZE, _SIZE), Image.Resampling.BOX) for frame in stack], np.int16)


def is_unchanged(first: Thumbnail, second: Thumbnail) -> bool:
    """Return whether no patch of two thumbnails differs by more than compression noise."""
    return int(np.abs(first - second).max()) <= _CODING_NOISE


def difference(first: Thumbnail, second: Thumbnail) -> float:
    """Return the median change of a patch, from 0 to 255. It is small for a moving object and large for a cut."""
    return float(np.median(np.abs(first - second).max(-1)))


class Shots:
    """The cuts in a video, found from the thumbnails of frames that were taken a few times a second.

    Attributes:
        cuts: For each frame but the last, whether the next frame belongs to another shot.
    """

    def __init__(self, thumbnails: Iterable[Thumbnail]) -> None:
        self._thumbnails = list(thumbnails)
        changes = np.array([difference(*pair) for pair in pairwise(self._thumbnails)])
        usual = scipy.ndimage.median_filter(changes, _NEIGHBOURS, mode="constant")
        self.cuts = changes > np.clip(_STANDS_OUT * usual, _SLIGHTEST_CUT, _CERTAIN_CUT)

    @classmethod
    def unbroken(cls, count: int) -> "Shots":
        """Return `Shots` for `count` frames that have no cut between them."""
        shots = cls([])
        shots.cuts = np.zeros(count - 1, bool)
        return shots

    def side_of_cut(self, before: int, thumbnail: Thumbnail) -> int:
        """Return `before` or `before + 1`: the frame that shares a shot with `thumbnail`, taken between them."""
        return min(before, before + 1, key=lambda number: difference(self._thumbnails[number], thumbnail))

    def keep_inside(self, times: Times, margin: float) -> Times:
        """Move each time to at least `margin` seconds from the ends of its shot, or to the middle of a short shot."""
        shots = np.split(times, np.flatnonzero(self.cuts) + 1)
        margins = (min(margin, (shot[-1] - shot[0]) / 2) for shot in shots)
        return np.concatenate([shot.clip(shot[0] + m, shot[-1] - m) for shot, m in zip(shots, margins, strict=True)])
