"""Turning recordings into the vectors that an index stores: one row for each moment of each modality."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load, save

from soundsight.data.checkpoints import Checkpoints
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
from soundsight.models.tasks import IndexSchedule
from soundsight.search.shards import MODALITIES, Vectors, concatenate
from soundsight.search.sketch import SKETCH_BYTES_PER_ROW

FileVectors = dict[Modality, Vectors]
_Row = tuple[float, int]  # a moment's time, and the position of its output among those waiting to be delivered
_Rows = dict[Modality, list[_Row]]

_BATCHES_TO_GATHER = 8
_MOMENTS_PER_PIECE = 512  # a longer video is embedded in pieces, of which a kill loses only one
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
    manager, so that the last files are delivered too. If `checkpoints` is a folder, the work on a long file is saved
    there as it goes on, and taken up from there. The caller deletes it once the vectors are safe.
    """

    def __init__(
        self, model: Model, deliver: Callable[[Video, FileVectors], None], checkpoints: Path | None = None
    ) -> None:
        self._model, self._deliver, self._checkpoints = model, deliver, checkpoints
        self._begin()

    def __exit__(self, *_: object) -> None:
        self._finish()  # after an error or Ctrl-C too, since only whole files are waiting

    def add(self, video: Video, recording: Recording | None, advance: Advance = lambda share: None) -> None:
        """Queue one file, and call `advance` with each fraction of it that is done.

        `recording` is None for a file that could not be read. It may be deleted once this returns.
        """
        schedule = self._model.inputs.task.index_schedule(recording) if recording else IndexSchedule(np.empty(0))
        times = schedule.times.tolist()

        def step(moments: float) -> None:
            advance(moments / len(times))

        if recording and len(times) > _MOMENTS_PER_PIECE:
            self._finish()
            self._deliver(video, _with_ends(self._embed_in_pieces(video, recording, times, step), schedule))
            return
        self._waiting.append((video, self._feed(video, recording, times, step) if recording else {}, schedule))
        if max(len(self._waiting), *self._counts.values()) >= _BATCHES_TO_GATHER * self._model.batch_size:
            self._finish()

    def _embed_in_pieces(self, video: Video, recording: Recording, times: list[float], step: Advance) -> FileVectors:
        """Return the vectors of a long file. They are the same whether or not some pieces come from checkpoints."""
        settings = self._model.card.fingerprint, _MOMENTS_PER_PIECE, video.reader, video.frame_count, times
        checkpoints = self._checkpoints and Checkpoints(self._checkpoints, video, *settings)
        pieces = [_from_bytes(data) for data in checkpoints.load()] if checkpoints else []
        step(min(len(pieces) * _MOMENTS_PER_PIECE, len(times)))
        for first in range(len(pieces) * _MOMENTS_PER_PIECE, len(times), _MOMENTS_PER_PIECE):
            rows = self._feed(video, recording, times[first : first + _MOMENTS_PER_PIECE], step)
            pieces.append(_vectors(rows, self._flush()))
            if checkpoints:
                checkpoints.save(_to_bytes(pieces[-1]))
        by_modality = {modality: [piece[modality] for piece in pieces if modality in piece] for modality in MODALITIES}
        return {modality: concatenate(own) for modality, own in by_modality.items() if own}

    def _feed(self, video: Video, recording: Recording, times: list[float], step: Advance) -> _Rows:
        rows: _Rows = {"frames": [], "sounds": []}
        self._collect(self._loop.feed(self._moments(video, recording, times, rows, step)))
        return rows

    def _begin(self) -> None:
        model = self._model
        self._loop = EncodeLoop(model.encode_stacks, model.encode_sounds, model.batch_size)
        self._waiting: list[tuple[Video, _Rows, IndexSchedule]] = []
        self._counts = dict.fromkeys(MODALITIES, 0)
        self._outputs: dict[Modality, list[EncoderOutput]] = {modality: [] for modality in MODALITIES}

    def _moments(
        self, video: Video, recording: Recording, times: list[float], rows: _Rows, step: Advance
    ) -> Iterator[MomentInputs]:
        """Yield what is to be encoded of one file, and add to `rows` where its outputs will be. Silence has no row."""
        inputs, counts = self._model.inputs, self._counts
        moments = cut_recording(inputs, recording, times * video.has_picture, times * video.has_sound)
        for time, moment in zip(times, moments, strict=False):  # a file with neither picture nor sound has no moments
            counts["frames"] += moment.stack is not None
            if video.has_picture:
                rows["frames"].append((time, counts["frames"] - 1))
            if is_audible := moment.is_audible:
                rows["sounds"].append((time, counts["sounds"]))
                counts["sounds"] += 1
            yield moment if is_audible else moment._replace(windows=None)
            step(1)

    def _collect(self, batches: Iterable[EncodedBatch[EncoderOutput]]) -> None:
        for _, *outputs in batches:
            for modality, output in zip(MODALITIES, outputs, strict=True):
                self._outputs[modality] += [_stored(output)] if output else []

    def _finish(self) -> None:
        """Encode what is left, deliver every waiting file, and start afresh."""
        if waiting := self._waiting:
            outputs = self._flush()
            for video, rows, schedule in waiting:
                self._deliver(video, _with_ends(_vectors(rows, outputs), schedule))

    def _flush(self) -> dict[Modality, EncoderOutput]:
        """Encode what is left, start afresh, and return all the outputs since the last start."""
        outputs = self._outputs
        try:
            self._collect(self._loop.flush())
        finally:
            self._begin()
        return {modality: join(own) for modality, own in outputs.items() if own}


def _stored(output: EncoderOutput) -> EncoderOutput:
    """Return `output` as an index stores it: without cells, of unit length, and in float16 on the CPU."""
    return output._replace(cells=None).map(lambda part: F.normalize(part).half().cpu())


def _vectors(rows: _Rows, outputs: dict[Modality, EncoderOutput]) -> FileVectors:
    vectors = {}
    for modality in filter(rows.get, MODALITIES):
        times, positions = zip(*rows[modality], strict=True)
        own = outputs[modality].take(list(positions))
        vectors[modality] = Vectors(torch.tensor(times, dtype=torch.float64), own.embedding, own.features)
    return vectors


def _with_ends(vectors: FileVectors, schedule: IndexSchedule) -> FileVectors:
    """Add the ends of any events to the rows of sound."""
    if schedule.ends is None or (sounds := vectors.get("sounds")) is None:
        return vectors
    ends = torch.from_numpy(schedule.ends[schedule.times.searchsorted(sounds.times.numpy())])
    return {**vectors, "sounds": sounds._replace(ends=ends)}


def _to_bytes(vectors: FileVectors) -> bytes:
    parts = {f"{modality}.{field}": part for modality, own in vectors.items() for field, part in own._asdict().items()}
    return save({name: part for name, part in parts.items() if part is not None})


def _from_bytes(data: bytes) -> FileVectors:
    parts = load(data)
    present = (modality for modality in MODALITIES if f"{modality}.times" in parts)
    return {
        modality: Vectors._make(parts.get(f"{modality}.{field}") for field in Vectors._fields) for modality in present
    }
