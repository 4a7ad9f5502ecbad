"""Turning recordings into the vectors that an index stores: one row for each moment of each modality."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager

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
    measure_encoding_time,
)
from soundsight.models.model import Model
from soundsight.models.network import EncoderOutput, join
from soundsight.search.shards import MODALITIES, Vectors
from soundsight.search.sketch import SKETCH_BYTES_PER_ROW

FileVectors = dict[Modality, Vectors]
_Row = tuple[float, int]  # a moment's time, and the position of its output among those waiting to be delivered

_BATCHES_TO_GATHER = 8
_SMALLEST = 192  # pixels; at 128, some embeddings are no longer those that a store gives


def embed(model: Model, video: Video, recording: Recording) -> FileVectors:
    """Return the vectors of one file. A modality for which it has no rows is left out."""
    vectors: FileVectors = {}
    with Embedder(model, lambda _, own: vectors.update(own)) as embedder:
        embedder.add(video, recording)
    return vectors


def sampling_for(model: Model) -> Sampling:
    """Return how to decode footage for indexing. Pictures over twice the model's input size only cost time."""
    usual = model.inputs.task.sampling()
    return usual.model_copy(update={"short_side": min(usual.short_side, max(2 * model.inputs.picture_size, _SMALLEST))})


def cost_of_a_second(model: Model) -> tuple[float, float]:
    """Return the seconds and the bytes that indexing a second of footage takes, measured on blank inputs."""
    return measure_encoding_time(model), index_bytes_per_second(encode_blanks(model, 1))


def index_bytes_per_second(outputs: Iterable[EncoderOutput]) -> int:
    """Return the bytes that an index stores for a second, given one output row from each encoder."""
    return sum(part.nbytes + SKETCH_BYTES_PER_ROW for output in outputs for part in _stored(output) if part is not None)


class Embedder(AbstractContextManager["Embedder"]):
    """Embeds many files, and lets short ones share batches.

    `deliver` is called with each file and its vectors, in the order in which the files were added. Use it as a context
    manager, so that the last files are delivered too.
    """

    def __init__(self, model: Model, deliver: Callable[[Video, FileVectors], None]) -> None:
        self._model, self._deliver = model, deliver
        self._begin()

    def __exit__(self, *_: object) -> None:
        self._finish()  # after an error or Ctrl-C too, since only whole files are waiting

    def add(self, video: Video, recording: Recording | None, advance: Advance = lambda share: None) -> None:
        """Queue one file, and call `advance` with each fraction of it that is done.

        `recording` is None for a file that could not be read. It may be deleted once this returns.
        """
        rows: dict[Modality, list[_Row]] = {"frames": [], "sounds": []}
        if recording:
            self._collect(self._loop.feed(self._moments(video, recording, rows, advance)))
        self._waiting.append((video, {modality: own for modality, own in rows.items() if own}))
        if max(len(self._waiting), *self._counts.values()) >= _BATCHES_TO_GATHER * self._model.batch_size:
            self._finish()

    def _begin(self) -> None:
        model = self._model
        self._loop = EncodeLoop(model.encode_stacks, model.encode_sounds, model.batch_size)
        self._waiting: list[tuple[Video, dict[Modality, list[_Row]]]] = []
        self._counts = dict.fromkeys(MODALITIES, 0)
        self._outputs: dict[Modality, list[EncoderOutput]] = {modality: [] for modality in MODALITIES}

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
                rows["frames"].append((time, counts["frames"] - 1))
            if is_audible := moment.is_audible:
                rows["sounds"].append((time, counts["sounds"]))
                counts["sounds"] += 1
            yield moment if is_audible else moment._replace(windows=None)
            advance(1 / len(times))

    def _collect(self, batches: Iterable[EncodedBatch[EncoderOutput]]) -> None:
        for _, *outputs in batches:
            for modality, output in zip(MODALITIES, outputs, strict=True):
                self._outputs[modality] += [_stored(output)] if output else []

    def _finish(self) -> None:
        """Encode what is left, deliver every waiting file, and start afresh."""
        waiting, outputs = self._waiting, self._outputs
        try:
            self._collect(self._loop.flush() if waiting else ())
        finally:
            self._begin()
        joined = {modality: join(own) for modality, own in outputs.items() if own}
        for video, vectors in waiting:
            self._deliver(video, {modality: _vectors(rows, joined[modality]) for modality, rows in vectors.items()})


def _stored(output: EncoderOutput) -> EncoderOutput:
    """Return `output` as an index stores it: without cells, of unit length, and in float16 on the CPU."""
    return output._replace(cells=None).map(lambda part: F.normalize(part).half().cpu())


def _vectors(rows: list[_Row], outputs: EncoderOutput) -> Vectors:
    own = outputs.take([position for _, position in rows])
    return Vectors(torch.tensor([time for time, _ in rows], dtype=torch.float64), own.embedding, own.features)
