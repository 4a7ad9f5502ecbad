"""Tells from its content whether a file is video, sound, an image or something else."""

from pathlib import Path
from typing import Literal

from soundsight.folders import PathLike
from soundsight.media.containers import read_head
from soundsight.media.errors import LimitError, MediaError
from soundsight.media.images import image_formats
from soundsight.media.numbered import IMAGE_SUFFIXES, is_sequence, numbered_images
from soundsight.media.source import SOUND_SUFFIXES, Source
from soundsight.media.tracks import Tracks

VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".3gp", ".ogv", ".mxf", ".dv"),
    *(".mpg", ".mpeg", ".vob", ".ts", ".mts", ".m2ts"),
}
_MEDIA_SUFFIXES = {*SOUND_SUFFIXES, *VIDEO_SUFFIXES, *IMAGE_SUFFIXES}
_TYPESCRIPT_SUFFIXES = {".ts", ".mts"}
_MEDIA_SIGNATURES = (b"\x1a\x45\xdf\xa3", b"OggS", b"fLaC", b"FLV\x01", b"\xff\xd8\xff", b"\x89PNG")
# Archives and documents can hold media, which FFmpeg would find and play.
_WRAPPER_SIGNATURES = (b"%PDF", b"PK\x03\x04", b"Rar!", b"\xd0\xcf\x11\xe0", b"SQLite", b"ARROW1", b"\x93NUMPY")
_APPLE_DOUBLE = b"\x00\x05\x16\x07"


def probe(path: PathLike) -> Literal["video", "sound", "image", "other"]:
    """Open a file or image sequence, and return "video", "sound", "image" or "other".

    Raises:
        MediaError: The file is media, or is named as if it were, and cannot be opened.
    """
    path = Path(path)
    if is_sequence(path):
        numbered_images(path)
        return "video"
    head = read_head(path)
    if _is_wrapper(path, head):
        return "other"
    try:
        with Tracks(Source(path, find_sidecar=False)) as tracks:
            return "image" if tracks.is_still else "video" if tracks.picture else "sound"
    except MediaError as error:
        if isinstance(error, LimitError) or _claims_to_be_media(path, head):
            raise
        return "other"


def looks_like_footage(path: Path) -> bool:
    """Return whether the first bytes show that `probe` would say "video" or "sound", or else raise."""
    if is_sequence(path):
        return True
    head = read_head(path)
    return _claims_to_be_media(path, head) and not (image_formats(head) or _is_wrapper(path, head))


def _is_wrapper(path: Path, head: bytes) -> bool:
    is_archive = head.startswith(_WRAPPER_SIGNATURES) or head[257:262] == b"ustar"
    return is_archive or path.name.startswith("._") or head.startswith(_APPLE_DOUBLE)


def _claims_to_be_media(path: Path, head: bytes) -> bool:
    if head.startswith(_MEDIA_SIGNATURES) or head[4:8] == b"ftyp" or head[8:12] in (b"AVI ", b"WAVE"):
        return True
    suffix = path.suffix.lower()
    is_text = bool(head) and b"\0" not in head
    return suffix in _MEDIA_SUFFIXES and not (is_text and suffix in _TYPESCRIPT_SUFFIXES)
