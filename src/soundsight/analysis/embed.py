"""`embed`: causal embeddings for each time step of an episode or a data set, such as a robot's policy needs."""

import math
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from soundsight import progress
from soundsight.analysis.reading import open_clip
from soundsight.analysis.step_table import StepTable, writing_table
from soundsight.data import manifest
from soundsight.data.decoding import why_ignored
from soundsight.data.entry import Entry
from soundsight.data.footage import find_footage
from soundsight.data.recording import piece_time
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.media import Clip, Decoder, Frame, MediaError
from soundsight.media.tensors import as_array
from soundsight.media.types import Times
from soundsight.media.writing import refuse_foreign_file, write_arrays
from soundsight.models.devices import taking_turns
from soundsight.models.follower import Kinds
from soundsight.models.model import Model, load
from soundsight.models.recent import ROUNDING, shrink
from soundsight.models.steps import RATE_WITHOUT_FRAMES, Stepper, Timesteps
from soundsight.search.index import Index, open_index

MOST_STEPS = 10_000_000
_LARGEST_SIDE = 720  # the decoder scales larger frames down to this, since converting their colours takes long


@taking_turns()
def embed(
    video: PathLike | Clip,
    model: PathLike | Model | None = None,
    out: PathLike | None = None,
    *,
    index: PathLike | Index | None = None,
    rate: float | None = None,
    times: ArrayLike | None = None,
    sound: PathLike | None = None,
    track: int | None = None,
    channel: int | None = None,
    offset: float = 0.0,
    fps: float | None = None,
    device: str = "auto",
) -> Timesteps | StepTable:
    """Embed the picture and sound at each time step of a recording, using only what came before that step.

    Args:
        video: A video file, a sound file or a clip from `read`. With a .parquet `out`, also a folder or a manifest.
        model: A model or its folder. The default is that of `index`.
        out: An .npz file for the arrays of one recording, or a .parquet file for a table of any number.
        index: An index that the model made, or its folder. Each step gets the probability of each kind it was taught.
        rate: Steps per second. The default is one step for each frame.
        times: The times of the steps in seconds, in rising order, in place of `rate`.
        sound: A file whose sound replaces the video's own.
        track: The one sound track to use, as for `read`.
        channel: The one sound channel to use, as for `read`.
        offset: The seconds by which the sound is late, as `sync` reports them.
        fps: The frame rate, as for `read`.
        device: A torch device such as "cpu" or "cuda", or "auto".

    Returns:
        One row of embeddings for each step. A Parquet file is never held in memory, so then it is a summary of that.

    Raises:
        SoundsightError: If the input is unreadable or a still picture, the steps are invalid, the index has no kinds
            or is another model's, or `out` is not such a file that may be written.
    """
    path = None if out is None else Path(out)
    is_table = path is not None and path.suffix.lower() == ".parquet"
    if path:
        if not is_table and path.suffix.lower() != ".npz":
            raise SoundsightError(f"{path} names no known format. End --out with .npz, or with .parquet for a table.")
        refuse_foreign_file(path)
    if not isinstance(video, Clip) and _is_footage(Path(video), fps):
        if not (path and is_table):
            remedy = "End --out with .parquet, or give --fps if it holds the numbered images of one."
            raise SoundsightError(f"{video} is not one recording. {remedy}")
        if any(option is not None for option in (times, sound, track, channel, fps)) or offset:
            raise SoundsightError(
                "Only --rate applies to all episodes. Give the other options in a manifest's columns."
            )
        _check_rate(rate, 0)
        (footage := find_footage(video)).refuse_output(path)
        return _write_table(footage.entries, path, *_model_and_kinds(model, index, device), rate, None)

    clip = open_clip(video, sound, channel, offset, fps, track)
    steps = _steps(clip, rate, times, 0.0, clip.duration)
    # Whatever follows the last of some given times is read only as far as its events need.
    entry = Entry(clip.source.path.name, clip.source, end=None if times is None or steps is None else steps[-1] + 1)
    model, kinds = _model_and_kinds(model, index, device)
    if path and is_table:
        return _write_table([entry], path, model, kinds, rate, None if times is None else steps)
    _warn_unless_reliable(model, clip.frame_rate)
    with progress.track("Embedding", 1) as advance:
        result = _collect(_embed(entry, entry.end or clip.duration, model, kinds, steps, advance))
    if path:
        write_arrays(path, **result.arrays())
    return result


def _collect(parts: Iterator[Timesteps]) -> Timesteps:
    whole = next(parts)
    done = len(whole.times)
    for part in parts:
        if done + len(part.times) > len(whole.times):
            whole = whole.resized(2 * (done + len(part.times)))
        for name, column in whole.arrays().items():
            column[done : done + len(part.times)] = part.arrays()[name]
        whole.events.extend(part.events)
        done += len(part.times)
    return whole.resized(done)


def _is_footage(path: Path, fps: float | None) -> bool:
    return fps is None if path.is_dir() else path.suffix.lower() in manifest.SUFFIXES


def _model_and_kinds(
    model: PathLike | Model | None, index: PathLike | Index | None, device: str
) -> tuple[Model, Kinds | None]:
    if index is None:
        if model is None:
            raise SoundsightError("Embedding takes a model. Give --model, or --index for its model and taught kinds.")
        return load(model, device), None
    opened = index if isinstance(index, Index) else open_index(index, device=device)
    model = opened.model if model is None else load(model, device)
    return model, opened.kinds_for(model)


def _warn_unless_reliable(model: Model, frame_rate: float | None) -> bool:
    return not model.inputs.task.compares_timing or model.warn_unless_reliable(
        "its embeddings may say little", frame_rate
    )


def _write_table(
    entries: list[Entry], path: Path, model: Model, kinds: Kinds | None, rate: float | None, times: Times | None
) -> StepTable:
    """Embed each entry that is a recording. One that cannot be read is noted, and does not stop the rest."""
    example, is_warned = Stepper(model, None, True, True, kinds).take(), False

    def episode(entry: Entry) -> Iterator[Timesteps]:
        nonlocal is_warned
        with Clip(entry.source) as clip:
            is_warned = is_warned or not _warn_unless_reliable(model, clip.frame_rate)
            end = min(clip.duration, entry.end or math.inf)
            steps = _steps(clip, rate, times, entry.start, end)
        return _embed(entry, end, model, kinds, steps, lambda share: advance(share * (entry.size or 1)), problems)

    with (
        writing_table(path, example, model.card.fingerprint) as writer,
        progress.track("Embedding", sum(entry.size or 1 for entry in entries)) as advance,
    ):
        episodes, problems = writer.table.episodes, writer.table.problems
        for entry in entries:
            try:
                if entry.unreachable:
                    problems[entry.name] = entry.unreachable
                elif entry.source.arrays or not (entry.ignored or why_ignored(entry)):
                    for steps in episode(entry):
                        writer.add(entry, steps)
            except MediaError as error:
                problems[entry.name] = error.reason
            if entry.name in problems:
                progress.note(
                    f"{'Partial' if entry.name in episodes else 'Skipped'}: {entry.name}: {problems[entry.name]}"
                )
        if not episodes:
            raise SoundsightError(f"No episode could be read, so {path} was not written. Give videos or sound files.")
    return writer.table


def _embed(
    entry: Entry,
    end: float,
    model: Model,
    kinds: Kinds | None,
    steps: Times | None,
    advance: Callable[[float], None],
    problems: dict[str, str] | None = None,
) -> Iterator[Timesteps]:
    """Decode an entry that lasts until `end`, and yield its steps in batches. None gives a step for each frame.

    `advance` is called with each fraction of it that is done, and any damage is added to `problems`.
    """
    rate, side, done = model.inputs.sample_rate, model.inputs.task.sampling().short_side, entry.start
    with Decoder(entry.source, None, max(_LARGEST_SIDE, side), rate, entry.start, entry.end) as decoder:
        times = None if steps is None else map(float, steps)
        stepper = Stepper(model, times, decoder.has_picture, decoder.has_sound, kinds, entry.start)
        for piece in decoder:
            if isinstance(piece, Frame):
                stepper.add_frame(Frame(piece.time, shrink(piece.pixels, side)))
            else:
                if stepper.frames:  # the decoder has given every frame that comes before this sound
                    stepper.frames.hold_until(piece.start / rate - ROUNDING)
                stepper.add_samples(piece.samples)
            if stepper.waiting >= model.batch_size:
                yield stepper.take()
                advance(((now := max(piece_time(piece, rate), done)) - done) / max(end - entry.start, ROUNDING))
                done = now
        if end <= entry.start or (decoder.has_picture and not stepper.frames):
            raise MediaError(entry.path, f"there is nothing to decode from {entry.start:g} s on")
        if decoder.problem and problems is not None:
            problems[entry.name] = decoder.problem
    stepper.finish()
    yield stepper.take()
    advance(max(end - done, 0) / (end - entry.start))


def _steps(clip: Clip, rate: float | None, times: ArrayLike | None, start: float, end: float) -> Times | None:
    """Validate `rate` or `times`, and return the times of the steps from `start` to `end`, or None for every frame."""
    name = clip.source.path
    if clip.is_still:
        raise MediaError(name, "it is one picture, with no steps in time", "Give a video or a sound.")
    if times is None:
        if rate is None and clip.has_picture:
            return None
        rate = RATE_WITHOUT_FRAMES if rate is None else rate
        _check_rate(rate, end - start)
        return start + np.arange(max(math.ceil((end - start - ROUNDING) * rate), 1)) / rate
    try:
        steps = as_array(times, np.float64)
    except (TypeError, ValueError):
        steps = np.empty(0)
    if rate is not None or steps.ndim != 1 or not steps.size or not (np.diff(steps) >= 0).all():
        raise SoundsightError("`times` must be a list of seconds in rising order, given without `rate`.")
    if not 0 <= steps[0] <= steps[-1] <= clip.duration + 1:
        problem = f"{name} lasts {clip.duration:.2f} s, and `times` runs from {steps[0]:g} to {steps[-1]:g}."
        raise SoundsightError(f"{problem} Give seconds from the first picture.")
    return steps


def _check_rate(rate: float | None, seconds: float) -> None:
    if rate is not None and not (rate > 0 and rate * seconds <= MOST_STEPS):
        raise SoundsightError(f"--rate is {rate:g}. Give a number above 0, for {MOST_STEPS:,} steps at most.")
