"""What an index holds for a recording: a row of vectors for each of its moments, on each side."""

from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from soundsight.data.recording import Recording
from soundsight.data.video import Video
from soundsight.models.model import Model
from soundsight.models.network import Code
from soundsight.models.timeline import (
    Times,
    encode_blanks,
    encode_pictures,
    encode_sounds,
    moments_to_index,
    time_of_a_second,
)

Modality = Literal["frames", "sounds"]
MODALITIES: tuple[Modality, ...] = ("frames", "sounds")


class Vectors(NamedTuple):
    times: Tensor  # float64 (rows,)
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
    times = moments_to_index(model, recording)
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
    parts = (part for code in encode_blanks(model, 1) for part in _vectors(np.zeros(1), code))
    return time_of_a_second(model), sum(part.nbytes for part in parts if part is not None)


def _vectors(times: Times, code: Code) -> Vectors:
    unit = code._replace(cells=None).map(lambda part: F.normalize(part).half().cpu())
    return Vectors(torch.from_numpy(times), unit.embedding, unit.features)
