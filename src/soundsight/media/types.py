"""What decoding yields."""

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
    time: float  # seconds on the clip's clock
    pixels: Pixels  # (H, W, 3), RGB


@dataclass(frozen=True, eq=False)
class Sound:
    start: int  # index of the first sample on the clip's clock
    samples: Samples  # (n,), mono

    @property
    def end(self) -> int:
        return self.start + len(self.samples)
