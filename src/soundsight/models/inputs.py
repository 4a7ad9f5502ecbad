"""What a network takes: a stack of frames and a window of sound around one moment."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from pydantic import Field

from soundsight.data.recording import Recording, Sampling
from soundsight.media.types import Pixels, Samples
from soundsight.models.spec import Spec

Times = NDArray[np.float64]

SHORTEST_GAP = 0.15  # seconds between two hits; a closer onset is the rattle of the first
_MOST_SQUEEZE = 2.0
_MOST_SQUARES = 6
SILENCE = 1e-6  # -120 dB: below the noise of any microphone, however quiet


class Inputs(Spec):
    picture_size: int = Field(default=224, gt=0, le=2048)  # the whole picture is resized to this square, uncropped
    frames: int = Field(default=1, gt=0, le=256)
    frame_rate: float = Field(default=1.0, gt=0, le=1000)  # within a stack
    window: float = Field(default=1.0, gt=0, le=60)  # seconds of sound
    sample_rate: int = Field(default=16000, gt=0, le=192_000)
    events: bool = False  # whether the question is "the same moment?", which is asked where sounds begin

    @property
    def window_samples(self) -> int:
        return round(self.window * self.sample_rate)

    @property
    def span(self) -> float:
        """The seconds of footage that one row of an index stands for."""
        return 0.9 * SHORTEST_GAP if self.events else min(self.window, 1.0)  # hits must not touch

    def batch_size(self, device_type: str) -> int:
        """How many samples to encode at once."""
        return max((16 if device_type == "cpu" else 128) // (1 if self.events else self.frames), 1)

    def sampling(self, moments_per_second: float = 1.0) -> Sampling:
        """How to decode footage to look at it this often."""
        if self.events:  # thinning 30 frames a second to 25 would move each by up to half a frame
            side = max(self.picture_size, 128)
            return Sampling(frame_rate=max(self.frame_rate, 30), short_side=side, sample_rate=self.sample_rate)
        frame_rate = max(moments_per_second, self.frame_rate if self.frames > 1 else 0)
        return Sampling(frame_rate=frame_rate, sample_rate=self.sample_rate)

    def frame_times(self, time: float, run: int = 1) -> Times:
        """When the frames of the stack for `time` are shown. Frame `frames // 2` is at `time` itself.

        A `run` is that many stacks, each a frame later than the last, as one longer stack.
        """
        return time + (np.arange(self.frames + run - 1) - self.frames // 2) / self.frame_rate

    def stack_at(self, recording: Recording, time: float, run: int = 1) -> Pixels:
        """(frames, height, width, 3), at the recording's own size."""
        times, wanted = recording.frame_times, self.frame_times(time, run)
        # Where timing is the point, frames are those that a player shows, as they are in a caller's own stacks.
        chosen = (np.searchsorted(times, wanted, "right") - 1).clip(min=0) if self.events else nearest(times, wanted)
        return np.stack([recording.frame(index) for index in chosen])

    def on_grid(self, time: float) -> float:
        """The middle of the frame that is shown at `time`, in footage of this rate."""
        return middle_of_frame(time, self.frame_rate)

    def window_at(self, recording: Recording, time: float) -> Samples:
        return self.cut(partial(recording.sound, sample_rate=self.sample_rate), time, recording.start, recording.end)

    def cut(self, sound: Callable[[float, float], Samples], time: float, start: float, end: float) -> Samples:
        """The window for `time` from a sound that lasts from `start` to `end`.

        Padding with silence would make it a different sound, so the window is moved inside, and a sound that is
        too short for it is repeated. A stack needs its sound at the right time, so there the window stays put.
        """
        first, length = time - self.window / 2, self.window_samples / self.sample_rate
        if self.frames == 1:
            length = min(length, end - start)
            first = min(max(first, start), end - length)
        return np.resize(sound(first, first + length), self.window_samples)

    def fit(self, stack: Pixels, keep_shape: bool = False) -> Pixels:
        """(frames, height, width, 3) at any size to (frames, 3, size, size).

        With `keep_shape`, a panorama becomes a row of such squares, so that it is not squeezed beyond recognition.
        """
        height, width = stack.shape[1:3]
        across, down = (
            min(int(np.ceil(ratio / _MOST_SQUEEZE)), _MOST_SQUARES) if keep_shape else 1
            for ratio in (width / height, height / width)
        )
        size = (across * self.picture_size, down * self.picture_size)
        resized = [Image.fromarray(frame).resize(size, Image.Resampling.BILINEAR, reducing_gap=3) for frame in stack]
        return np.array(resized).transpose(0, 3, 1, 2)


def middle_of_frame(time: float, frame_rate: float) -> float:
    return (time * frame_rate // 1 + 0.5) / frame_rate


def nearest(times: Times, wanted: Times | float) -> NDArray[np.intp]:
    """The index in sorted `times` that is closest to each wanted time."""
    after = np.searchsorted(times, wanted).clip(max=len(times) - 1)
    before = (after - 1).clip(min=0)
    return np.where(wanted - times[before] <= times[after] - wanted, before, after)


def is_silent(window: Samples) -> bool:
    return float(window.std()) < SILENCE
