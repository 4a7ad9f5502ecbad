"""The work that evaluation gives to worker processes: inspecting files, and decoding the inputs of the networks.

This module must not import torch, which would make every worker slow to start.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from soundsight.data.entry import stamps_of
from soundsight.data.fingerprint import Hashes, fingerprint, peak_times
from soundsight.data.pool import Lost, Report, WorkerPool
from soundsight.data.recording import Recording, Sampling, temporary_recording
from soundsight.errors import SoundsightError
from soundsight.evaluation.items import Cut, InputKind
from soundsight.media import Clip, MediaError, Source, probe
from soundsight.media.probing import looks_like_footage
from soundsight.media.types import Pixels, Samples
from soundsight.models.inputs import Inputs
from soundsight.progress import track

Task = TypeVar("Task")
Result = TypeVar("Result")
NetworkInputs = dict[Inputs, NDArray[Any]]  # a resized frame stack, or sound samples, for each size of input

NOT_MEDIA = "it is not a video, sound or image file"
_MOST_AHEAD = 256  # limits how many results pile up in memory behind a task that hangs
_FINGERPRINT_SECONDS = 30


class FileInfo(NamedTuple):
    """What a media file holds.

    Attributes:
        duration: Its length in seconds, which is 0 for a still image.
        size: The width and height of its picture, or None if it has none.
        has_sound: Whether it has a sound track.
        file_size: Its size in bytes.
    """

    duration: float
    size: tuple[int, int] | None
    has_sound: bool
    file_size: int


def map_in_order(
    pool: WorkerPool, title: str, function: Callable[[Task, Report], Result], tasks: Sequence[Task]
) -> Iterator[tuple[Task, Result | Lost]]:
    """Run `function` on each task in `pool`, under a progress bar called `title`.

    Yields:
        Each task with its result, or with `Lost` if it failed. They come in the order of `tasks`, so that the batches,
        and therefore the metrics, are the same in every run.
    """
    numbered, ready, wanted = list(enumerate(tasks)), {}, 0
    with track(title, len(tasks)) as advance:
        for first in range(0, len(tasks), _MOST_AHEAD):
            for (number, _), result in pool.map(partial(_attempt, function), numbered[first : first + _MOST_AHEAD]):
                ready[number] = result
                advance(1)
                while wanted in ready:
                    yield tasks[wanted], ready.pop(wanted)
                    wanted += 1


def inspect_file(source: Source, report: Report) -> FileInfo:
    """Open a file and return what it holds. Raises `SoundsightError` if it is not readable media."""
    if not looks_like_footage(source.path) and probe(source.path) == "other":
        raise SoundsightError(NOT_MEDIA)
    with Clip(source) as clip:
        duration, size = 0.0 if clip.is_still else clip.duration, clip.size if clip.has_picture else None
        return FileInfo(duration, size, clip.has_sound, sum(stamp[0] for stamp in stamps_of(source.path)))


def decode_cuts(
    cuts: list[Cut], report: Report, modality: InputKind, kinds: set[Inputs], keep_shape: bool
) -> list[NetworkInputs]:
    """Decode the pictures, or the sounds, of several moments of one file.

    Args:
        cuts: The moments. All must have the same source.
        report: Is called with the share of the work that is done.
        modality: Whether to decode pictures or sounds.
        kinds: The input sizes of the networks that are being evaluated.
        keep_shape: As for `Inputs.fit`.

    Returns:
        For each cut, an array for each of `kinds`: a (frames, 3, height, width) stack, or what `_read_sound` gives.
    """
    media = _open(cuts[0])
    results: list[NetworkInputs] = []
    for cut in cuts:
        if modality == "sound":
            results.append({inputs: _read_sound(media, cut, inputs) for inputs in kinds})
        else:
            results.append({inputs: inputs.fit(_read_picture(media, cut, inputs), keep_shape) for inputs in kinds})
        report(len(results) / len(cuts))
    return results


def fingerprint_cut(cut: Cut, report: Report) -> Hashes:
    """Return the fingerprint of a cut's own picture and sound. Of a long cut, only the start is read."""
    assert cut.source and cut.end
    end = min(cut.end, cut.start + _FINGERPRINT_SECONDS)
    if cut.stored:
        recording = Recording(cut.source.path)
        return fingerprint(recording, peak_times(recording, cut.start, end))
    with temporary_recording(cut.source, cut.start, end, Sampling()) as recording:
        return fingerprint(recording)


def _open(cut: Cut) -> Recording | Clip:
    assert cut.source
    return Recording(cut.source.path) if cut.stored else Clip(cut.source)


def _read_picture(media: Recording | Clip, cut: Cut, inputs: Inputs) -> Pixels:
    """Return the (frames, height, width, 3) stack at the cut's time, joined to that of any cut beside it."""
    stack = inputs.stack_at(media, (cut.end or 0) / 2 if cut.time is None else cut.time)
    if cut.beside is None:
        return stack
    height = 2 * inputs.picture_size  # enough to lose nothing that the network would see
    stacks = stack, _read_picture(_open(cut.beside), cut.beside, inputs)
    sizes = ((math.ceil(aspect * height), height) for aspect in cut.aspects)
    resized = [[Image.fromarray(frame).resize(size) for frame in own] for own, size in zip(stacks, sizes, strict=True)]
    return np.concatenate([np.array(own) for own in resized], axis=2)


def _read_sound(media: Recording | Clip, cut: Cut, inputs: Inputs) -> Samples:
    """Return what `Inputs.cut_windows` gives at the cut's time, or its whole stretch as (samples,) if it has none."""
    sound, end = partial(media.sound, sample_rate=inputs.sample_rate), cut.end or 0
    samples = sound(cut.start, end) if cut.time is None else inputs.cut_windows(sound, cut.time, cut.start, end)
    if not samples.size:
        raise SoundsightError("its sound is empty")
    return samples


def _attempt(function: Callable[[Task, Report], Result], numbered: tuple[int, Task], report: Report) -> Result | Lost:
    """Run one task, and turn any error into a `Lost` that gives the reason."""
    try:
        return function(numbered[1], report)
    except SoundsightError as error:
        return Lost(error.reason if isinstance(error, MediaError) else str(error))
    except Exception as error:  # one odd file must not stop the others
        return Lost(f"the decoder failed ({error!r})")
