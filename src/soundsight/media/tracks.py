"""Opens the picture and sound tracks of a source, and puts them on one clock."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from pathlib import Path
from typing import Any, TypeVar

import av

from soundsight.media.containers import check_declared_pixels, read_head
from soundsight.media.demuxer import Demuxer, Skews, is_artwork
from soundsight.media.errors import MediaError
from soundsight.media.frame_choice import Pictures
from soundsight.media.image_track import ImageTrack
from soundsight.media.images import image_formats, open_image
from soundsight.media.numbered import is_sequence
from soundsight.media.picture_track import PictureTrack
from soundsight.media.skew import NEAR, find_skews
from soundsight.media.sound_choice import Group, group_streams, group_with_sound, join
from soundsight.media.sound_track import ArraySound, MonoTracks, SoundTrack
from soundsight.media.source import Arrays, Source, find_sidecar

Sounds = SoundTrack | MonoTracks | ArraySound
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
            _check_track(source.path, source.track, 1)
            self.sound = ArraySound(source.path, arrays.samples, arrays.sample_rate)
        elif source.audio is not None:
            self.sound = self._open_sound(source.audio)
        elif self.picture and not self.sound and may_have_sidecar and (sidecar := find_sidecar(source.path)):
            try:
                self.sound = self._open_sound(sidecar)
            except MediaError as error:  # the user did not name this file, so the video is still read
                if source.track:
                    raise
                self._missing = f"{sidecar.name}: {error.reason}"
        if self.sound:
            self.sound.choose_channel(source.channel)
            self.sound.delay(source.offset)

    def _open_main_file(self) -> None:
        source, path, picture = self.source, self.source.path, None
        self.is_still = _is_still(path)
        if not self.is_still:
            picture, self.sound = self._open_file(path, is_heard=source.audio is None and source.arrays is None)
            if not picture and not self.sound:
                raise MediaError(path, "it holds no picture or sound that can be decoded")
        if source.fps:
            if not picture:
                raise MediaError(path, "it has no moving picture for fps to apply to", "Leave fps out.")
            picture.retime(source.fps)
        self.picture = picture

    def _open_sound(self, path: Path) -> SoundTrack | MonoTracks:
        sound = None if _is_still(path) else self._open_file(path, is_heard=True)[1]
        if sound is None:
            raise MediaError(path, "it has no sound", "Give a sound file, or a video with sound.")
        return sound

    def _open_file(
        self, path: Path, is_heard: bool, skews: Skews = ()
    ) -> tuple[PictureTrack | None, SoundTrack | MonoTracks | None]:
        """Open a file's picture and sound. `is_heard` is false if the sound will be replaced, so that any will do."""
        with ExitStack() as files:
            first = files.enter_context(closing(Demuxer(path, skews)))
            streams, track = first.container.streams, self.source.track if is_heard else None
            has_video = any(not is_artwork(stream) for stream in streams.video)
            videos = [stream.index for stream in candidates(streams.video)]
            groups = self._sound_groups(first) if is_heard else [(one.index,) for one in candidates(streams.audio)]
            is_track_asked = track is not None and bool(streams.audio)
            picture = next(_that_decode(PictureTrack(first, index, self._sparse) for index in videos), None)

            sounds: list[SoundTrack] = []
            for group in groups:
                others = (files.enter_context(closing(Demuxer(path, skews))) for _ in group)
                demuxers = itertools.chain([] if picture else [first], others)
                if sounds := list(_that_decode(map(SoundTrack, demuxers, group))):
                    break
            if is_track_asked and not sounds:
                raise MediaError(path, f"its sound track {track} cannot be decoded", "Choose another track.")

            is_suspect = picture and not skews and any(_starts_apart(picture, sound) for sound in sounds)
            if picture and is_suspect and (found := find_skews(path, first.version, picture.index)):
                return self._open_file(path, is_heard, found)
            for sound in sounds:
                if sound.index not in dict(skews):  # a sound on another clock begins with the picture
                    sound.origin = (picture or sounds[0]).origin
            if path == self.source.path and has_video and not picture:
                check_declared_pixels(path)
                self._missing = "its picture cannot be decoded"
            self._files.enter_context(files.pop_all())
        return picture, join(sounds) if sounds else None

    def _sound_groups(self, demuxer: Demuxer) -> list[Group]:
        """Return the sounds of a file that may be read, with the best first."""
        streams, track, channel = demuxer.container.streams, self.source.track, self.source.channel
        if track is not None and streams.audio:
            _check_track(demuxer.path, track, len(streams.audio))
            return [(stream.index,) for stream in candidates(streams.audio[track : track + 1])]
        groups = group_streams(candidates(streams.audio))
        channels = {stream.index: stream.codec_context.channels for stream in candidates(streams.audio)}
        fitting = tuple(group for group in groups if sum(map(channels.__getitem__, group)) > (channel or 0))
        best = group_with_sound(demuxer.path, demuxer.version, fitting) if len(fitting) > 1 else None
        return sorted(groups, key=lambda group: (group != best, group not in fitting))


def _check_track(path: Path, track: int | None, count: int) -> None:
    if track is not None and track >= count:
        remedy = f"Tracks are counted from 0, and its last is {count - 1}."
        raise MediaError(path, f"it has no sound track {track}", remedy)


def _starts_apart(picture: PictureTrack, sound: SoundTrack) -> bool:
    return abs(picture.demuxer.starts[picture.index] - sound.demuxer.starts[sound.index]) > NEAR


def _is_still(path: Path) -> bool:
    formats = image_formats(read_head(path))
    if not formats:
        return False
    with open_image(path) as image:
        return not (image.format in ("GIF", "PNG") and getattr(image, "is_animated", False))


def candidates(streams: Sequence[Any]) -> list[Any]:
    """Return the streams that have a decoder, with the default stream first."""
    usable = [stream for stream in streams if stream.codec_context is not None and not is_artwork(stream)]
    return sorted(usable, key=lambda stream: not stream.disposition & av.stream.Disposition.default)


def _that_decode(tracks: Iterator[TrackT]) -> Iterator[TrackT]:
    return (track for track in tracks if track.begin() is not None)
