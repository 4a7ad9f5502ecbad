"""From recordings to their rows of vectors."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, Self

import torch
import torch.nn.functional as F

from soundsight.data.recording import Recording, Sampling
from soundsight.data.video import Video
from soundsight.data.visits import Advance
from soundsight.media.types import Modality
from soundsight.models.encode import (
    EncodedBatch,
    EncodeLoop,
    MomentInputs,
    cut_recording,
    encode_blanks,
    time_of_a_second,
)
from soundsight.models.model import Model
from soundsight.models.network import EncoderOutput, join
from soundsight.search.shards import MODALITIES, Vectors
from soundsight.search.sketch import SKETCH_BYTES_PER_ROW

Sides = dict[Modality, Vectors]

_BATCHES_TO_GATHER = 8
_SMALLEST = 192  # pixels; at 128, some embeddings are no longer those that a store gives


def embed(model: Model, video: Video, recording: Recording) -> Sides:
    """The sides that one file has rows for."""
    sides: Sides = {}
    with Embedder(model, lambda _, own: sides.update(own)) as embedder:
        embedder.add(video, recording)
    return sides


def sampling_for(model: Model) -> Sampling:
    """How to decode footage for `embed`. Pictures over twice the size that the model takes only cost time."""
    usual = model.inputs.task.sampling()
    return usual.model_copy(update={"short_side": min(usual.short_side, max(2 * model.inputs.picture_size, _SMALLEST))})


def cost_of_a_second(model: Model) -> tuple[float, float]:
    """The time and the bytes that a second of footage takes, from a trial on blanks."""
    return time_of_a_second(model), bytes_of_a_second(encode_blanks(model, 1))


def bytes_of_a_second(codes: Iterable[EncoderOutput]) -> int:
    """`codes` has one row from each side."""
    return sum(part.nbytes + SKETCH_BYTES_PER_ROW for code in codes for part in _stored(code) if part is not None)


class _Row(NamedTuple):
    time: float
    place: int  # of its output, among those of its modality that are waiting to be delivered


class Embedder:
    """Embeds many files, and lets short ones share batches. `deliver` gets each file, in the order they were added."""

    def __init__(self, model: Model, deliver: Callable[[Video, Sides], None]) -> None:
        self._model, self._deliver = model, deliver
        self._begin()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._finish()  # after an error or Ctrl-C too, since only whole files are waiting

    def add(self, video: Video, recording: Recording | None, advance: Advance = lambda share: None) -> None:
        """`recording` may be deleted once this returns."""
        rows: dict[Modality, list[_Row]] = {"frames": [], "sounds": []}
        if recording:
            self._keep(self._loop.feed(self._moments(video, recording, rows, advance)))
        self._waiting.append((video, {side: own for side, own in rows.items() if own}))
        if max(len(self._waiting), *self._counts.values()) >= _BATCHES_TO_GATHER * self._model.batch_size:
            self._finish()

    def _begin(self) -> None:
        model = self._model
        self._loop = EncodeLoop(model.encode_stacks, model.encode_sounds, model.batch_size)
        self._waiting: list[tuple[Video, dict[Modality, list[_Row]]]] = []
        self._counts = dict.fromkeys(MODALITIES, 0)
        self._outputs: dict[Modality, list[EncoderOutput]] = {side: [] for side in MODALITIES}

    def _moments(
        self, video: Video, recording: Recording, rows: dict[Modality, list[_Row]], advance: Advance
    ) -> Iterator[MomentInputs]:
        """Yield what is to be encoded of one file, and add to `rows` where its outputs will be. Silence has no row."""
        inputs, counts = self._model.inputs, self._counts
        times = inputs.task.index_times(recording).tolist()
        moments = cut_recording(inputs, recording, times * video.has_picture, times * video.has_sound)
        for time, moment in zip(times, moments, strict=False):  # a file with neither picture nor sound has no moments
            counts["frames"] += moment.stack is not None
            if video.has_picture:
                rows["frames"].append(_Row(time, counts["frames"] - 1))
            if is_audible := moment.is_audible:
                rows["sounds"].append(_Row(time, counts["sounds"]))
                counts["sounds"] += 1
            yield moment if is_audible else moment._replace(windows=None)
            advance(1 / len(times))

    def _keep(self, batches: Iterable[EncodedBatch[EncoderOutput]]) -> None:
        for _, *outputs in batches:
            for side, output in zip(MODALITIES, outputs, strict=True):
                self._outputs[side] += [_stored(output)] if output else []

    def _finish(self) -> None:
        waiting, outputs = self._waiting, self._outputs
        try:
            self._keep(self._loop.flush() if waiting else ())
        finally:
            self._begin()
        joined = {side: join(own) for side, own in outputs.items() if own}
        for video, sides in waiting:
            self._deliver(video, {side: _vectors(rows, joined[side]) for side, rows in sides.items()})


def _stored(code: EncoderOutput) -> EncoderOutput:
    return code._replace(cells=None).map(lambda part: F.normalize(part).half().cpu())


def _vectors(rows: list[_Row], codes: EncoderOutput) -> Vectors:
    own = codes.take([row.place for row in rows])
    return Vectors(torch.tensor([row.time for row in rows], dtype=torch.float64), own.embedding, own.features)
