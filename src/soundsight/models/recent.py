"""The recent frames and sound of a recording that is still arriving, from which the encoders' inputs are cut."""

import math
from bisect import bisect_right

import numpy as np
import torch
import torch.nn.functional as F

from soundsight.media import Frame
from soundsight.media.display import fit
from soundsight.media.types import Pixels, Samples, Times
from soundsight.models.inputs import Inputs
from soundsight.models.network import Stack

ROUNDING = 0.001  # seconds: some containers keep times no finer
RESAMPLER_REACH = 0.003  # seconds: a resampled value draws on what follows it, so sound stops this much early


def shrink(pixels: Pixels, short_side: int) -> Pixels:
    """Return a copy of a (height, width, 3) frame, scaled down as a store's are. Pillow would take far longer."""
    width, height = fit((pixels.shape[1], pixels.shape[0]), short_side)
    planes = torch.from_numpy(np.require(pixels, requirements=["C", "W"]))[None].permute(0, 3, 1, 2)
    return F.interpolate(planes, (height, width), mode="bilinear", antialias=True)[0].permute(1, 2, 0).numpy()


class RecentFrames:
    """Frames in order of time, numbered from 0. Each is resized for the model when it is first needed.

    Attributes:
        reached: The latest time whose frame is known for sure.
    """

    def __init__(self, inputs: Inputs) -> None:
        self._inputs, self._first, self.reached = inputs, 0, -np.inf
        self._times: list[float] = []
        self._pixels: list[Pixels] = []
        self._fitted: dict[int, Pixels] = {}

    def __len__(self) -> int:
        return len(self._times)

    def add(self, frame: Frame) -> None:
        """Take the next frame."""
        self._times.append(frame.time)
        self._pixels.append(frame.pixels)
        self.reached = frame.time + ROUNDING / 2

    def hold_until(self, time: float) -> None:
        """Take it that the last frame stays on screen until `time`, so that nothing before then waits for another."""
        self.reached = max(self.reached, time)

    def numbers_at(self, times: Times) -> Stack:
        """Return the number of the frame that is on screen at each time. Before the first, it is the first."""
        return tuple(self._first + self._place_at(time) for time in times.tolist())

    def fitted(self, number: int) -> Pixels:
        """Return a frame as (3, picture_size, picture_size)."""
        if number not in self._fitted:
            self._fitted[number] = self._inputs.fit(self._pixels[number - self._first][None])[0]
        return self._fitted[number]

    def forget_before(self, time: float) -> None:
        """Drop the frames that have left the screen by `time`."""
        gone = self._place_at(time)
        for number in range(self._first, self._first + gone):
            self._fitted.pop(number, None)
        del self._times[:gone], self._pixels[:gone]
        self._first += gone

    def _place_at(self, time: float) -> int:
        return max(bisect_right(self._times, time + ROUNDING / 2) - 1, 0)


class RecentSound:
    """Mono samples at `rate`, numbered on the recording's clock. The first is at `start` seconds."""

    def __init__(self, rate: int, start: float) -> None:
        self.rate, self._first, self._samples = rate, round(start * rate), np.zeros(0, np.float32)

    @property
    def end(self) -> int:
        """The number of the next sample to arrive."""
        return self._first + len(self._samples)

    @property
    def reached(self) -> float:
        """The latest time for which `heard_by` has arrived."""
        return (self.end + 0.5) / self.rate + RESAMPLER_REACH

    def heard_by(self, time: float) -> int:
        """Return the number of the first sample that may depend on what comes after `time`."""
        return math.floor((time - RESAMPLER_REACH) * self.rate + 0.01)  # the slack is for rounding in `time`

    def add(self, samples: Samples) -> None:
        """Take the next samples."""
        self._samples = np.concatenate([self._samples, samples])

    def read(self, first: int, count: int) -> Samples:
        """Return a copy of `count` samples from the number `first`, with zeros outside the recording."""
        samples, place = np.zeros(count, np.float32), first - self._first
        inside = self._samples[max(place, 0) : max(place + count, 0)]
        samples[max(-place, 0) :][: len(inside)] = inside
        return samples

    def forget_before(self, time: float) -> None:
        """Drop the samples before `time`."""
        gone = int(np.clip(time * self.rate - self._first, 0, len(self._samples)))
        self._first, self._samples = self._first + gone, self._samples[gone:]
