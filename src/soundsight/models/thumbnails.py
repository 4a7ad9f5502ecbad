"""Telling cheaply whether a picture has changed."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from soundsight.media.types import Pixels

Thumbnail = NDArray[np.int16]

_SIZE = 24
_CODING_NOISE = 5  # of 255, in the one patch that changed most, so that a small moving object counts


def thumbnail(stack: Pixels) -> Thumbnail:
    """(frames, height, width, 3) to the mean colours of a coarse grid of patches."""
    return np.array([Image.fromarray(frame).resize((_SIZE, _SIZE), Image.Resampling.BOX) for frame in stack], np.int16)


def is_unchanged(first: Thumbnail, second: Thumbnail) -> bool:
    return int(np.abs(first - second).max()) <= _CODING_NOISE


def difference(first: Thumbnail, second: Thumbnail) -> float:
    """The change of the typical patch, from 0 to 255: a moving object barely shows, and a cut does."""
    return float(np.median(np.abs(first - second).max(-1)))
