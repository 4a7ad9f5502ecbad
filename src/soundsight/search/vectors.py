"""What an index holds for a recording: a row of vectors for each second, on each side."""

from collections.abc import Callable, Sequence
from time import perf_counter
from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from soundsight.data.recording import Recording
from soundsight.data.video import Video
from soundsight.models.model import Model
from soundsight.models.network import Code
from soundsight.models.timeline import Times, encode_pictures, encode_sounds, moments

Modality = Literal["frames", "sounds"]
MODALITIES: tuple[Modality, ...] = ("frames", "sounds")

_TRIAL_SECONDS = 4


class Vectors(NamedTuple):
    times: Tensor  # float64 (rows,): the middle of each second
    embeddings: Tensor  # float16 (rows, width), of unit length
    features: Tensor | None = None  # the same, of another width

    @property
    def rows(self) -> int:
        return len(self.times)

    def take(self, rows: slice | Tensor) -> "Vectors":
        return Vectors._make(None if part is None else part[rows] for part in self)


def concatenate(pieces: Sequence[Vectors]) -> Vectors:
    return Vectors._make(None if parts[0] is None else torch.cat(parts) for parts in zip(*pieces, strict=True))


def embed(
    model: Model, video: Video, recording: Recording, advance: Callable[[float], None], work: float
) -> dict[Modality, Vectors]:
    """The sides that `video` has rows for. `advance` hears of `work` in all, a batch at a time."""
    times = moments(video.start, video.end)
    pictures, sounds = encode_pictures(model, recording, times), encode_sounds(model, recording, times)
    pieces: dict[Modality, list[Vectors]] = {"frames": [], "sounds": []}
    for some in np.split(times, range(model.batch_size, len(times), model.batch_size)):
        if video.has_picture:
            pieces["frames"].append(_vectors(some, next(pictures)[0]))
        if video.has_sound:
            code, audible = next(sounds)
            pieces["sounds"].append(_vectors(some, code).take(torch.tensor(audible)))
        advance(work * len(some) / len(times))
    return {side: concatenate(own) for side, own in pieces.items() if any(piece.rows for piece in own)}


def cost_of_a_second(model: Model) -> tuple[float, float]:
    """The time and the bytes that a second of footage takes, from a trial on blanks."""
    inputs = model.inputs
    stack = np.zeros((inputs.frames, 3, inputs.picture_size, inputs.picture_size), np.uint8)
    window = np.zeros(inputs.window_samples, np.float32)
    first = model.encode_stacks([stack]), model.encode_windows([window])  # loads the sides, so it is not timed
    size = sum(part.nbytes for code in first for part in _vectors(np.zeros(1), code) if part is not None)
    began = perf_counter()
    model.encode_stacks([stack] * _TRIAL_SECONDS).embedding.cpu()
    model.encode_windows([window] * _TRIAL_SECONDS).embedding.cpu()
    return (perf_counter() - began) / _TRIAL_SECONDS, size


def _vectors(times: Times, code: Code) -> Vectors:
    unit = code._replace(cells=None).map(lambda part: F.normalize(part).half().cpu())
    return Vectors(torch.from_numpy(times), unit.embedding, unit.features)
