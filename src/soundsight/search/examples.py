"""Turns marks, and a sample of an index, into the rows that a classifier learns from."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from soundsight.data.video import Video, why_unavailable
from soundsight.errors import SoundsightError
from soundsight.media import Clip
from soundsight.media.types import Samples
from soundsight.models.encode import batched
from soundsight.models.inputs import Inputs, is_silent
from soundsight.models.model import Model
from soundsight.search.classifier import VERSIONS, Rows, as_row
from soundsight.search.index import Index
from soundsight.search.marks import Mark, source_of
from soundsight.training.augment import noise_negatives, resample_to

_SAMPLE_ROWS, _SAMPLE_FILES = 3072, 512
_ROWS_AROUND, _CLEAR_OF_A_MARK = 64, 2.0  # for each recording; seconds
_SHIFT, _SPEED, _NOISE_LEVELS = 0.25, 0.1, (0.01, 0.2)  # shares of a window, of the speed and of the sound's level
_NOISE_KINDS = 16
_WINDOWS_OF_A_LONG_SOUND = 5  # which overlap by half
_CLOCK_SLACK = 0.05  # seconds by which a time may pass the end, as when a rounded duration is typed


def encode_mark(mark: Mark, video: Video | None, index: Index) -> Rows:
    """Return the rows of a kept mark, given its `indexed_video`. The first is its plainest.

    The sound is read from the file, so that it can be varied. The picture is taken from the index.

    Raises:
        SoundsightError: If the file cannot be read, or is silent or has ended at the mark.
    """
    inputs, source = index.model.inputs, source_of(mark, video)
    if source is None:
        raise SoundsightError(f"{mark.video} is no longer in the index, or is another recording now.")
    if video and (problem := why_unavailable(video, quick=True)):
        raise SoundsightError(problem)
    with Clip(source) as clip:
        if not clip.has_sound:
            raise SoundsightError(f"{mark.video} has no sound. Mark a file that has some.")
        times = _marked_times(mark, clip, inputs, *((video.start, video.end) if video else (0, clip.duration)))
        windows = list(_versions(clip, inputs, times))
    if not windows or is_silent(windows[0]):
        when = next((f" at {at:g} s" for at in (mark.start, mark.time) if at is not None), "")
        raise SoundsightError(f"{mark.video} is silent{when}. Mark a moment at which the sound is heard.")
    sounds = _encode(index.model, windows)
    frames = index.vectors(video.name, "frames") if video else None
    if frames is None:
        return Rows(sounds, torch.full((len(sounds), index.picture_width), torch.nan))
    rows = (frames.times[:, None] - torch.tensor(times)).abs().argmin(0).repeat_interleave(VERSIONS)
    return Rows(sounds, frames.frozen[rows].float())


def lasts_for_seconds(rows: Rows, inputs: Inputs) -> bool:
    """Return whether the result of `encode_mark` is of a sound that fills several rows of an index."""
    return not inputs.task.compares_timing and len(rows.sounds) >= _WINDOWS_OF_A_LONG_SOUND * VERSIONS


def sample_rows(index: Index) -> Rows:
    """Return rows drawn evenly from the sounds of an index, with their pictures."""
    rng, lengths = np.random.default_rng(0), index.sound_counts
    if not lengths.any():
        raise SoundsightError(f"{index.folder} holds no sounds to teach it about. Index footage that has some.")
    files = np.flatnonzero(lengths)
    if len(files) > _SAMPLE_FILES:
        files = np.sort(rng.choice(files, _SAMPLE_FILES, replace=False))
    share, parts = _SAMPLE_ROWS / lengths[files].sum(), []
    for batch in index.sound_batches(files):
        parts.append(Rows(*batch.rows_at(np.flatnonzero(rng.random(len(batch.times)) < share))))
    return Rows.join(parts)


def rows_around(index: Index, video: Video, marks: Sequence[Mark]) -> Rows | None:
    """Return some rows of an indexed file that are clear of its `marks`, if it has any."""
    for batch in index.sound_batches(index.files_called(video.name)[:1]):
        clear = np.flatnonzero(~is_marked(batch.times, marks))
        if len(clear):
            return Rows(*batch.rows_at(clear[:: math.ceil(len(clear) / _ROWS_AROUND)]))
    return None


def is_marked(times: np.ndarray, marks: Sequence[Mark]) -> np.ndarray:
    """Return which `times` of one file are at or near any of its `marks`."""
    starts, ends = np.array([mark.stretch or (-np.inf, np.inf) for mark in marks]).reshape(-1, 2).T
    return ((times[:, None] > starts - _CLEAR_OF_A_MARK) & (times[:, None] < ends + _CLEAR_OF_A_MARK)).any(1)


def _marked_times(mark: Mark, clip: Clip, inputs: Inputs, first: float, last: float) -> list[float]:
    """Return the middles of the windows that stand for a mark in a file that lasts from `first` to `last`."""
    start, end = mark.stretch or (first, last)
    if start > clip.duration + _CLOCK_SLACK:
        problem = f"{mark.video} lasts {clip.duration:.2f} s, so there is nothing at {start:g} s."
        raise SoundsightError(f"{problem} Give a time within it, in seconds or as minutes:seconds.")
    return inputs.task.marked_times(clip.sound, min(start, clip.duration), min(end, clip.duration), first)


def _versions(clip: Clip, inputs: Inputs, times: Sequence[float]) -> Iterator[Samples]:
    """Yield the window at each time, and then others as it might be met in other footage."""
    rng, noise, rate = np.random.default_rng(0), noise_negatives(_NOISE_KINDS, inputs), inputs.sample_rate
    shift = 0 if inputs.task.compares_timing else _SHIFT * inputs.window
    for time in times:
        plain = inputs.cut(lambda start, end: clip.sound(start, end, rate), time, 0, clip.duration)
        yield plain
        for _ in range(VERSIONS - 1):
            middle, half = time + rng.uniform(-shift, shift), inputs.window / 2 * math.exp(rng.uniform(-_SPEED, _SPEED))
            window, hiss = resample_to(clip.sound(middle - half, middle + half, rate), len(plain)), rng.choice(noise)
            level = plain.std() * math.exp(rng.uniform(*np.log(_NOISE_LEVELS)))
            yield window + hiss * np.float32(level / hiss.std())


def _encode(model: Model, windows: list[Samples]) -> Tensor:
    outputs = (model.encode_windows(some) for some in batched(windows, 4 * model.batch_size))
    return torch.cat([as_row(output, model.inputs.task.compares_timing) for output in outputs])
