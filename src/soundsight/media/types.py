"""The frames and blocks of sound that decoding yields, and type aliases for arrays."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

SAMPLE_RATE = 48_000

Pixels = NDArray[np.uint8]
Times = NDArray[np.float64]  # seconds
Modality = Literal["frames", "sounds"]
Samples = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Frame:
    """One decoded video frame.

    Attributes:
        time: Seconds on the clip's clock.
        pixels: RGB of shape (height, width, 3).
    """

    time: float
    pixels: Pixels


@dataclass(frozen=True, eq=False)
class Sound:
    """A block of decoded mono sound.

    Attributes:
        start: The index of its first sample on the clip's clock.
        samples: The samples, of shape (n,).
    """

    start: int
    samples: Samples

    @property
    def end(self) -> int:
        """The index of the sample that follows this block."""
        return self.start + len(self.samples)
