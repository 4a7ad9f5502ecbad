"""A small picture, or a few seconds of sound, from one moment of a video."""

import numpy as np
from PIL import Image

from soundsight.app.web.errors import MissingError
from soundsight.app.web.library import Library
from soundsight.data.video import Video
from soundsight.media import SAMPLE_RATE, encode_jpeg, encode_mp3
from soundsight.media.display import fit
from soundsight.models.inputs import nearest

_SHORT_SIDE = 256
_SOUND_SECONDS = 2.0


def thumbnail(library: Library, video: Video, time: float) -> bytes:
    """A JPEG."""
    if not video.has_picture:
        raise MissingError(f"{video.name} has no picture.")
    if stored := library.stored(video):
        return stored.jpeg(int(nearest(stored.frame_times, time)))
    with library.clip(video) as clip:
        picture = Image.fromarray(clip.frame_at(time))
    return encode_jpeg(np.asarray(picture.resize(fit(picture.size, _SHORT_SIDE), reducing_gap=2)))


def sound_around(library: Library, video: Video, time: float) -> bytes:
    """An MP3."""
    if not video.has_sound:
        raise MissingError(f"{video.name} has no sound.")
    start = max(min(time - _SOUND_SECONDS / 2, video.end - _SOUND_SECONDS), video.start)
    end = min(start + _SOUND_SECONDS, video.end)
    if stored := library.stored(video):
        return encode_mp3(stored.sound(start, end), stored.sample_rate)
    with library.clip(video) as clip:
        return encode_mp3(clip.sound(start, end), SAMPLE_RATE)
