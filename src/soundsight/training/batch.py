"""What one step of training sees."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

MOMENT = np.dtype([("file", "<i4"), ("segment", "<i4"), ("time", "<f8")])


class Batch(NamedTuple):
    """Row i of the sounds goes with row i of the pictures, unless they `differ`. Further sounds are decoys.

    Among several processes, each has its share of the pictures and of the sounds, and the whole of `differ`.
    """

    pictures: Tensor  # as `Side.extract` gives them
    sounds: Tensor
    differ: Tensor  # (pictures, sounds): True where a pair is known not to correspond

    def to(self, device: torch.device) -> "Batch":
        return Batch._make(part.to(device) for part in self)


def differ(pictures: NDArray[np.void], sounds: NDArray[np.void], apart: float) -> Tensor:
    """(pictures, sounds), from their MOMENT rows: True for another video, or for the same one `apart` seconds on."""
    other_video = pictures["file"][:, None] != sounds["file"]
    return torch.from_numpy(other_video | (np.abs(pictures["time"][:, None] - sounds["time"]) >= apart))


def step_generator(seed: int, step: int, part: int = 0) -> np.random.Generator:
    """All chance in one part of a step comes from this, so a resumed run sees what an unbroken one would."""
    return np.random.default_rng([seed, step, part])
