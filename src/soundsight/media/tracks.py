"""Opens the picture and sound tracks of a source, and puts them on one clock."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import Path
from typing import TypeVar

import av

from soundsight.media.containers import check_declared_pixels, read_head
from soundsight.media.demuxer import Demuxer, is_artwork
from soundsight.media.errors import MediaError
from soundsight.media.frame_choice import Pictures
from soundsight.media.image_track import ImageTrack
from soundsight.media.images import image_formats, open_image
from soundsight.media.numbered import is_sequence
from soundsight.media.picture_track import PictureTrack
from soundsight.media.sound_track import ArraySound, SoundTrack
from soundsight.media.source import Arrays, Source, find_sidecar

Sounds = SoundTrack | ArraySound
TrackT = TypeVar("TrackT", PictureTrack, SoundTrack)


class Tracks(AbstractContextManager["Tracks"]):
    """The open tracks of a source. Each has its own file handle, so neither is buffered while the other is read.

    `sparse` is passed on to `PictureTrack`. A source that cannot be read raises `MediaError`.

    Attributes:
        picture: The video track, or None for a still image or a sound file.
        sound: The sound track, or None.
        is_still: Whether the source is a single image.
    """

    def __init__(self, source: Source, sparse: tuple[float, int] | None = None):
        self.source, self._sparse = source, sparse
        self.picture: Pictures | None = None
        self.sound: Sounds | None = None
        self._missing: str | None = None  # why an expected track could not be opened
        self.is_still = False
        with ExitStack() as self._files:
            self._open_tracks()
            self._files = self._files.pop_all()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the files."""
        self._files.close()

    @property
    def has_picture(self) -> bool:
        """Whether there is a video track or a still image."""
        return self.is_still or self.picture is not None

    @property
    def tracks(self) -> list[Pictures | Sounds]:
        """The picture and sound tracks that exist."""
        return [track for track in (self.picture, self.sound) if track]

    @property
    def problem(self) -> str | None:
        """Why a part of the source could not be read, or None."""
        for track in self.tracks:
            if track.problem:
                return track.problem if track.path == self.source.path else f"{track.path.name}: {track.problem}"
        return self._missing

    def _open_tracks(self) -> None:
        source, arrays = self.source, self.source.arrays or Arrays()
        may_have_sidecar = source.find_sidecar
        if arrays.frames is not None:
            assert source.fps
            self.picture = ImageTrack(source.path, range(arrays.frame_count), arrays.picture, source.fps)
            may_have_sidecar = False
        elif is_sequence(source.path):
            self.picture = ImageTrack.of_files(source.path, source.fps)
            may_have_sidecar &= bool(source.path.name) and not source.path.suffix  # take.1 is not take.2
        else:
            self._open_main_file()
        if arrays.samples is not None:
            self.sound = ArraySound(source.path, arrays.samples, arrays.sample_rate)
        elif source.audio is not None:
            self.sound = self._open_sound(source.audio)
        elif self.picture and not self.sound and may_have_sidecar and (sidecar := find_sidecar(source.path)):
            try:
                self.sound = self._open_sound(sidecar)
            except MediaError as error:  # the user did not name this file, so the video is still read
                self._missing = f"{sidecar.name}: {error.reason}"
        if self.sound:
            self.sound.choose_channel(source.channel)
            self.sound.origin += source.offset

    def _open_main_file(self) -> None:
        path, picture = self.source.path, None
        self.is_still = _is_still(path)
        if not self.is_still:
            picture, self.sound = self._open_file(path)
            if not picture and not self.sound:
                raise MediaError(path, "it holds no picture or sound that can be decoded")
        if self.source.fps:
            if not picture:
                raise MediaError(path, "it has no moving picture for fps to apply to", "Leave fps out.")
            picture.retime(self.source.fps)
        self.picture = picture

    def _open_sound(self, path: Path) -> SoundTrack:
        sound = None if _is_still(path) else self._open_file(path)[1]
        if sound is None:
            raise MediaError(path, "it has no sound", "Give a sound file, or a video with sound.")
        return sound

    def _open_file(self, path: Path) -> tuple[PictureTrack | None, SoundTrack | None]:
        demuxer = self._open_demuxer(path)
        streams = demuxer.container.streams
        videos, sounds = _candidates(streams.video), _candidates(streams.audio)
        has_video = any(not is_artwork(stream) for stream in streams.video)
        picture = _first_that_decodes(PictureTrack(demuxer, index, self._sparse) for index in videos)
        if picture and sounds:
            demuxer = self._open_demuxer(path)
        sound = _first_that_decodes(SoundTrack(demuxer, index) for index in sounds)
        if picture and sound:
            sound.origin = picture.origin
        if path == self.source.path and has_video and not picture:
            check_declared_pixels(path)
            self._missing = "its picture cannot be decoded"
        return picture, sound

    def _open_demuxer(self, path: Path) -> Demuxer:
        return self._files.enter_context(closing(Demuxer(path)))


def _is_still(path: Path) -> bool:
    formats = image_formats(read_head(path))
    if not formats:
        return False
    with open_image(path) as image:
        return not (image.format in ("GIF", "PNG") and getattr(image, "is_animated", False))


def _candidates(streams: tuple[av.stream.Stream, ...]) -> list[int]:
    """Return the indices of the streams that have a decoder, with the default stream first."""
    usable = [stream for stream in streams if stream.codec_context is not None and not is_artwork(stream)]
    usable.sort(key=lambda stream: not stream.disposition & av.stream.Disposition.default)
    return [stream.index for stream in usable]


def _first_that_decodes(tracks: Iterator[TrackT]) -> TrackT | None:
    return next((track for track in tracks if track.begin() is not None), None)
