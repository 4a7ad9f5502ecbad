"""`embed`: what a model makes of each step of an episode, from the past alone."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import torch.nn.functional as F
from numpy.typing import ArrayLike, NDArray

from soundsight import progress
from soundsight.analysis.reading import open_clip
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.media import Clip, Decoder, Frame
from soundsight.media.types import Pixels, Samples
from soundsight.media.writing import refuse_foreign_file, write_arrays
from soundsight.models.inputs import Inputs, Times
from soundsight.models.model import Model, batched, load
from soundsight.models.network import Code

Rows = NDArray[np.float32]

MOST_STEPS = 10_000_000
_RESAMPLER_REACH = 0.003  # seconds: a resampled value draws on what follows it, so sound stops this much early
_ROUNDING = 0.001  # seconds: some containers keep times no finer
_RATE_WITHOUT_FRAMES = 10.0


@dataclass(frozen=True, eq=False)
class Timesteps:
    """Row i owes nothing to anything after `times[i]`. A side that the recording lacks is None."""

    times: Times  # (steps,)
    pictures: Rows | None  # (steps, 128), of unit length
    sounds: Rows | None
    sound_features: Rows | None  # (steps, any): what it sounds like, owing nothing to the pictures

    def arrays(self) -> dict[str, Times | Rows]:
        return {name: values for name, values in vars(self).items() if values is not None}


def embed(
    video: PathLike | Clip,
    model: PathLike | Model,
    out: PathLike | None = None,
    *,
    rate: float | None = None,
    times: ArrayLike | None = None,
    sound: PathLike | None = None,
    channel: int | None = None,
    offset: float = 0.0,
    fps: float | None = None,
    device: str = "auto",
) -> Timesteps:
    """Embed the windows that end at `times`, or `rate` times a second, or at each frame. `out` is an .npz file."""
    clip, path = open_clip(video, sound, channel, offset, fps), None if out is None else Path(out)
    steps = _steps(clip, rate, times)
    if path:
        if path.suffix.lower() != ".npz":
            raise SoundsightError(f"{path}: the embeddings are NumPy arrays. End --out with .npz.")
        refuse_foreign_file(path)
    model = load(model, device)
    if model.inputs.events:
        model.warn_unless_fit("its embeddings may say little", clip.frame_rate)
    pictures = sounds = features = None
    with progress.track("Embedding", len(steps) * (clip.has_picture + clip.has_sound)) as advance:

        def collect(codes: Iterable[Code]) -> tuple[Rows, Rows | None]:
            embeddings, described = [], []
            for code in codes:
                embeddings.append(F.normalize(code.embedding).cpu().numpy())
                described += [] if code.features is None else [code.features.cpu().numpy()]
                advance(len(code.embedding))
            return np.concatenate(embeddings), np.concatenate(described) if described else None

        if clip.has_picture:
            stacks = _stacks(clip, model.inputs, steps)
            pictures, _ = collect(map(model.encode_stacks, batched(stacks, model.batch_size)))
        if clip.has_sound:
            windows = _windows(clip, model.inputs, steps)
            sounds, features = collect(map(model.encode_windows, batched(windows, model.batch_size)))
    result = Timesteps(steps, pictures, sounds, features)
    if path:
        write_arrays(path, **result.arrays())
    return result


def _steps(clip: Clip, rate: float | None, times: ArrayLike | None) -> Times:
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
    """In one pass. The last frame of each stack is the one that is shown at its step."""
    before = (np.arange(inputs.frames) - inputs.frames + 1) / inputs.frame_rate
    with Decoder(clip.source, None, inputs.sampling().short_side, inputs.sample_rate) as decoder:
        frames = (piece for piece in decoder if isinstance(piece, Frame))
        recent, coming = deque([next(frames)]), next(frames, None)
        fitted: dict[float, Pixels] = {}
        for step in steps:
            wanted = step + before + _ROUNDING / 2
            while coming is not None and coming.time <= wanted[-1]:
                recent.append(coming)
                coming = next(frames, None)
                while len(recent) > 1 and recent[1].time <= wanted[0]:
                    fitted.pop(recent.popleft().time, None)
            chosen = [recent[max(n - 1, 0)] for n in np.searchsorted([f.time for f in recent], wanted, "right")]
            fitted |= {f.time: inputs.fit(f.pixels[None])[0] for f in chosen if f.time not in fitted}
            yield np.stack([fitted[frame.time] for frame in chosen])


def _windows(clip: Clip, inputs: Inputs, steps: Times) -> Iterator[Samples]:
    rate, size = inputs.sample_rate, inputs.window_samples
    ends = np.floor((steps - _RESAMPLER_REACH) * rate).astype(int)
    # Windows overlap, so the sound is read ten seconds at a time.
    stretches = np.split(ends, np.flatnonzero(np.diff(ends // (10 * rate))) + 1)

    def cut(ends: NDArray[np.int64]) -> Iterator[Samples]:
        samples = clip.sound((ends[0] - size) / rate, ends[-1] / rate, rate)
        return (samples[first : first + size] for first in ends - ends[0])

    return chain.from_iterable(map(cut, stretches))
