"""Tells cheaply whether version 0 of the reader got a file wrong, so that updates decode such files again."""

from contextlib import suppress

import av

from soundsight.media.containers import open_container
from soundsight.media.demuxer import Demuxer
from soundsight.media.numbered import is_sequence
from soundsight.media.picture_track import PictureTrack
from soundsight.media.sound_track import MonoTracks, SoundTrack
from soundsight.media.source import Source
from soundsight.media.tracks import Tracks, candidates

READER_VERSION = 1

_RESIZING_FORMATS = ("mpegts", "mpeg", "flv", "matroska")  # those in which streams are recorded
_PLACES = (0, 0.5, 0.9)  # shares of a video's length at which its size is compared
_RATE = 8000


def was_misread(source: Source, had_sound: bool) -> bool:
    """Return whether `source` now reads differently. `had_sound` says whether it was found to have any.

    It decodes a few pictures, and the sound until something is heard. Raises `MediaError` if a file cannot be read.
    """
    if source.arrays or (is_sequence(source.path) and not source.audio):  # a new order changes the fingerprint
        return False
    with Tracks(source) as tracks:
        picture, sound = tracks.picture, tracks.sound
        if any(isinstance(one, PictureTrack | SoundTrack) and _has_new_timeline(one.demuxer) for one in tracks.tracks):
            return True
        if isinstance(picture, PictureTrack) and (any(picture.crop) or _changes_size(picture)):
            return True
        if not isinstance(sound, SoundTrack):
            return isinstance(sound, MonoTracks)
        if source.track is None and sound.index != candidates(sound.demuxer.container.streams.audio)[0].index:
            return True
        if not had_sound:
            return False
        sound.remove_bias()
        return not any(block.samples.any() for block in sound.blocks(0, _RATE))


def _has_new_timeline(demuxer: Demuxer) -> bool:
    return bool(demuxer.parts or demuxer.skews)


def _changes_size(picture: PictureTrack) -> bool:
    """Compare a few frames. This seeks blindly, since an exact seek may have to read the whole file."""
    if picture.demuxer.format not in _RESIZING_FORMATS:
        return False
    sizes = set()
    with open_container(picture.path) as container:
        for place in _PLACES:
            with suppress(av.FFmpegError, StopIteration):
                if place:
                    container.seek((container.start_time or 0) + round(place * (container.duration or 0)))
                frame = next(one for one in container.decode(picture.index) if isinstance(one, av.VideoFrame))
                sizes.add((frame.width, frame.height))
    return len(sizes) > 1
