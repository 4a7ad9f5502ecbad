"""Opens media files with FFmpeg in such a way that it reads no other file and no network address."""

import io
import stat
from pathlib import Path
from typing import BinaryIO

import av
from av.container import InputContainer

from soundsight.media.errors import MAX_VIDEO_PIXELS, MediaError, check_pixels

# Only demuxers that read the one file they are given. That leaves out playlists, concat scripts and image patterns,
# and also those that take text for video.
_DEMUXERS = (
    "mov,matroska,avi,asf,flv,live_flv,mpegts,mpeg,ogg,mxf,nut,dv,rm,wtv,dhav,ivf,yuv4mpegpipe,gif,apng,"
    "h264,hevc,vvc,obu,m4v,mpegvideo,mjpeg,mpjpeg,h263,vc1,dnxhd,"
    "wav,w64,aiff,caf,au,flac,mp3,aac,loas,ac3,eac3,dts,truehd,amr,ape,wv,tta,tak,mpc,mpc8,dsf,voc,nistsphere"
)
# This follows MPEG-TS through changes of id that are too brief for `splices` to notice. As a container option, it would
# make PyAV warn about every other format.
_FOLLOW_NEW_IDS = {"merge_pmt_versions": "1"}
_UNKNOWN_RIFF_SIZE = 0x7FFF0000  # programs that write to a pipe put about 2 or 4 GB

DECODER_OPTIONS = {"threads": "1", "max_pixels": str(MAX_VIDEO_PIXELS)}
_UNFINISHED_MP4 = "its index is missing, as when a recording is cut off"
_NOT_MEDIA = "it is damaged, or is not a video, sound or image file"


def file_url(path: Path) -> str:
    """Return `path` as a `file:` URL, so that FFmpeg does not take a name like `13:28:35.mp4` for a protocol."""
    return f"file:{path}"


def read_head(path: Path) -> bytes:
    """Return the first 512 bytes of a file. Raises `MediaError` unless it is a readable regular file."""
    try:
        if not stat.S_ISREG(path.stat().st_mode):  # opening a pipe would wait for ever
            raise MediaError(path, "it is not a file", "Give a video, sound or image file.")
        with path.open("rb") as file:
            return file.read(512)
    except FileNotFoundError:
        raise MediaError(path, "there is no such file", "Check the path.") from None
    except OSError as error:
        raise MediaError(path, str(error.strerror).lower(), "Check the path and its permissions.") from None


def is_short_riff(path: Path) -> bool:
    """Return whether an AVI or WAV file is shorter than its header says, which FFmpeg does not report."""
    declared = int.from_bytes(read_head(path)[4:8], "little")
    return path.stat().st_size < declared < _UNKNOWN_RIFF_SIZE


def check_declared_pixels(path: Path) -> None:
    """Raise `LimitError` if a video's header declares too many pixels.

    The file is opened without decoders, because a decoder discards a size that is over `max_pixels`.
    """
    with open_container(path, {"codec_whitelist": "none"}) as container:
        for stream in container.streams.video:
            if stream.codec_context is not None:
                check_pixels(path, stream.codec_context.width, stream.codec_context.height, MAX_VIDEO_PIXELS)


def open_container(path: Path, decoder_options: dict[str, str] = DECODER_OPTIONS) -> InputContainer:
    """Open a file for reading with PyAV. Raises `MediaError` if it is missing, empty, damaged or not media."""
    head = read_head(path)
    if not head:
        raise MediaError(path, "the file is empty", "Copy or download it again.")
    try:
        return av.open(
            file_url(path),
            "r",
            options=decoder_options | _FOLLOW_NEW_IDS,
            container_options={"format_whitelist": _DEMUXERS, "protocol_whitelist": "file"},
        )
    except av.FFmpegError:
        raise MediaError(path, _UNFINISHED_MP4 if head[4:8] == b"ftyp" else _NOT_MEDIA) from None


def open_part(file: BinaryIO, part: range) -> InputContainer:
    """Open some bytes of an MPEG-TS file as if they were the whole. Raises `av.FFmpegError` if they are damaged."""
    return av.open(_Part(file, part), "r", "mpegts", options=DECODER_OPTIONS | _FOLLOW_NEW_IDS)


class _Part(io.RawIOBase):
    """A range of a file's bytes. It keeps its own position, so that several can share the file."""

    def __init__(self, file: BinaryIO, part: range):
        self._file, self._part, self._position = file, part, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        rest = self._part[self._position :]
        self._file.seek(rest.start)
        data = self._file.read(len(rest) if size < 0 else min(size, len(rest)))
        self._position += len(data)
        return data

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max((0, self._position, len(self._part))[whence] + offset, 0)
        return self._position
