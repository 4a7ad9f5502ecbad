"""Where one shot of a video ends and the next begins."""

from collections.abc import Iterable

import numpy as np
from scipy import ndimage

from soundsight.models.thumbnails import Thumbnail, difference

_SLIGHTEST_CUT, _CERTAIN_CUT = 10.0, 50.0  # as `difference` measures them
# Between those two, a cut is a change that stands out from those around it, which a camera's steady motion does not.
_NEIGHBOURS, _STANDS_OUT = 7, 2.5


class Shots:
    """The shots among pictures that were taken from a video a few times a second."""

    def __init__(self, thumbnails: Iterable[Thumbnail]) -> None:
        self._thumbnails = [thumbnail.astype(np.uint8) for thumbnail in thumbnails]
        changes = np.array([self._difference(n, later) for n, later in enumerate(self._thumbnails[1:])], float)
        usual = ndimage.median_filter(changes, _NEIGHBOURS, mode="constant")
        # For each picture but the last, whether the next one is of another shot.
        self.cuts = changes > np.clip(_STANDS_OUT * usual, _SLIGHTEST_CUT, _CERTAIN_CUT)

    def side_of_cut(self, before: int, thumbnail: Thumbnail) -> int:
        """Of picture `before` and the next, the one that is of the same shot as a frame between them."""
        return min(before, before + 1, key=lambda number: self._difference(number, thumbnail))

    def _difference(self, number: int, thumbnail: Thumbnail) -> float:
        return difference(self._thumbnails[number].astype(np.int16), thumbnail)
