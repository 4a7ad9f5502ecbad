"""What a network takes: a stack of frames and a window of sound around one moment."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Protocol

import numpy as np
from PIL import Image
from pydantic import Field

from soundsight.data.recording import Recording
from soundsight.media.types import Pixels, Samples, Times
from soundsight.models.spec import Spec
from soundsight.models.tasks import EventTask, SceneTask

SILENCE = 1e-6  # -120 dB: below the noise of any microphone, however quiet
_MOST_SQUEEZE = 2.0
_MOST_SQUARES = 6


class FrameSource(Protocol):
    """Anything that gives the frame on screen at a time, such as a `Clip`."""

    def frame_at(self, time: float, /) -> Pixels:
        """Return the (height, width, 3) frame that is on screen at `time`, in seconds."""


class Inputs(Spec):
    """The sizes of a network's inputs, with the methods that cut them from footage."""

    picture_size: int = Field(default=224, gt=0, le=2048)  # the whole picture is resized to this square, uncropped
    frames: int = Field(default=1, gt=0, le=256)  # in a stack
    frame_rate: float = Field(default=1.0, gt=0, le=1000)  # within a stack
    window: float = Field(default=1.0, gt=0, le=60)  # seconds of sound
    # The weights of the windows that lie one, two or more windows before and after a moment's own, whose weight is 1.
    context: tuple[Annotated[float, Field(ge=0, le=1)], ...] = Field(default=(), max_length=8)
    sample_rate: int = Field(default=16000, gt=0, le=192_000)
    events: bool = False  # how a recipe or a saved model chooses `EventTask`

    @property
    def task(self) -> SceneTask:
        """The object that decides the moments, windows, negatives and merging of hits for these inputs."""
        return EventTask(self) if self.events else SceneTask(self)

    @property
    def window_samples(self) -> int:
        """The length of one window, in samples."""
        return round(self.window * self.sample_rate)

    @property
    def span(self) -> float:
        """How many seconds of footage one moment takes in. Two moments that are this far apart share nothing."""
        return max(self.window * len(self.context_weights), (self.frames - 1) / self.frame_rate)

    def frame_times(self, time: float, run: int = 1) -> Times:
        """Return the times of the frames in the stack for `time`. Frame `frames // 2` is at `time` itself.

        With `run` above 1, the stack is longer: it holds that many stacks, each a frame later than the one before.
        """
        return time + (np.arange(self.frames + run - 1) - self.frames // 2) / self.frame_rate

    def on_grid(self, time: float) -> float:
        """Return the time near `time` at which picture and sound line up best, in footage at `frame_rate`."""
        return self.task.align(time, self.frame_rate)

    def stack_at(self, source: Recording | FrameSource, time: float, run: int = 1) -> Pixels:
        """Return the frames at `frame_times(time, run)` as (frames, height, width, 3), at the source's own size."""
        frame_at = partial(self.task.frame_at, source) if isinstance(source, Recording) else source.frame_at
        return np.stack([frame_at(moment) for moment in self.frame_times(time, run).tolist()])

    def window_at(self, recording: Recording, time: float) -> Samples:
        """Return the `window_samples` of sound that `cut` takes around `time` in a recording."""
        return self.cut(partial(recording.sound, sample_rate=self.sample_rate), time, recording.start, recording.end)

    def windows_at(self, recording: Recording, time: float) -> Samples:
        """Return what `cut_windows` takes around `time` in a recording."""
        sound = partial(recording.sound, sample_rate=self.sample_rate)
        return self.cut_windows(sound, time, recording.start, recording.end)

    @property
    def context_weights(self) -> list[float]:
        """The weight of each window that `cut_windows` gives."""
        return [1.0, *self.context, *self.context]

    def cut_windows(self, sound: Callable[[float, float], Samples], time: float, start: float, end: float) -> Samples:
        """Return what a model hears at `time`, for `Model.encode_sounds`. The arguments are those of `cut`.

        The shape is (1, samples). With `context` it is (1, windows, samples), and the moment's own window comes first.
        """
        if not self.context:
            return self.cut(sound, time, start, end)[None]
        steps = range(1, len(self.context) + 1)
        offsets = [0, *steps, *(-step for step in steps)]
        return np.stack([self.cut(sound, time + offset * self.window, start, end) for offset in offsets])[None]

    def cut(self, sound: Callable[[float, float], Samples], time: float, start: float, end: float) -> Samples:
        """Return `window_samples` of sound around `time`.

        Padding with silence would make it a different sound. So the window is moved inside the sound, and a sound
        that is too short is repeated. A stack of several frames needs its sound on time, so there the window stays put.

        Args:
            sound: Gives the samples between two times, at `sample_rate`.
            time: The middle of the window, in seconds.
            start: The time at which the sound begins.
            end: The time at which it ends.
        """
        first, length = time - self.window / 2, self.window_samples / self.sample_rate
        if self.frames == 1:
            length = min(length, end - start)
            first = min(max(first, start), end - length)
        return np.resize(sound(first, first + length), self.window_samples)

    def fit(self, stack: Pixels, keep_shape: bool = False) -> Pixels:
        """Resize (frames, height, width, 3) to (frames, 3, picture_size, picture_size).

        With `keep_shape`, a panorama becomes a row of such squares, so that it is not squeezed beyond recognition.
        """
        height, width = stack.shape[1:3]
        across, down = (
            min(int(np.ceil(ratio / _MOST_SQUEEZE)), _MOST_SQUARES) if keep_shape else 1
            for ratio in (width / height, height / width)
        )
        size = (across * self.picture_size, down * self.picture_size)
        # The width goes first, as in the ONNX graph. Left to itself, Pillow chooses the order by shape and version.
        narrowed = (Image.fromarray(frame).resize((size[0], height), Image.Resampling.BILINEAR) for frame in stack)
        resized = [frame.resize(size, Image.Resampling.BILINEAR) for frame in narrowed]
        return np.array(resized).transpose(0, 3, 1, 2)


def is_silent(window: Samples) -> bool:
    """Return whether a window is digital silence, as opposed to a quiet room. Any context after it is ignored."""
    return float(np.atleast_2d(window)[0].std()) < SILENCE
