"""Which files make up a recording."""

import math
import os
from collections.abc import Iterable, Set
from dataclasses import dataclass
from numbers import Real
from pathlib import Path

from soundsight.errors import SoundsightError
from soundsight.media.arrays import Arrays
from soundsight.media.limits import MAX_FRAME_RATE, MIN_FRAME_RATE

# Lossless first: of several sound files beside one video, the first is used.
SOUND_SUFFIXES = (
    *(".wav", ".flac", ".aiff", ".aif", ".w64", ".caf"),
    *(".m4a", ".mka", ".opus", ".ogg", ".oga", ".mp3", ".aac", ".ac3", ".wma"),
)
FPS_REMEDY = f"Give the frames a second, from {MIN_FRAME_RATE} to {MAX_FRAME_RATE}."


@dataclass(frozen=True)
class Source:
    """A video, sound or image file or a folder of numbered images, and where its sound comes from."""

    path: Path
    audio: Path | None = None  # a file whose sound replaces that of `path`
    channel: int | None = None  # counted from 0; None mixes them all
    offset: float = 0.0  # seconds by which the sound is late; reading cancels it
    find_sidecar: bool = True  # whether a video without sound looks for a sound file beside it
    fps: float | None = None  # frames a second: of images, or in place of what a video's file says
    arrays: Arrays | None = None  # with frames, `path` is only a name

    def __post_init__(self) -> None:
        if self.channel is not None and self.channel < 0:
            raise SoundsightError(f"{self.path}: there is no channel {self.channel}. Channels are counted from 0.")
        if not math.isfinite(self.offset):
            raise SoundsightError(f"{self.path}: the offset is {self.offset}. Give a number of seconds.")
        if self.fps is not None and not (isinstance(self.fps, Real) and MIN_FRAME_RATE <= self.fps <= MAX_FRAME_RATE):
            raise SoundsightError(f"{self.path}: fps is {self.fps!r}. {FPS_REMEDY}")
        if self.fps is not None:
            object.__setattr__(self, "fps", float(self.fps))


def find_sidecar(path: Path, siblings: Iterable[Path] | None = None) -> Path | None:
    """The sound file beside `path` that has the same stem, if there is one. The folder is never listed.

    `siblings` stands in for the disk. As a set it is not walked, so that a call costs the same in any folder.
    """
    suffixes = (spelling for suffix in SOUND_SUFFIXES for spelling in (suffix, suffix.upper(), suffix.title()))
    candidates = (candidate for suffix in suffixes if (candidate := path.with_suffix(suffix)) != path)
    if siblings is None:
        # Unlike Path.is_file, this does not raise where the longer suffix makes the name too long.
        return next(filter(os.path.isfile, candidates), None)
    listed = siblings if isinstance(siblings, Set) else set(siblings)
    return next((candidate for candidate in candidates if candidate in listed), None)
