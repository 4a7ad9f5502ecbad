"""Describes the files of a recording as an editing program sees them: rate, length, channels and start timecode."""

import math
import re
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

from soundsight.media.demuxer import Demuxer
from soundsight.media.picture_track import PictureTrack
from soundsight.media.rates import NTSC, exact_rate
from soundsight.media.sound_track import MonoTracks, SoundTrack
from soundsight.media.source import Source
from soundsight.media.tracks import Tracks, candidates

_SAME_RATE = 2e-5  # the relative difference up to which a header's 29.97 means 30000/1001
_LONGEST_PADDING = 0.5  # seconds by which sound may outlast the picture and not count
_TIMECODE = re.compile(r"(\d\d):([0-5]\d):([0-5]\d)([:;.])(\d{2,3})", re.ASCII)


@dataclass(frozen=True)
class Original:
    """A video or sound file.

    Attributes:
        path: Its absolute path.
        duration: Its length in seconds.
        frame_rate: Its exact frames per second, or None if it has no video.
        size: The width and height of its video as displayed.
        start: Its start timecode, as the real seconds since 00:00:00:00.
        is_drop_frame: Whether its timecode is drop-frame.
        channels: The number of channels of all its sound tracks.
        sample_rate: The rate of its first sound track in hertz, or 0 if it has none.
    """

    path: Path
    duration: float
    frame_rate: Fraction | None
    size: tuple[int, int]
    start: Fraction
    is_drop_frame: bool
    channels: int
    sample_rate: int


class Originals(NamedTuple):
    """The files that a recording's picture and sound come from, which may be the same.

    Attributes:
        picture: The file of the picture, or None if there is none that plays as it was read.
        sound: The file of the sound, or None. Its times are later than the clip's by the source's `offset`.
        channels: Which of that file's channels are heard, counted from 0 across its tracks.
        why_no_picture: Why a picture that was read has no file to point at, or None.
    """

    picture: Original | None
    sound: Original | None
    channels: tuple[int, ...]
    why_no_picture: str | None


def find_originals(source: Source) -> Originals:
    """Describe the files of `source`. Raises `MediaError` if it cannot be read."""
    with Tracks(source) as tracks:
        track, heard, picture, sound, why = tracks.picture, tracks.sound, None, None, None
        if isinstance(track, PictureTrack):
            stream = track.demuxer.container.streams[track.index]
            rate = _frame_rate(stream)
            if rate and math.isclose(source.fps or rate, rate, rel_tol=_SAME_RATE):
                end = track.find_end()
                end = track.own_end if end - track.own_end < _LONGEST_PADDING else end
                picture = _describe(track.demuxer, end, stream, track.size)
            else:
                why = "it is not played at a frame rate that its file states"
        elif tracks.has_picture:
            why = "its picture is not a video file"
        channels: tuple[int, ...] = ()
        if isinstance(heard, SoundTrack | MonoTracks):
            parts = heard.tracks if isinstance(heard, MonoTracks) else [heard]
            channels = tuple(channel for part in parts for channel in _channels_of(part))
            if source.channel is not None and isinstance(heard, SoundTrack):
                channels = channels[source.channel :][:1]
            if picture and heard.path == source.path:
                sound = picture
            else:
                video = next(iter(candidates(parts[0].demuxer.container.streams.video)), None)
                size = (video.codec_context.width, video.codec_context.height) if video else (0, 0)
                sound = _describe(parts[0].demuxer, heard.find_end() + source.offset, video, size)
    return Originals(picture, sound, channels, why)


def timecode_frames(timecode: str, rate: Fraction) -> tuple[int, bool]:
    """Return the number of frames up to a timecode, and whether it is drop-frame. Any other text gives 0."""
    if not (match := _TIMECODE.fullmatch(timecode)):
        return 0, False
    minutes, nominal = int(match[1]) % 24 * 60 + int(match[2]), round(rate)
    is_drop_frame = match[4] != ":" and rate in (30 * NTSC, 60 * NTSC)
    dropped = nominal // 15 * (minutes - minutes // 10) if is_drop_frame else 0
    return (minutes * 60 + int(match[3])) * nominal + int(match[5]) - dropped, is_drop_frame


def _describe(demuxer: Demuxer, duration: float, video: Any, size: tuple[int, int]) -> Original:
    container = demuxer.container
    sounds = [stream.codec_context for stream in container.streams.audio if stream.codec_context is not None]
    rate, sample_rate = _frame_rate(video) if video else None, sounds[0].sample_rate if sounds else 0
    start, is_drop_frame = Fraction(0), False
    if rate:
        tags = (holder.metadata.get("timecode") for holder in (video, container, *container.streams.data))
        frames, is_drop_frame = timecode_frames(next(filter(None, tags), ""), rate)
        start = frames / rate
    elif sample_rate and (samples := container.metadata.get("time_reference", "")).isdecimal():  # Broadcast WAV
        start = Fraction(int(samples[:20]), sample_rate) % (24 * 3600)
    channels = sum(sound.channels for sound in sounds)
    return Original(demuxer.path.absolute(), duration, rate, size, start, is_drop_frame, channels, sample_rate)


def _frame_rate(stream: Any) -> Fraction | None:
    stated = stream.guessed_rate or stream.average_rate
    return exact_rate(float(stated), _SAME_RATE) if stated else None


def _channels_of(track: SoundTrack) -> range:
    """Return the places of a track's channels among all those of its file."""
    counts = {one.index: one.codec_context.channels for one in candidates(track.demuxer.container.streams.audio)}
    first = sum(count for index, count in counts.items() if index < track.index)
    return range(first, first + counts[track.index])
