"""`locate`: finding where in an image or a video a sound comes from, and writing the result to a file."""

import math
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from soundsight import progress
from soundsight.analysis.paint import glow, paint
from soundsight.analysis.reading import decoded, open_clip, require_picture_and_sound
from soundsight.analysis.trail import Trail, locate_in_recording
from soundsight.data.entry import stamps_of
from soundsight.data.recording import Recording, temporary_recording
from soundsight.data.video import Video
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.media import SAMPLE_RATE, Clip, Decoder, Frame, VideoWriter, read, refuse_foreign_file, write_png
from soundsight.media.display import fit, to_pixels
from soundsight.media.types import Samples
from soundsight.media.writing import write_arrays
from soundsight.models.devices import taking_turns
from soundsight.models.found import Found
from soundsight.models.inputs import is_silent
from soundsight.models.model import Model
from soundsight.models.network import EncoderOutput, average
from soundsight.models.queries import aligned_time, as_stack, as_windows
from soundsight.models.tasks import MAPS_PER_SECOND
from soundsight.progress import format_duration, format_size, note
from soundsight.training.train import load_or_pretrained

SHORT_SIDE = 1080  # pixels; a larger video is scaled down to this when it is painted
_RECOGNISED_WITHIN = 30.0  # seconds on each side of one moment, which are read to tell if the model trained on them
_LONG_VIDEO = 10.0  # seconds from which the work starts with an estimate
# Rough rates for that estimate, on one core.
_PIXELS_READ_PER_SECOND, _PIXELS_PAINTED_PER_SECOND = 400e6, 100e6
_RECORDING_BYTES_PER_SECOND, _MP4_BYTES_PER_PIXEL = 130_000, 0.017


@taking_turns()
def locate(
    path: PathLike | Clip,
    model: PathLike | Model | None = None,
    out: PathLike | None = None,
    *,
    sound: PathLike | Sequence[PathLike] | None = None,
    text: str | None = None,
    sound_model: PathLike | None = None,
    at: float | None = None,
    track: int | None = None,
    channel: int | None = None,
    offset: float = 0.0,
    fps: float | None = None,
    device: str = "auto",
) -> Found | Trail:
    """Find where a sound comes from in an image or a video, or where the thing that some words describe is.

    A video that the model trained on is scored by its cross-validation heads, as in `match`.

    Args:
        path: An image, a video or a clip from `read`.
        model: A model that makes heatmaps, or its folder. The default is the untrained model of `pretrained`.
        out: A file to paint the result into: a .png for one picture, or an .mp4 for a whole video. An .npz file gets
            the heatmaps as arrays.
        sound: The file whose sound to look for. The default is the video's own sound. Several files are
            averaged into one steady sound.
        text: Words for a thing to look for, in place of a sound.
        sound_model: The sound model of the untrained model, as for `pretrained`.
        at: The time in seconds of the one moment to look at.
        track: The one sound track to use, as for `read`.
        channel: The one sound channel to use, as for `read`.
        offset: The seconds by which the sound is late, as `sync` reports them.
        fps: The frame rate, as for `read`.
        device: A torch device such as "cpu" or "cuda", or "auto".

    Returns:
        A `Found` for an image or one moment of a video, and a `Trail` for a whole video.

    Raises:
        SoundsightError: If there is no picture or no sound, the model makes no heatmaps, or `out` has the wrong suffix
            or may not be overwritten.
    """
    sounds = [] if sound is None else [sound] if isinstance(sound, str | os.PathLike) else list(sound)
    if sounds and text is not None:
        raise SoundsightError("`locate` looks for one thing. Give either --sound or --text.")
    seen = open_clip(path, fps=fps) if sounds else open_clip(path, None, channel, offset, fps, track)
    heard = [read(one, channel=channel, offset=offset, track=track) for one in sounds] or [seen]
    for clip in heard:
        require_picture_and_sound(seen, clip if text is None else None)
    is_one_picture, out = seen.is_still or at is not None, None if out is None else Path(out)
    if out:
        _check_output(out, is_one_picture, [clip.source.path for clip in (seen, *heard)])
    model, query = load_or_pretrained(model, sound_model, device, must_pair=text is None), None
    if text is not None:
        model, query = model.for_text(text)
    elif len(heard) > 1:
        query = average([model.encode_sounds([_audible_windows(clip, model)]) for clip in heard])
    model.require_maps()
    model.warn_unless_reliable("it cannot tell what is in view", seen.frame_rate)
    if is_one_picture:
        if at is not None and not (seen.is_still or sounds or query) and model.card.folds and 0 <= at <= seen.duration:
            start, end = max(at - _RECOGNISED_WITHIN, 0), min(at + _RECOGNISED_WITHIN, seen.duration)
            with temporary_recording(seen.source, start, end, model.inputs.task.sampling()) as recording:
                model = _unbiased(model, seen, recording)
        return _in_picture(seen, query or heard[0], model, out, at)
    clip = open_clip(seen, sounds[0], channel, offset, track=track) if len(sounds) == 1 else seen
    return _in_video(clip, seen.duration, model, out, query)


def _unbiased(model: Model, clip: Clip, recording: Recording) -> Model:
    """Return the model with the heads that `match` uses for this video, so that the two give the same scores."""
    source = clip.source
    size = 0 if source.arrays and source.arrays.frames is not None else sum(s[0] for s in stamps_of(source.path))
    video = Video(source.path.name, source, "", "ok", size=size, start=recording.start, end=recording.end)
    video = replace(video, frame_count=len(recording.frame_times), has_sound=True)
    return model.model_without(video, recording) or model


def _audible_windows(clip: Clip, model: Model) -> Samples:
    windows = as_windows(clip, model.inputs, SAMPLE_RATE, find_hit=True)
    if is_silent(windows[0]):
        raise SoundsightError(f"{clip.source.path} is silent, so it is no example of a sound. Leave it out.")
    return windows


def _check_output(out: Path, is_one_picture: bool, inputs: list[Path]) -> None:
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise SoundsightError(f"{out} is the input. Use another --out.")
    if is_one_picture and out.suffix.lower() not in (".png", ".npz"):
        raise SoundsightError(f"{out}: an image, or one moment of a video, gives a PNG. End --out with .png or .npz.")
    if not is_one_picture and out.suffix.lower() not in (".mp4", ".npz"):
        remedy = "End --out with .mp4 or .npz, or choose one moment with --at."
        raise SoundsightError(f"{out}: a video gives an MP4. {remedy}")
    refuse_foreign_file(out)


def _in_picture(seen: Clip, query: Clip | EncoderOutput, model: Model, out: Path | None, at: float | None) -> Found:
    at = aligned_time(seen, model.inputs, at)
    stack = as_stack(seen, model.inputs, at)
    if isinstance(query, Clip):
        # For a video, `at` chooses the frame. A separate sound that has ended by then is used whole.
        is_whole = at is None or (not seen.is_still and query is not seen and at > query.duration)
        found = model.locate_windows(stack, as_windows(query, model.inputs, SAMPLE_RATE, None if is_whole else at))
    else:
        found = model.locate_encoded(stack, query)
    if out and _wants_arrays(out):
        write_arrays(out, heatmap=found.heatmap, peak=found.peak, score=found.score)
    elif out:
        write_png(out, paint(stack[len(stack) // 2], found))
    return found


def _in_video(clip: Clip, end: float, model: Model, out: Path | None, query: EncoderOutput | None) -> Trail:
    if end >= _LONG_VIDEO:
        _note_estimate(clip, end, model, is_painted=out is not None and not _wants_arrays(out))
    with decoded(clip, model.inputs.task.sampling(MAPS_PER_SECOND), end) as recording:
        scoring = model if query else _unbiased(model, clip, recording)
        trail = locate_in_recording(recording, scoring, clip.size, query=query)
    if out and _wants_arrays(out):
        peaks, scores = zip(*((found.peak, found.score) for _, found in trail), strict=True)
        write_arrays(out, times=trail.times, heatmaps=trail.heatmaps, peaks=peaks, scores=scores, size=trail.size)
    elif out:
        write_painted_video(clip, trail, out, end)
    return trail


def _wants_arrays(out: Path) -> bool:
    return out.suffix.lower() == ".npz"


def _note_estimate(clip: Clip, duration: float, model: Model, is_painted: bool) -> None:
    """Tell the user the time and disk needed. Models differ a hundredfold in cost, so this one is timed."""
    stacks = [model.inputs.fit(as_stack(clip, model.inputs, 0), keep_shape=True)] * 2
    model.encode_stacks(stacks[:1])  # the first call loads the weights
    started = time.perf_counter()
    model.encode_stacks(stacks)
    seconds = (time.perf_counter() - started) / len(stacks) * MAPS_PER_SECOND * duration
    frames = duration * (clip.frame_rate or MAPS_PER_SECOND)
    painted = frames * math.prod(fit(clip.size, SHORT_SIDE)) * is_painted
    seconds += frames * math.prod(clip.size) / _PIXELS_READ_PER_SECOND + painted / _PIXELS_PAINTED_PER_SECOND
    disk = max(duration * _RECORDING_BYTES_PER_SECOND, painted * _MP4_BYTES_PER_PIXEL)
    length, wait = format_duration(duration), format_duration(max(seconds, 1))
    note(f"Locating in {length} of video: about {wait}, and {format_size(disk)} of disk.")


def write_painted_video(clip: Clip, trail: Trail, out: Path, end: float) -> None:
    """Write the first `end` seconds of `clip` to the MP4 `out`, with its sound and the trail painted on."""
    size, frame_rate = fit(clip.size, SHORT_SIDE), clip.frame_rate or MAPS_PER_SECOND
    with (
        Decoder(clip.source, None, SHORT_SIDE, SAMPLE_RATE, end=end, as_planes=True) as decoder,
        VideoWriter(out, size, frame_rate, SAMPLE_RATE, clip.has_sound, quick=True) as video,
        progress.track("Painting", end) as advance,
    ):
        done = 0.0
        for piece in decoder:
            if isinstance(piece, Frame):
                found = trail.at(piece.time, to_pixels(piece.pixels) if trail.is_near_cut(piece.time) else None)
                video.add_planes(piece.time, piece.pixels, glow(found) if found.present else None)
                advance(piece.time - done)
                done = piece.time
            else:
                video.add_sound(piece.samples)
