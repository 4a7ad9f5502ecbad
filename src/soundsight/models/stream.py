"""`Stream`: embeddings, events and taught kinds from a camera and a microphone, as their data arrive."""

import math
from collections.abc import Sequence
from itertools import count
from numbers import Real
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.typing import ArrayLike

from soundsight.errors import SoundsightError
from soundsight.media import Frame, load_image
from soundsight.media.errors import MAX_CHANNELS, MAX_FRAME_RATE, MIN_FRAME_RATE
from soundsight.media.mono import Resampler, channels_first, check_sample_rate, to_float
from soundsight.media.tensors import as_array, from_tensor
from soundsight.media.types import Pixels, Samples
from soundsight.models.devices import taking_turns
from soundsight.models.follower import HeardEvent, Kinds
from soundsight.models.queries import OneImage
from soundsight.models.recent import shrink
from soundsight.models.steps import RATE_WITHOUT_FRAMES, Stepper, Timesteps

if TYPE_CHECKING:
    from soundsight.models.model import Model

_LONGEST_LEAD = 120  # seconds for which frames or samples are kept while they wait for the other


class TaughtIndex(Protocol):
    """What a stream needs of an `Index`."""

    def kinds_for(self, model: "Model") -> Kinds:
        """Return its taught kinds, after checking that it has some and that `model` made it."""


class Stream:
    """A live recording, from `Model.stream`. `push` what arrives, and `finish` at the end.

    The first frame and the first sample are both at time 0. Only one thread may use it at a time.
    """

    def __init__(
        self, model: "Model", fps: float | None, sample_rate: int | None, rate: float | None, index: TaughtIndex | None
    ) -> None:
        if fps is None and sample_rate is None:
            raise SoundsightError("A stream needs frames or sound. Give fps, sample_rate or both.")
        for name, value in {"fps": fps, "rate": rate}.items():
            if value is not None and not (isinstance(value, Real) and MIN_FRAME_RATE <= value <= MAX_FRAME_RATE):
                raise SoundsightError(f"{name} is {value!r}. Give a number from {MIN_FRAME_RATE} to {MAX_FRAME_RATE}.")
        if sample_rate is not None:
            check_sample_rate(sample_rate)
        if index is not None and not hasattr(index, "kinds_for"):
            raise SoundsightError(f"The index is {index!r}. Open it first, with soundsight.open_index.")
        if model.inputs.task.compares_timing:
            model.warn_unless_reliable("its embeddings may say little", fps)
        self._fps, self._sample_rate = float(fps or 0), int(sample_rate or 0)
        self._short_side = model.inputs.task.sampling().short_side
        self._resampler = Resampler(self._sample_rate, model.inputs.sample_rate)
        rate = rate or (None if fps else RATE_WITHOUT_FRAMES)
        steps = (number / float(rate) for number in count()) if rate else None
        self._stepper = Stepper(model, steps, bool(fps), bool(sample_rate), index.kinds_for(model) if index else None)
        self._frame_count, self._last_frame = 0, -math.inf
        self._sample_count = self._channels = 0
        self._is_finished = False

    @property
    def ongoing(self) -> HeardEvent | None:
        """The event that has begun and has not been returned yet, with its end and its kinds so far, or None."""
        return self._stepper.follower.ongoing if self._stepper.follower else None

    @taking_turns()
    def push(
        self,
        frames: OneImage | Sequence[OneImage] | None = None,
        samples: ArrayLike | None = None,
        *,
        times: ArrayLike | None = None,
    ) -> Timesteps:
        """Take the next frames, the next samples or both. They need not cover the same time, and may be empty.

        Args:
            frames: One RGB image, or a list or an array of several.
            samples: (n,) or (n, channels). The channels are averaged.
            times: The time of each frame in seconds on the sound's clock, for a camera that drops frames or drifts.
                By default each comes 1 / fps after the last.

        Returns:
            The steps for which both picture and sound have now arrived, and the events that are now over.

        Raises:
            SoundsightError: If an argument is invalid, the stream has finished, or the picture or the sound is two
                minutes ahead of the other already. The stream is then as it was.
        """
        self._require_unfinished()
        pictures, (mono, channels) = self._pictures(frames), self._mono(samples)
        stamps = self._times(times, len(pictures))
        self._require_small_lead(bool(pictures), bool(len(mono)))
        if len(mono):
            self._sample_count, self._channels = self._sample_count + len(mono), channels
            for piece in self._resampler.push(mono):
                self._stepper.add_samples(piece)
        for time, pixels in zip(stamps, pictures, strict=True):
            self._frame_count, self._last_frame = self._frame_count + 1, time
            self._stepper.add_frame(Frame(time, pixels))
        return self._stepper.take()

    @taking_turns()
    def finish(self) -> Timesteps:
        """End the recording, and return the steps and events that are left. Sound that never came counts as silence."""
        self._require_unfinished()
        self._is_finished = True
        end = max(self._ends)
        if sound := self._stepper.sound:
            for piece in self._resampler.finish():
                self._stepper.add_samples(piece)
            self._stepper.add_samples(np.zeros(max(round(end * sound.rate) - sound.end, 0), np.float32))
        self._stepper.finish(end)
        return self._stepper.take()

    @property
    def _ends(self) -> tuple[float, float]:
        """The times up to which the picture and the sound have been pushed."""
        picture = self._time_of(self._frame_count) if self._fps else 0.0
        return picture, self._sample_count / self._sample_rate if self._sample_rate else 0.0

    def _time_of(self, number: int) -> float:
        """Return the time of a frame that is still to come, if it has no time of its own."""
        drift = self._last_frame - (self._frame_count - 1) / self._fps if self._frame_count else 0.0
        return number / self._fps + drift

    def _pictures(self, frames: OneImage | Sequence[OneImage] | None) -> list[Pixels]:
        if (given := from_tensor(frames)) is None:
            return []
        if not self._fps:
            raise SoundsightError("This stream has no picture. Give `stream` the frame rate as fps.")
        is_several = isinstance(given, list | tuple) or len(getattr(given, "shape", ())) == 4
        return [shrink(load_image(frame), self._short_side) for frame in (given if is_several else [given])]

    def _mono(self, samples: ArrayLike | None) -> tuple[Samples, int]:
        """Return the mean of the channels, and their number."""
        if samples is not None and not self._sample_rate:
            raise SoundsightError("This stream has no sound. Give `stream` the rate of the samples as sample_rate.")
        if samples is None or not (given := as_array(samples)).size:
            return np.zeros(0, np.float32), self._channels
        channels = channels_first(given)
        if given.ndim == 2 and given.shape[1] <= MAX_CHANNELS:  # a short piece may have fewer samples than channels
            channels = given if given.shape[0] == self._channels != given.shape[1] else given.T
        if self._channels not in (0, len(channels)):
            problem = f"The samples have the shape {given.shape}, and the stream has had {self._channels} channel(s)."
            raise SoundsightError(f"{problem} Give (n, channels).")
        return to_float(channels).mean(0), len(channels)

    def _times(self, times: ArrayLike | None, frames: int) -> list[float]:
        if times is None:
            return [self._time_of(self._frame_count + number) for number in range(frames)]
        try:
            stamps = as_array(times, np.float64).ravel()
        except (TypeError, ValueError):
            stamps = np.full(1, np.nan)
        rises = (np.diff(stamps, prepend=self._last_frame) > 0).all() and (stamps >= 0).all()
        latest = max(self._ends) + _LONGEST_LEAD + frames / (self._fps or 1)
        if len(stamps) != frames or not rises or (stamps > latest).any():
            raise SoundsightError("`times` must have a rising time for each frame, in seconds from the stream's start.")
        return stamps.tolist()

    def _require_small_lead(self, has_frames: bool, has_samples: bool) -> None:
        picture, sound = self._ends
        is_ahead = abs(picture - sound) > _LONGEST_LEAD and self._fps and self._sample_rate
        if is_ahead and (has_frames, has_samples) == (picture > sound, sound > picture):
            problem = f"The stream has {picture:.0f} s of picture and {sound:.0f} s of sound, and a step needs both."
            raise SoundsightError(f"{problem} Push the other, or leave out fps or sample_rate if there is none.")

    def _require_unfinished(self) -> None:
        if self._is_finished:
            raise SoundsightError("This stream has finished. Begin another with `model.stream`.")
