"""`embed`: causal embeddings for each time step of an episode, such as a robot's policy needs."""

import math
from collections import defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import starmap, zip_longest
from pathlib import Path

import numpy as np
import torch.nn.functional as F
from numpy.typing import ArrayLike, NDArray

from soundsight import progress
from soundsight.analysis.reading import open_clip
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.media import Clip, Decoder, Frame
from soundsight.media.types import Pixels, Samples, Times
from soundsight.media.writing import refuse_foreign_file, write_arrays
from soundsight.models.devices import taking_turns
from soundsight.models.encode import MomentInputs, encode_moments
from soundsight.models.inputs import Inputs
from soundsight.models.model import Model, load

Embeddings = NDArray[np.float32]

MOST_STEPS = 10_000_000
_RESAMPLER_REACH = 0.003  # seconds: a resampled value draws on what follows it, so sound stops this much early
_ROUNDING = 0.001  # seconds: some containers keep times no finer
_RATE_WITHOUT_FRAMES = 10.0


@dataclass(frozen=True, eq=False)
class Timesteps:
    """The embeddings of one recording. Row i depends on nothing that comes after `times[i]`.

    Attributes:
        times: (steps,), in seconds.
        pictures: (steps, 128), of unit length, or None if the recording has no picture.
        sounds: (steps, 128), of unit length, or None if it has no sound.
        sound_features: (steps, width): sound features that were not trained against pictures, or None if there are
            none.
    """

    times: Times
    pictures: Embeddings | None
    sounds: Embeddings | None
    sound_features: Embeddings | None

    def arrays(self) -> dict[str, Times | Embeddings]:
        """Return the fields that are not None, by name."""
        return {name: values for name, values in vars(self).items() if values is not None}


@taking_turns()
def embed(
    video: PathLike | Clip,
    model: PathLike | Model,
    out: PathLike | None = None,
    *,
    rate: float | None = None,
    times: ArrayLike | None = None,
    sound: PathLike | None = None,
    track: int | None = None,
    channel: int | None = None,
    offset: float = 0.0,
    fps: float | None = None,
    device: str = "auto",
) -> Timesteps:
    """Embed the picture and sound at each time step of a recording, using only what came before that step.

    Args:
        video: A video file, a sound file or a clip from `read`.
        model: A model or its folder.
        out: An .npz file to write the arrays to.
        rate: Steps per second. The default is one step for each frame.
        times: The times of the steps in seconds, in rising order, in place of `rate`.
        sound: A file whose sound replaces the video's own.
        track: The one sound track to use, as for `read`.
        channel: The one sound channel to use, as for `read`.
        offset: The seconds by which the sound is late, as `sync` reports them.
        fps: The frame rate, as for `read`.
        device: A torch device such as "cpu" or "cuda", or "auto".

    Returns:
        One row of embeddings for each step.

    Raises:
        SoundsightError: If the input is unreadable or a still picture, the steps are invalid, or `out` is not an .npz
            file that may be written.
    """
    clip, path = open_clip(video, sound, channel, offset, fps, track), None if out is None else Path(out)
    steps = _steps(clip, rate, times)
    if path:
        if path.suffix.lower() != ".npz":
            raise SoundsightError(f"{path}: the embeddings are NumPy arrays. End --out with .npz.")
        refuse_foreign_file(path)
    model = load(model, device)
    if model.inputs.task.compares_timing:
        model.warn_unless_reliable("its embeddings may say little", clip.frame_rate)
    stacks = _stacks(clip, model.inputs, steps) if clip.has_picture else ()
    windows = _windows(clip, model.inputs, steps) if clip.has_sound else ()
    columns = defaultdict(list)
    with progress.track("Embedding", len(steps)) as advance:
        for moments, pictures, sounds in encode_moments(model, starmap(MomentInputs, zip_longest(stacks, windows))):
            for name, output in (("pictures", pictures), ("sounds", sounds)):
                if output:
                    columns[name].append(F.normalize(output.embedding).cpu().numpy())
            if sounds and sounds.features is not None:
                columns["features"].append(sounds.features.cpu().numpy())
            advance(len(moments))
    arrays = {name: np.concatenate(parts) for name, parts in columns.items()}
    result = Timesteps(steps, *map(arrays.get, ("pictures", "sounds", "features")))
    if path:
        write_arrays(path, **result.arrays())
    return result


def _steps(clip: Clip, rate: float | None, times: ArrayLike | None) -> Times:
    """Validate `rate` or `times`, and return the time of each step."""
    name = clip.source.path
    if clip.is_still:
        raise SoundsightError(f"{name} is one picture, with no steps in time. Give a video or a sound.")
    if times is None:
        rate = (clip.frame_rate or _RATE_WITHOUT_FRAMES) if rate is None else rate
        if not (rate > 0 and rate * clip.duration <= MOST_STEPS):
            raise SoundsightError(f"--rate is {rate:g}. Give a number above 0, for {MOST_STEPS:,} steps at most.")
        return np.arange(max(math.ceil((clip.duration - _ROUNDING) * rate), 1)) / rate
    try:
        steps = np.asarray(times, np.float64)
    except (TypeError, ValueError):
        steps = np.empty(0)
    if rate is not None or steps.ndim != 1 or not steps.size or not (np.diff(steps) >= 0).all():
        raise SoundsightError("`times` must be a list of seconds in rising order, given without `rate`.")
    if not 0 <= steps[0] <= steps[-1] <= clip.duration + 1:
        problem = f"{name} lasts {clip.duration:.2f} s, and `times` runs from {steps[0]:g} to {steps[-1]:g}."
        raise SoundsightError(f"{problem} Give seconds from the first picture.")
    return steps


def _stacks(clip: Clip, inputs: Inputs, steps: Times) -> Iterator[Pixels]:
    """Yield the stack for each step, in one pass over the video. Its last frame is the one on screen at the step."""
    with Decoder(clip.source, None, inputs.task.sampling().short_side, inputs.sample_rate) as decoder:
        frames = _RecentFrames((piece for piece in decoder if isinstance(piece, Frame)), inputs)
        for step in steps:
            yield inputs.stack_at(frames, step - inputs.frame_times(0)[-1] + _ROUNDING / 2)


class _RecentFrames:
    """Gives the frames of a stream, already resized, for times that never go back by more than one stack."""

    def __init__(self, frames: Iterator[Frame], inputs: Inputs) -> None:
        self._frames, self._inputs = frames, inputs
        self._recent, self._coming = deque([next(frames)]), next(frames, None)
        self._resized: dict[float, Pixels] = {}

    def frame_at(self, time: float) -> Pixels:
        """Return the (height, width, 3) frame that is on screen at `time`."""
        recent, earliest = self._recent, time - (self._inputs.frames - 1) / self._inputs.frame_rate - _ROUNDING
        while self._coming is not None and self._coming.time <= time:
            recent.append(self._coming)
            self._coming = next(self._frames, None)
            while len(recent) > 1 and recent[1].time <= earliest:
                self._resized.pop(recent.popleft().time, None)
        frame = next((frame for frame in reversed(recent) if frame.time <= time), recent[0])
        if frame.time not in self._resized:
            self._resized[frame.time] = self._inputs.fit(frame.pixels[None])[0]
        return self._resized[frame.time]


def _windows(clip: Clip, inputs: Inputs, steps: Times) -> Iterator[Samples]:
    """Yield the (1, samples) window of sound that ends at each step."""
    rate, size = inputs.sample_rate, inputs.window_samples
    ends = np.floor((steps - _RESAMPLER_REACH) * rate).astype(int)
    # Windows overlap, so the sound is read ten seconds at a time.
    for group in np.split(ends, np.flatnonzero(np.diff(ends // (10 * rate))) + 1):
        samples = clip.sound((group[0] - size) / rate, group[-1] / rate, rate)
        yield from (samples[None, first : first + size] for first in group - group[0])
