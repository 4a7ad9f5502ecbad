"""Opening and decoding the one video that `locate`, `sync` or `embed` is about."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from soundsight import progress
from soundsight.data.entry import Entry
from soundsight.data.recording import Recording, Sampling, scratch_recording, write_recording
from soundsight.data.video import note_problem
from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.media import Clip, read


def open_clip(
    video: PathLike | Clip,
    sound: PathLike | None = None,
    channel: int | None = None,
    offset: float = 0.0,
    fps: float | None = None,
    track: int | None = None,
) -> Clip:
    """Open a file as `read` does, or apply the same options to a clip that is already open.

    A clip keeps its own options, except those that are given again. Its offset and this one add up.
    """
    if not isinstance(video, Clip):
        return read(video, sound, channel, offset, fps, track=track)
    source = video.source
    if sound is not None:
        pictures = source.arrays and source.arrays.frames is not None
        arrays = replace(source.arrays, samples=None, sample_rate=0) if source.arrays and pictures else None
        source = replace(source, audio=Path(sound), arrays=arrays, channel=None, offset=0.0, track=None)
    channel, fps = source.channel if channel is None else channel, source.fps if fps is None else fps
    track = source.track if track is None else track
    source = replace(source, channel=channel, offset=source.offset + offset, fps=fps, track=track)
    return video if source == video.source else Clip(source)


def require_picture_and_sound(seen: Clip, heard: Clip | None) -> None:
    """Raise a `SoundsightError` unless `seen` has a picture and any `heard` has sound. They may be one clip."""
    if not seen.has_picture:
        raise SoundsightError(f"{seen.source.path} has no picture. Give one that has, and this file as --sound.")
    if heard and not heard.has_sound:
        remedy = "Give one with --sound." if heard is seen else "Give --sound a sound file, or a video with sound."
        raise SoundsightError(f"{heard.source.audio or heard.source.path} has no sound. {remedy}")


@contextmanager
def decoded(clip: Clip, sampling: Sampling, end: float | None = None) -> Iterator[Recording]:
    """Decode `clip` up to `end` seconds into a temporary recording. It is kept on disk, so it takes little memory."""
    entry = Entry(str(clip.source.path), clip.source, end=end)
    with scratch_recording() as path:
        with progress.track("Reading", clip.duration if end is None else end) as advance:
            done = 0.0

            def report(seconds: float) -> None:
                nonlocal done
                advance(seconds - done)
                done = seconds

            note_problem(write_recording(entry, sampling, path, report))
        yield Recording(path)
