"""Whether a browser, given a file as it is, shows and sounds what was indexed, at the same times."""

from typing import Any

from soundsight.data.video import Video
from soundsight.media import Source
from soundsight.media.containers import read_head
from soundsight.media.picture_track import PictureTrack
from soundsight.media.recording import Recording

_CODECS = {"video/mp4": {"h264", "aac", "mp3float"}, "video/webm": {"vp8", "vp9", "opus", "vorbis"}}
_PIXEL_FORMATS = {"yuv420p", "yuvj420p"}
_SAME_TIME = 0.05  # seconds


def type_as_it_is(video: Video) -> str | None:
    """The media type under which to send the file itself, or None if it needs a preview."""
    source = video.source
    is_the_file_alone = source == Source(video.path, find_sidecar=source.find_sidecar)  # no other sound, offset or rate
    if video.status != "ok" or not is_the_file_alone or not video.path.is_file():
        return None
    head = read_head(video.path)
    media_type = "video/mp4" if head[4:8] == b"ftyp" else "video/webm" if b"\x42\x82\x84webm" in head[:64] else None
    if media_type is None:
        return None
    with Recording(source) as recording:
        has_sidecar = any(track.path != video.path for track in recording.tracks)
        if has_sidecar or not isinstance(recording.picture, PictureTrack):
            return None
        container = recording.picture.demuxer.container
        streams = [*container.streams.video, *container.streams.audio]
        # Of several tracks a browser may choose another, and without a duration it cannot seek.
        is_plain = len(streams) == len(recording.tracks) and container.duration
        return media_type if is_plain and all(_is_common(stream, _CODECS[media_type]) for stream in streams) else None


def _is_common(stream: Any, codecs: set[str]) -> bool:
    codec = stream.codec_context
    if codec is None or codec.name not in codecs or abs((stream.start_time or 0) * stream.time_base) > _SAME_TIME:
        return False
    return codec.pix_fmt in _PIXEL_FORMATS if stream.type == "video" else codec.channels <= 2
