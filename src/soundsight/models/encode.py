"""The one loop that turns footage into encoded moments.

`cut_recording` cuts a recording into `MomentInputs`, and `EncodeLoop` runs those through the encoders in batches.
Training's feature extraction, `index`, `locate`, `match`, `sync` and evaluation all use that loop.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, zip_longest
from time import perf_counter
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np
import torch
from torch import Tensor

from soundsight.data.recording import Recording
from soundsight.data.shots import Thumbnail, is_unchanged, thumbnail
from soundsight.media.types import Pixels, Samples, Times
from soundsight.models.devices import using_threads
from soundsight.models.inputs import Inputs, is_silent
from soundsight.models.network import EncoderOutput, join

if TYPE_CHECKING:
    from soundsight.models.model import Model

Item = TypeVar("Item")
Output = TypeVar("Output")

_SECONDS_TO_TIME = 4


class Encoders(Protocol):
    """What the loop needs of a model. `Model` documents each member."""

    inputs: Inputs
    batch_size: int

    def encode_stacks(self, stacks: list[Pixels]) -> EncoderOutput:
        """Encode stacks that `Inputs.fit` has sized."""

    def encode_sounds(self, sounds: list[Samples]) -> EncoderOutput:
        """Encode sounds that are each (windows, samples), and give one row for each."""


class MomentInputs(NamedTuple):
    """What the encoders get for one moment. Either half may be missing."""

    stack: Pixels | None = None  # (frames, 3, height, width), sized by `Inputs.fit`
    windows: Samples | None = None  # those of one sound, as `Model.encode_sounds` takes them
    repeats: bool = False  # there is no stack because the picture looks like the last one that had a stack
    thumbnail: Thumbnail | None = None  # of the picture, from `cut_picture`
    tag: Any = None  # anything by which the caller knows this moment

    @property
    def is_audible(self) -> bool:
        """Whether the moment has a sound that is not digital silence."""
        return self.windows is not None and not is_silent(self.windows[0])


class EncodedBatch(NamedTuple, Generic[Output]):
    """Some moments, and the encoders' outputs for them. An output is None if no moment had that input."""

    moments: list[MomentInputs]
    pictures: Output | None
    sounds: Output | None


class EncodeLoop(Generic[Output]):
    """Gathers moments into batches and encodes each batch. Moments of different files can share a batch.

    Args:
        encode_stacks: Encodes the stacks of the moments that have one.
        encode_sounds: Encodes the windows of the moments that have any, and gives one row for each such moment.
        batch_size: The most moments in a batch.
    """

    def __init__(
        self,
        encode_stacks: Callable[[list[Pixels]], Output],
        encode_sounds: Callable[[list[Samples]], Output],
        batch_size: int,
    ) -> None:
        self._encode_stacks, self._encode_sounds, self._batch_size = encode_stacks, encode_sounds, batch_size
        self._waiting: list[MomentInputs] = []

    def feed(self, moments: Iterable[MomentInputs]) -> Iterator[EncodedBatch[Output]]:
        """Yield each batch that `moments` complete. The moments left over wait for the next call, or for `flush`."""
        for moment in moments:
            self._waiting.append(moment)
            if len(self._waiting) == self._batch_size:
                yield from self.flush()

    def flush(self) -> Iterator[EncodedBatch[Output]]:
        """Yield the moments that are waiting as one last batch, if there are any."""
        if moments := self._waiting:
            stacks = [moment.stack for moment in moments if moment.stack is not None]
            sounds = [moment.windows for moment in moments if moment.windows is not None]
            pictures = self._encode_stacks(stacks) if stacks else None
            batch = EncodedBatch(moments, pictures, self._encode_sounds(sounds) if sounds else None)
            self._waiting = []  # only now, so that an interrupted batch is encoded again and not lost
            yield batch

    def run(self, moments: Iterable[MomentInputs]) -> Iterator[EncodedBatch[Output]]:
        """Yield all of `moments` in batches."""
        yield from self.feed(moments)
        yield from self.flush()


def cut_picture(inputs: Inputs, stack: Pixels, last: Thumbnail | None, keep_shape: bool = False) -> MomentInputs:
    """Size a (frames, height, width, 3) stack for the encoder, or mark it as a repeat if it looks like `last`."""
    may_skip = inputs.task.skips_still_frames
    current = thumbnail(stack if may_skip else stack[len(stack) // 2][None])
    if may_skip and last is not None and is_unchanged(last, current):
        return MomentInputs(repeats=True, thumbnail=current)
    return MomentInputs(inputs.fit(stack, keep_shape), thumbnail=current)


def cut_recording(
    inputs: Inputs,
    recording: Recording,
    picture_times: Times | Sequence[float] = (),
    sound_times: Times | Sequence[float] = (),
    keep_shape: bool = False,
    run: int = 1,
) -> Iterator[MomentInputs]:
    """Yield the inputs for each moment of a recording.

    Args:
        inputs: The sizes that the model takes.
        recording: The decoded footage.
        picture_times: The time of each moment's picture. Leave it empty for sound alone.
        sound_times: The middle of each moment's window. Leave it empty for pictures alone.
        keep_shape: As for `Inputs.fit`.
        run: For pictures at successive frames, how many share one long stack. The first moment of each run holds it.
    """
    last: Thumbnail | None = None
    for number, (picture_time, sound_time) in enumerate(zip_longest(picture_times, sound_times)):
        moment = MomentInputs()
        if picture_time is not None and number % run == 0:
            stack = inputs.stack_at(recording, picture_time, min(run, len(picture_times) - number))
            moment = cut_picture(inputs, stack, last, keep_shape)
            last = last if moment.repeats else moment.thumbnail
        yield moment if sound_time is None else moment._replace(windows=inputs.windows_at(recording, sound_time))


def encode_moments(
    model: Encoders, moments: Iterable[MomentInputs], run: int = 1
) -> Iterator[EncodedBatch[EncoderOutput]]:
    """Yield `moments` in encoded batches, in which a repeated picture has a copy of the row that it repeats.

    `run` must be the one that the moments were cut with.
    """
    latest: list[EncoderOutput] = []
    loop = EncodeLoop(model.encode_stacks, model.encode_sounds, run if run > 1 else model.batch_size)
    for batch in loop.run(moments):
        if any(moment.repeats for moment in batch.moments):
            rows = np.cumsum([moment.stack is not None for moment in batch.moments]) + len(latest) - 1
            encoded = join([*latest, batch.pictures] if batch.pictures else latest)
            batch = batch._replace(pictures=encoded.take(rows.tolist()))
        latest = [batch.pictures.take([-1])] if batch.pictures else []
        yield batch


def encode_blanks(model: "Model", count: int) -> list[EncoderOutput]:
    """Encode `count` black pictures and silent windows. Both outputs come to the CPU, which waits for the device."""
    inputs = model.inputs
    stack = np.zeros((inputs.frames, 3, inputs.picture_size, inputs.picture_size), np.uint8)
    window = np.zeros(inputs.window_samples, np.float32)
    outputs = model.encode_stacks([stack] * count), model.encode_windows([window] * count)
    return [output.map(Tensor.cpu) for output in outputs]


def measure_encoding_time(model: "Model") -> float:
    """Measure the seconds that a second of footage takes to encode. One thread is timed, as several may stall."""
    threads = torch.get_num_threads() if model.device.type == "cpu" else 1
    with using_threads(1):
        encode_blanks(model, 1)  # loads the encoders
        began = perf_counter()
        encode_blanks(model, _SECONDS_TO_TIME)
        return (perf_counter() - began) / _SECONDS_TO_TIME / threads


def batched(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    """Yield lists of `size` items, of which the last may be shorter."""
    iterator = iter(items)
    while batch := list(islice(iterator, size)):
        yield batch
