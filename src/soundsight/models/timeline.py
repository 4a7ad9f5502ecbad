"""A model's codes along a whole recording, a batch at a time."""

import math
from collections.abc import Iterator
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from soundsight.data.recording import Recording
from soundsight.models.devices import using_threads
from soundsight.models.inputs import Times, is_silent
from soundsight.models.model import Model, batched
from soundsight.models.network import Code, join
from soundsight.models.thumbnails import Thumbnail, is_unchanged, thumbnail

if TYPE_CHECKING:
    from soundsight.models.onsets import Onsets

_TRIAL_SECONDS = 4
_BATCHES_PER_RUN = 4


def moments(start: float, end: float, per_second: float = 1.0) -> Times:
    """The middles of equal steps from `start` to `end`. A last sliver is left out, unless it is all there is."""
    count = math.floor((end - start) * per_second + 0.5)
    return start + (np.arange(count) + 0.5) / per_second if count else np.array([(start + end) / 2])


def moments_to_index(model: Model, recording: Recording) -> Times:
    """Each second; for a model of events, each onset and the seconds that have none."""
    seconds = moments(recording.start, recording.end)
    return onsets_of(recording).filled_with(seconds, 0.5) if model.inputs.events else seconds


def onsets_of(recording: Recording) -> "Onsets":
    from soundsight.models.onsets import Onsets  # SciPy is slow to load, and a search has no use for it

    return Onsets(recording.sound, recording.start, recording.end)


def encode_pictures(
    model: Model, recording: Recording, times: Times, keep_shape: bool = False
) -> Iterator[tuple[Code, list[Thumbnail]]]:
    """A picture that has not changed since the last one encoded takes that one's code."""
    last_code: list[Code] = []
    last_seen: Thumbnail | None = None
    for some in batched(times, model.batch_size):
        fresh, rows, thumbnails = [], [], []
        for time in some:
            stack = model.inputs.stack_at(recording, time)
            thumbnails.append(thumbnail(stack))
            if last_seen is None or model.inputs.events or not is_unchanged(last_seen, thumbnails[-1]):
                last_seen = thumbnails[-1]
                fresh.append(model.inputs.fit(stack, keep_shape))
            rows.append(len(last_code) + len(fresh) - 1)
        code = join(last_code + ([model.encode_stacks(fresh)] if fresh else [])).take(rows)
        last_code = [code.take([-1])]
        yield code, thumbnails


def every_frame(model: Model, recording: Recording) -> Times:
    """Moments at the rate of the model's stacks, each in the middle of a frame."""
    rate = model.inputs.frame_rate
    return moments(math.floor(recording.start * rate) / rate, recording.end, rate)


def encode_every_frame(model: Model, recording: Recording, keep_shape: bool = False) -> Iterator[Code]:
    """For a model of events. Neighbouring stacks share all but one frame, and each frame is looked at once."""
    inputs, size = model.inputs, model.batch_size
    for run in batched(every_frame(model, recording), _BATCHES_PER_RUN * size):
        code = model.encode_stacks([inputs.fit(inputs.stack_at(recording, run[0], len(run)), keep_shape)])
        yield from (code.take(slice(first, first + size)) for first in range(0, len(run), size))


def encode_sounds(model: Model, recording: Recording, times: Times) -> Iterator[tuple[Code, list[bool]]]:
    """With whether each window is audible. The batches are those of `encode_pictures`."""
    for some in batched(times, model.batch_size):
        windows = [model.inputs.window_at(recording, time) for time in some]
        yield model.encode_windows(windows), [not is_silent(window) for window in windows]


def encode_blanks(model: Model, count: int) -> tuple[Code, Code]:
    """For a trial. The codes are brought to the CPU, which waits for the device."""
    inputs = model.inputs
    stack = np.zeros((inputs.frames, 3, inputs.picture_size, inputs.picture_size), np.uint8)
    window = np.zeros(inputs.window_samples, np.float32)
    return model.encode_stacks([stack] * count).map(Tensor.cpu), model.encode_windows([window] * count).map(Tensor.cpu)


def time_of_a_second(model: Model) -> float:
    """How long a second of footage takes to encode. One thread is timed, since on a busy machine several stall."""
    threads = torch.get_num_threads() if model.device.type == "cpu" else 1
    with using_threads(1):
        encode_blanks(model, 1)  # loads the sides
        began = perf_counter()
        encode_blanks(model, _TRIAL_SECONDS)
        return (perf_counter() - began) / _TRIAL_SECONDS / threads
