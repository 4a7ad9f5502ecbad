"""Gives footage to a browser: the file itself if it can be played, or else previews, and thumbnails and short sounds.

Previews are transcoded in pieces of a few seconds, so that any moment of a long video starts to play soon.
"""

import time
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from soundsight import folders
from soundsight.data.entry import digest
from soundsight.data.recording import nearest
from soundsight.data.video import Video
from soundsight.exports.clips import cut_clip
from soundsight.media import SAMPLE_RATE, Source, encode_jpeg, encode_mp3
from soundsight.media.containers import read_head
from soundsight.media.display import fit
from soundsight.media.picture_track import PictureTrack
from soundsight.media.tracks import Tracks
from soundsight.web.library import Library, MissingError

_CODECS = {"video/mp4": {"h264", "aac", "mp3float"}, "video/webm": {"vp8", "vp9", "opus", "vorbis"}}
_PIXEL_FORMATS = {"yuv420p", "yuvj420p"}
_MAX_OFFSET = 0.05  # seconds by which a stream may start away from time 0

CACHE_BYTES = 1_000_000_000
_PIECE_SECONDS = 8.0
_PREVIEW_SIDE = 480
_MAX_PREVIEW_FPS = 30.0

_THUMBNAIL_SIDE = 256
_SOUND_SECONDS = 2.0


def playable_media_type(video: Video) -> str | None:
    """Return the media type under which to send the file itself, or None if it needs a preview.

    The file is sent only if a browser would play the same picture and sound that were indexed, at the same times.
    """
    source = video.source
    is_the_file_alone = source == Source(video.path, find_sidecar=source.find_sidecar)  # no other sound, offset or rate
    if video.status != "ok" or not is_the_file_alone or not video.path.is_file():
        return None
    head = read_head(video.path)
    media_type = "video/mp4" if head[4:8] == b"ftyp" else "video/webm" if b"\x42\x82\x84webm" in head[:64] else None
    if media_type is None:
        return None
    with Tracks(source) as recording:
        has_sidecar = any(track.path != video.path for track in recording.tracks)
        if has_sidecar or not isinstance(recording.picture, PictureTrack):
            return None
        container = recording.picture.demuxer.container
        streams = [*container.streams.video, *container.streams.audio]
        # Of several tracks a browser may choose another, and without a duration it cannot seek.
        # Browsers differ on whether they apply a container's crop.
        is_plain = len(streams) == len(recording.tracks) and container.duration and not any(recording.picture.crop)
        return media_type if is_plain and all(_is_playable(stream, _CODECS[media_type]) for stream in streams) else None


def _is_playable(stream: Any, codecs: set[str]) -> bool:
    codec = stream.codec_context
    if codec is None or codec.name not in codecs or abs((stream.start_time or 0) * stream.time_base) > _MAX_OFFSET:
        return False
    return codec.pix_fmt in _PIXEL_FORMATS if stream.type == "video" else codec.channels <= 2


def divide(video: Video, seconds: float) -> tuple[int, float]:
    """Divide the video into equal parts of about `seconds`, and return their number and length."""
    count = max(round(video.duration / seconds), 1)
    return count, video.duration / count


def pieces_of(video: Video) -> tuple[int, float]:
    """Return the number of pieces in the video's preview, and their length in seconds."""
    return divide(video, _PIECE_SECONDS)


class Previews:
    """A cache of preview pieces in `folder`. Beyond `max_bytes`, the least recently used are deleted."""

    def __init__(self, folder: Path, max_bytes: int = CACHE_BYTES) -> None:
        self._folder, self._max_bytes = folder, max_bytes
        self._last_used: dict[Path, float] = {}

    def cached(self, video: Video, source: Source, piece: int) -> Path | None:
        """Return the file of a piece and mark it as used, or return None if it has not been made."""
        path = self._path(video, source, piece)
        if not path.exists():
            return None
        self._last_used[path] = time.monotonic()
        return path

    def make(self, video: Video, source: Source, piece: int) -> Path:
        """Return the file of a piece, transcoding it from `source` if needed. Only one thread may call this at a time.

        Raises `MissingError` if the video has no such piece.
        """
        count, length = pieces_of(video)
        if not 0 <= piece < count:
            raise MissingError(f"{video.name} has no piece {piece}. Give 0 to {count - 1}.")
        path, start = self._path(video, source, piece), video.start + piece * length
        if not self.cached(video, source, piece):
            self._evict()
            cut_clip(source, start, start + length, path, _PREVIEW_SIDE, _MAX_PREVIEW_FPS)
            self._last_used[path] = time.monotonic()
        return path

    def _path(self, video: Video, source: Source, piece: int) -> Path:
        name = digest(video.name, video.fingerprint, source == video.source, piece)
        return self._folder / f"{name}.{'mp4' if video.has_picture else 'wav'}"

    def _evict(self) -> None:
        total = 0
        for path in sorted(self._folder.iterdir(), key=lambda path: self._last_used.get(path, 0), reverse=True):
            total += path.stat().st_size
            if total > self._max_bytes:
                folders.discard(path)


def write_clip(source: Source, start: float, end: float, path: Path) -> None:
    """Cut a clip at full size. A sound that AAC cannot hold makes it QuickTime, and its suffix then becomes .mov."""
    cut_clip(source, start, end, path)
    if read_head(path)[4:12] == b"ftypqt  ":
        path.rename(path.with_suffix(".mov"))


def thumbnail(library: Library, video: Video, time: float) -> bytes:
    """Return a small JPEG of the picture at `time`. Raises `MissingError` if the video has no picture."""
    if not video.has_picture:
        raise MissingError(f"{video.name} has no picture.")
    if stored := library.stored(video):
        return stored.jpeg(int(nearest(stored.frame_times, time)))
    with library.clip(video) as clip:
        picture = Image.fromarray(clip.frame_at(time))
    return encode_jpeg(np.asarray(picture.resize(fit(picture.size, _THUMBNAIL_SIDE), reducing_gap=2)))


def sound_around(library: Library, video: Video, time: float) -> bytes:
    """Return an MP3 of the two seconds around `time`. Raises `MissingError` if the video has no sound."""
    if not video.has_sound:
        raise MissingError(f"{video.name} has no sound.")
    start = max(min(time - _SOUND_SECONDS / 2, video.end - _SOUND_SECONDS), video.start)
    end = min(start + _SOUND_SECONDS, video.end)
    if stored := library.stored(video):
        return encode_mp3(stored.sound(start, end), stored.sample_rate)
    with library.clip(video) as clip:
        return encode_mp3(clip.sound(start, end), SAMPLE_RATE)
