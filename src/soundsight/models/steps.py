"""Causal embeddings for each time step of a recording. `embed` and `Model.stream` both feed a `Stepper`."""

import math
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice, takewhile
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from soundsight.errors import SoundsightError
from soundsight.media import Frame
from soundsight.media.types import Pixels, Samples, Times
from soundsight.models.devices import fast_precision
from soundsight.models.encode import batched
from soundsight.models.follower import EventFollower, HeardEvent, Kinds, Probabilities
from soundsight.models.inputs import is_silent
from soundsight.models.network import EncoderOutput, Kept, Stack
from soundsight.models.recent import ROUNDING, RecentFrames, RecentSound

if TYPE_CHECKING:
    from soundsight.models.model import Model

Embeddings = NDArray[np.float32]

RATE_WITHOUT_FRAMES = 10.0
_SLACK = 0.1  # seconds
_ARRAYS = ("times", "pictures", "sounds", "sound_features")


@dataclass(frozen=True, eq=False)
class Timesteps:
    """The embeddings of a recording, or of a stretch of one. Row i depends on nothing that comes after `times[i]`.

    Attributes:
        times: (steps,), in seconds.
        pictures: (steps, 128), of unit length, or None if the recording has no picture.
        sounds: (steps, 128), of unit length, or None if it has no sound.
        sound_features: (steps, width): sound features that were not trained against pictures, or None if there are
            none.
        kinds: The (steps,) probabilities of each taught kind, by its label.
        events: The events that have ended. Only a `contact` model gives any.
    """

    times: Times
    pictures: Embeddings | None
    sounds: Embeddings | None
    sound_features: Embeddings | None
    kinds: dict[str, Probabilities] = field(default_factory=dict)
    events: list[HeardEvent] = field(default_factory=list)

    @staticmethod
    def join(parts: Iterable["Timesteps"]) -> "Timesteps":
        """Put together one or more successive stretches, such as a stream returns."""
        if not (parts := list(parts)):
            raise SoundsightError("There is nothing to join. Give at least one result of `push` or `finish`.")
        first = parts[0]
        names = [name for name in _ARRAYS if getattr(first, name) is not None]
        arrays = {name: np.concatenate([getattr(part, name) for part in parts]) for name in names}
        kinds = {label: np.concatenate([part.kinds[label] for part in parts]) for label in first.kinds}
        return replace(first, **arrays, kinds=kinds, events=[event for part in parts for event in part.events])

    def resized(self, rows: int) -> "Timesteps":
        """Return a copy whose arrays are cut to `rows`, or filled up to it with zeros.

        Filling one takes far less memory than keeping many small results, which fragment the heap between tensors.
        """

        def copy(values: np.ndarray) -> Any:
            resized = np.zeros((rows, *values.shape[1:]), values.dtype)
            resized[: len(values)] = values[:rows]
            return resized

        arrays = {name: copy(own) for name in _ARRAYS if (own := getattr(self, name)) is not None}
        kinds = {label: copy(own) for label, own in self.kinds.items()}
        return replace(self, **arrays, kinds=kinds, events=list(self.events))

    def arrays(self) -> dict[str, Times | Embeddings]:
        """Return the arrays that are not None, by name. That of a kind is `p_` and its label."""
        named = {name: values for name in _ARRAYS if (values := getattr(self, name)) is not None}
        return named | {f"p_{label}": values for label, values in self.kinds.items()}


class _Step(NamedTuple):
    """A step whose inputs have arrived. Its `probabilities` are None unless they come from events."""

    time: float
    stack: Stack
    frames: list[Pixels]
    window: Samples | None
    probabilities: Probabilities | None


class Stepper:
    """Takes the frames and the sound of a recording as they come, and embeds each step once its inputs are there.

    It keeps only what later steps need. The results do not depend on how the recording is cut into pieces.

    Args:
        model: The model to run.
        steps: The times of the steps, in rising order. None gives a step for each frame.
        has_picture: Whether frames will come.
        has_sound: Whether samples will come.
        kinds: The taught kinds to give probabilities for, if any.
        start: The time at which the recording begins.

    Attributes:
        frames: The recent frames, or None without a picture.
        sound: The recent sound, or None without any.
        follower: What finds the events, or None without sound or a `contact` model.
    """

    def __init__(
        self,
        model: "Model",
        steps: Iterator[float] | None,
        has_picture: bool,
        has_sound: bool,
        kinds: Kinds | None = None,
        start: float = 0.0,
    ) -> None:
        self._model, self._inputs, self._steps, self._kinds = model, model.inputs, steps, kinds
        self.frames = RecentFrames(model.inputs) if has_picture else None
        self.sound = sound = RecentSound(model.inputs.sample_rate, start) if has_sound else None
        follows = model.inputs.task.compares_timing
        self.follower = EventFollower(model, self.frames, sound, kinds, start) if sound and follows else None
        self._look_back = self.follower.look_back if self.follower else model.inputs.span
        self._offsets = model.inputs.frame_times(0) - model.inputs.frame_times(0)[-1]
        self._due = deque(islice(steps or (), 1))
        self._waiting: list[_Step] = []
        self._events: list[HeardEvent] = []
        self._kept: Kept = {}
        self._empty = self._no_steps()

    @property
    def waiting(self) -> int:
        """The number of steps that `take` would return."""
        return len(self._waiting)

    def add_frame(self, frame: Frame) -> None:
        """Take the next frame, at any size. Its pixels must not change afterwards."""
        assert self.frames is not None
        self.frames.add(frame)
        if self._steps is None:
            self._due.append(frame.time)
        self._advance()

    def add_samples(self, samples: Samples) -> None:
        """Take the next mono samples, at the model's sample rate."""
        assert self.sound is not None
        self.sound.add(samples)
        self._advance()

    def finish(self, end: float = math.inf) -> None:
        """Complete the steps before `end`, with the last frame and with silence."""
        if self.frames is None or self.frames:  # there are no steps if no frame ever came
            for time in takewhile(lambda time: time < end - ROUNDING, chain(self._due, self._steps or ())):
                self._cut(time)
        if self.follower:
            self._events += self.follower.advance(math.inf)

    def take(self) -> Timesteps:
        """Encode and return the steps whose inputs have arrived since the last call, with the events that are over."""
        parts = [self._encode(steps) for steps in batched(self._waiting, self._model.batch_size)]
        result = Timesteps.join([replace(self._empty, events=self._events), *parts])
        self._waiting, self._events = [], []
        return result

    def _no_steps(self) -> Timesteps:
        """Return a result of no rows, with the widths of a blank step's. That also warms the encoders up."""
        inputs = self._inputs
        black = np.zeros((3, inputs.picture_size, inputs.picture_size), np.uint8)
        silence = np.zeros(inputs.window_samples, np.float32) if self.sound else None
        step = _Step(0, (-1,) * inputs.frames, [black] * inputs.frames, silence, self._heard_kinds())
        return self._encode([step]).resized(0)

    def _heard_kinds(self) -> Probabilities | None:
        return self.follower.probabilities if self.follower else None

    def _advance(self) -> None:
        sides = [side for side in (self.frames, self.sound) if side is not None]
        reached = min(side.reached for side in sides)
        while self._due and self._due[0] <= reached:
            self._cut(self._due.popleft())
            self._due.extend(islice(self._steps or (), 1))
        if math.isfinite(reached):
            if self.follower:  # a little behind, since a step may yet come at the very time that was reached
                self._events += self.follower.advance(reached - _SLACK)
            for side in sides:
                side.forget_before(reached - self._look_back - 2 * _SLACK)

    def _cut(self, time: float) -> None:
        """Set aside the inputs of the step at `time`."""
        frames, sound, size = self.frames, self.sound, self._inputs.window_samples
        stack = frames.numbers_at(time + self._offsets) if frames else ()
        pixels = [frames.fitted(number) for number in stack] if frames else []
        window = sound.read(sound.heard_by(time) - size, size) if sound else None
        if self.follower:
            self._events += self.follower.advance(time)
        self._waiting.append(_Step(time, stack, pixels, window, self._heard_kinds()))

    def _encode(self, steps: Sequence[_Step]) -> Timesteps:
        model, pictures, sounds = self._model, None, None
        with torch.no_grad(), fast_precision(model.device):
            if self.frames is not None:
                used = {
                    number: pixels for step in steps for number, pixels in zip(step.stack, step.frames, strict=True)
                }
                frames = {number: torch.from_numpy(pixels).to(model.device) for number, pixels in used.items()}
                pictures = model.picture_encoder.forward_overlapping(frames, [step.stack for step in steps], self._kept)
            if windows := [step.window for step in steps if step.window is not None]:
                sounds = model.sound_encoder.forward_at_end(torch.from_numpy(np.stack(windows)).to(model.device))
        seen, heard = (output and _to_array(F.normalize(output.embedding.float())) for output in (pictures, sounds))
        features = None if sounds is None or sounds.features is None else _to_array(sounds.features)
        kinds = {}
        if self._kinds:
            kinds = dict(zip(self._kinds.labels, self._probabilities(steps, sounds, pictures).T, strict=True))
        return Timesteps(np.array([step.time for step in steps], float), seen, heard, features, kinds)

    def _probabilities(
        self, steps: Sequence[_Step], sounds: EncoderOutput | None, pictures: EncoderOutput | None
    ) -> Probabilities:
        """Return (steps, kinds): those of the events, or for a scene model those of each step's own window."""
        assert self._kinds
        if sounds is None:
            return np.full((len(steps), len(self._kinds.labels)), np.nan, np.float32)
        if self.follower:
            return np.array([step.probabilities for step in steps])
        is_audible = np.array([step.window is not None and not is_silent(step.window) for step in steps])
        return self._kinds.probabilities(sounds, pictures) * is_audible[:, None]


def _to_array(values: torch.Tensor) -> Embeddings:
    return values.float().cpu().numpy()
