"""Describes where a recording's frames and sound come from: files, or arrays that a caller holds in Python."""

import hashlib
import math
import os
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from soundsight.errors import SoundsightError
from soundsight.media.errors import MAX_FRAME_RATE, MIN_FRAME_RATE
from soundsight.media.images import load_image
from soundsight.media.tensors import as_array
from soundsight.media.types import Pixels
from soundsight.spelling import spellings

Frames = Any  # a sequence of images, or a (T, H, W, 3) array of any library: NumPy, HDF5, zarr, torch

# Lossless first: of several sound files beside one video, the first is used.
SOUND_SUFFIXES = (
    *(".wav", ".flac", ".aiff", ".aif", ".w64", ".caf"),
    *(".m4a", ".mka", ".opus", ".ogg", ".oga", ".mp3", ".aac", ".ac3", ".wma"),
)
FPS_REMEDY = f"Give the frames a second, from {MIN_FRAME_RATE} to {MAX_FRAME_RATE}."


@dataclass(frozen=True, eq=False, repr=False)
class Arrays:
    """Frames and samples that were passed in from Python. They are not copied, so frames on a disk load lazily.

    Attributes:
        frames: A sequence of images, or an array of shape (T, H, W, 3).
        samples: The sound, of shape (channels, n).
        sample_rate: The rate of `samples` in hertz.
    """

    frames: Frames | None = None
    samples: np.ndarray | None = None
    sample_rate: int = 0

    @property
    def frame_count(self) -> int:
        """The number of frames, which is 0 if there is only sound."""
        if self.frames is None:
            return 0
        return len(self.frames) if isinstance(self.frames, Sequence) else self.frames.shape[0]

    def picture(self, index: int) -> Pixels:
        """Return the frame at `index` as RGB of shape (height, width, 3)."""
        assert self.frames is not None
        image = self.frames[index]
        return load_image(image if isinstance(image, str | os.PathLike | Image.Image) else as_array(image))

    def digest(self) -> str:
        """Return a hash of every pixel and sample."""
        state = hashlib.sha256(str(self.sample_rate).encode())
        for side in (map(self.picture, range(self.frame_count)), () if self.samples is None else self.samples):
            for array in side:
                state.update(f"{array.shape}{array.dtype}".encode())
                state.update(np.ascontiguousarray(array).data)
        return state.hexdigest()


def check_frames(frames: Frames) -> None:
    """Raise `SoundsightError` unless `frames` is a non-empty sequence of images or array of frames."""
    remedy = "Give a path, a (T, H, W, 3) array or a list of images."
    if isinstance(frames, Sequence) and not isinstance(frames, bytes):
        shape: tuple[int, ...] = (len(frames),)
    elif not hasattr(frames, "shape"):
        raise SoundsightError(f"Cannot read pictures from a {type(frames).__name__}. {remedy}")
    else:
        shape = tuple(frames.shape)
        # (H, W, 3) is one picture, though it could pass for H grey ones.
        if not ((len(shape) == 4 and {1, 3, 4} & {shape[1], shape[3]}) or (len(shape) == 3 and shape[2] > 4)):
            raise SoundsightError(f"The frames have the shape {shape}. {remedy}")
    if not shape[0]:
        raise SoundsightError(f"There are no frames. {remedy}")


@dataclass(frozen=True)
class Source:
    """The files or arrays that make up one recording. An invalid value raises `SoundsightError`.

    Attributes:
        path: A video, sound or image file, or an image sequence. It is only a name if `arrays` has frames.
        audio: A file whose sound replaces that of `path`.
        channel: The sound channel to read, counted from 0. None mixes them all.
        offset: The seconds by which the sound is late. Reading corrects for it.
        find_sidecar: Whether a video without sound uses a sound file of the same name beside it.
        fps: The frame rate of images, or a rate that overrides a video's own.
        arrays: Frames or samples that were passed in from Python.
        track: The sound track to read, counted from 0 among those of its file. None chooses one that has sound.
    """

    path: Path
    audio: Path | None = None
    channel: int | None = None
    offset: float = 0.0
    find_sidecar: bool = True
    fps: float | None = None
    arrays: Arrays | None = None
    track: int | None = None

    def __post_init__(self) -> None:
        if self.channel is not None and self.channel < 0:
            raise SoundsightError(f"{self.path}: there is no channel {self.channel}. Channels are counted from 0.")
        if self.track is not None and self.track < 0:
            raise SoundsightError(f"{self.path}: there is no sound track {self.track}. Tracks are counted from 0.")
        if not math.isfinite(self.offset):
            raise SoundsightError(f"{self.path}: the offset is {self.offset}. Give a number of seconds.")
        if self.fps is not None and not (isinstance(self.fps, Real) and MIN_FRAME_RATE <= self.fps <= MAX_FRAME_RATE):
            raise SoundsightError(f"{self.path}: fps is {self.fps!r}. {FPS_REMEDY}")
        if self.fps is not None:
            object.__setattr__(self, "fps", float(self.fps))


def find_sidecar(path: Path, siblings: Iterable[Path] | None = None) -> Path | None:
    """Return the sound file beside `path` that has the same stem, in NFC or NFD, or None.

    The folder is never listed. If `siblings` is given, those paths are searched in place of the disk. Pass a set to
    make that take constant time.
    """
    suffixes = [case for suffix in SOUND_SUFFIXES for case in (suffix, suffix.upper(), suffix.title())]
    names = (stem + suffix for stem in spellings(path.stem) for suffix in suffixes if suffix != path.suffix)
    candidates = map(path.with_name, names)
    if siblings is None:
        # Unlike Path.is_file, this does not raise where the longer suffix makes the name too long.
        return next(filter(os.path.isfile, candidates), None)
    listed = siblings if isinstance(siblings, Set) else set(siblings)
    return next((candidate for candidate in candidates if candidate in listed), None)
