"""From recordings to their rows of vectors."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F

from soundsight.data.recording import Recording, Sampling
from soundsight.data.video import Video
from soundsight.data.visits import Advance
from soundsight.models.inputs import is_silent
from soundsight.models.model import Model
from soundsight.models.network import Code, join
from soundsight.models.thumbnails import Thumbnail, is_unchanged, thumbnail
from soundsight.models.timeline import encode_blanks, moments_to_index, time_of_a_second
from soundsight.search.sketch import SKETCH_BYTES_PER_ROW
from soundsight.search.vectors import Modality, Vectors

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
    usual = model.inputs.sampling()
    return usual.model_copy(update={"short_side": min(usual.short_side, max(2 * model.inputs.picture_size, _SMALLEST))})


def cost_of_a_second(model: Model) -> tuple[float, float]:
    """The time and the bytes that a second of footage takes, from a trial on blanks."""
    return time_of_a_second(model), bytes_of_a_second(encode_blanks(model, 1))


def bytes_of_a_second(codes: Iterable[Code]) -> int:
    """`codes` has one row from each side."""
    return sum(part.nbytes + SKETCH_BYTES_PER_ROW for code in codes for part in _stored(code) if part is not None)


class _Row(NamedTuple):
    time: float
    place: int  # of its code in a queue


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
        self._waiting.append((video, self._read(video, recording, advance) if recording else {}))
        gathered = max(len(self._waiting), *map(len, self._queues.values()))
        if gathered >= _BATCHES_TO_GATHER * self._model.batch_size:
            self._finish()

    def _begin(self) -> None:
        model = self._model
        self._waiting: list[tuple[Video, dict[Modality, list[_Row]]]] = []
        self._queues: dict[Modality, _Queue] = {
            "frames": _Queue(model.encode_stacks, model.batch_size),
            "sounds": _Queue(model.encode_windows, model.batch_size),
        }

    def _read(self, video: Video, recording: Recording, advance: Advance) -> dict[Modality, list[_Row]]:
        inputs, times = self._model.inputs, moments_to_index(self._model, recording).tolist()
        rows: dict[Modality, list[_Row]] = {"frames": [], "sounds": []}
        last_seen: Thumbnail | None = None
        for time in times:
            if video.has_picture:
                stack = inputs.stack_at(recording, time)
                seen = None if inputs.events or len(times) == 1 else thumbnail(stack)
                if seen is None or last_seen is None or not is_unchanged(last_seen, seen):
                    last_seen, place = seen, self._queues["frames"].put(inputs.fit(stack))
                rows["frames"].append(_Row(time, place))
            if video.has_sound and not is_silent(window := inputs.window_at(recording, time)):
                rows["sounds"].append(_Row(time, self._queues["sounds"].put(window)))
            advance(1 / len(times))
        return {side: own for side, own in rows.items() if own}

    def _finish(self) -> None:
        waiting, queues = self._waiting, self._queues
        self._begin()
        codes = {side: queues[side].codes() for side in {side for _, sides in waiting for side in sides}}
        for video, sides in waiting:
            self._deliver(video, {side: _vectors(rows, codes[side]) for side, rows in sides.items()})


class _Queue:
    """Inputs of one side, which are encoded whenever there is a batch of them."""

    def __init__(self, encode: Callable[[list[Any]], Code], size: int) -> None:
        self._encode, self._size = encode, size
        self._inputs: list[np.ndarray] = []
        self._batches: list[Code] = []

    def __len__(self) -> int:
        return len(self._batches) * self._size + len(self._inputs)

    def put(self, array: np.ndarray) -> int:
        """Returns the place that its code will have."""
        self._inputs.append(array)
        if len(self._inputs) == self._size:
            self._run()
        return len(self) - 1

    def codes(self) -> Code:
        """All of them. Nothing may be put afterwards."""
        if self._inputs:
            self._run()
        return join(self._batches)

    def _run(self) -> None:
        self._batches.append(_stored(self._encode(self._inputs)))
        self._inputs = []


def _stored(code: Code) -> Code:
    return code._replace(cells=None).map(lambda part: F.normalize(part).half().cpu())


def _vectors(rows: list[_Row], codes: Code) -> Vectors:
    own = codes.take([row.place for row in rows])
    return Vectors(torch.tensor([row.time for row in rows], dtype=torch.float64), own.embedding, own.features)
