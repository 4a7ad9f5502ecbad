"""Pictures and sound that a caller holds in Python, where others have files."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from soundsight.errors import SoundsightError
from soundsight.media.images import load_image
from soundsight.media.types import Pixels

Frames = Any  # a sequence of images, or a (T, H, W, 3) array of any library: NumPy, HDF5, zarr, torch


@dataclass(frozen=True, eq=False, repr=False)
class Arrays:
    """Neither side is copied, so frames that lie on a disk are fetched one at a time."""

    frames: Frames | None = None
    samples: np.ndarray | None = None  # (channels, n)
    sample_rate: int = 0

    @property
    def frame_count(self) -> int:
        if self.frames is None:
            return 0
        return len(self.frames) if isinstance(self.frames, Sequence) else self.frames.shape[0]

    def picture(self, index: int) -> Pixels:
        assert self.frames is not None
        image = self.frames[index]
        return load_image(image if isinstance(image, str | os.PathLike | Image.Image) else np.asarray(image))

    def digest(self) -> str:
        """A hash of every pixel and sample."""
        state = hashlib.sha256(str(self.sample_rate).encode())
        for side in (map(self.picture, range(self.frame_count)), () if self.samples is None else self.samples):
            for array in side:
                state.update(f"{array.shape}{array.dtype}".encode())
                state.update(np.ascontiguousarray(array).data)
        return state.hexdigest()


def check_frames(frames: Frames) -> None:
    remedy = "Give a path, a (T, H, W, 3) array or a list of images."
    if isinstance(frames, Sequence) and not isinstance(frames, bytes):
        shape: tuple[int, ...] = (len(frames),)
    elif not hasattr(frames, "shape"):
        raise SoundsightError(f"Cannot read pictures from a {type(frames).__name__}. {remedy}")
    else:
        shape = tuple(frames.shape)
        # (H, W, 3) is one picture, though it could pass for H grey ones.
        if not ((len(shape) == 4 and shape[3] in (1, 3, 4)) or (len(shape) == 3 and shape[2] > 4)):
            raise SoundsightError(f"The frames have the shape {shape}. {remedy}")
    if not shape[0]:
        raise SoundsightError(f"There are no frames. {remedy}")
