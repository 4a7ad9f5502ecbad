"""Turning the images and sounds that a caller gives into the frame stacks and sound windows that a network takes."""

import heapq
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from numbers import Number
from pathlib import Path
from typing import Literal, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from soundsight.errors import SoundsightError
from soundsight.folders import PathLike
from soundsight.media import Clip, load_image, read, to_mono
from soundsight.media.tensors import as_array, from_tensor
from soundsight.media.types import Pixels, Samples
from soundsight.models.inputs import Inputs

Item = TypeVar("Item")
OneImage = PathLike | Image.Image | NDArray[np.generic] | Tensor
ImageLike = OneImage | Clip | Sequence[OneImage]  # a sequence is a stack of frames
SoundLike = PathLike | NDArray[np.generic] | Tensor | Clip

MAX_WINDOWS = 32
_WINDOWS_PER_READ = 128
_CLOCK_SLACK = 0.05  # seconds by which a time may pass the end, as when a rounded duration is typed


def as_stack(image: ImageLike, inputs: Inputs, at: float | None = None) -> Pixels:
    """Return an image as a uint8 (frames, height, width, 3) stack, at its own size.

    Args:
        image: A path, a PIL image, an array, a `Clip`, or a sequence of frames.
        inputs: The sizes that the model takes.
        at: The time in seconds at which to look at a video. The default is its middle.

    Raises:
        SoundsightError: If the image cannot be read or has the wrong number of frames, or `at` is outside the video.
    """
    image = from_tensor(image)
    if isinstance(image, str | os.PathLike):
        image = read(image)
    if isinstance(image, Clip) and image.is_still:
        frames = [image.frame_at(0)]
    elif isinstance(image, Clip):
        time = image.duration / 2 if at is None else _checked_time(at, image.duration, image.source.path)
        return inputs.stack_at(image, time)
    elif isinstance(image, list | tuple) or (isinstance(image, np.ndarray) and image.ndim == 4):
        frames = [load_image(frame) for frame in image]
    else:
        frames = [load_image(image)]
    if len(frames) != inputs.frames or len({frame.shape for frame in frames}) > 1:
        wanted = f"{inputs.frames} frames of one size, {inputs.frame_rate:g} a second" if inputs.frames > 1 else "one"
        remedy = "It needs motion: give a video, or a stack of frames." if inputs.frames > 1 else "Give one image."
        raise SoundsightError(f"The picture has {len(frames)} frame(s), and this model takes {wanted}. {remedy}")
    return np.stack(frames)


def aligned_time(clip: Clip, inputs: Inputs, at: float | None) -> float | None:
    """Return the time to use when a user asks for `at` in a clip. A time outside the clip is returned as it is."""
    if at is None or not 0 <= at <= clip.duration:
        return at
    return min(inputs.task.align(at, clip.frame_rate), clip.duration)


def as_windows(
    sound: SoundLike, inputs: Inputs, sample_rate: int, at: float | None = None, find_hit: bool = False
) -> Samples:
    """Return a sound as float32 (windows, samples), at the model's sample rate.

    With `at`, it is what `Inputs.cut_windows` gives for that time. Without it, a scene model gets up to
    `MAX_WINDOWS` of the loudest windows, loudest first, and an event model gets the middle one.

    Args:
        sound: A path, an array of samples or a `Clip`.
        inputs: The sizes that the model takes.
        sample_rate: The sample rate in Hz of a sound that is given as an array.
        at: A time in the sound, in seconds.
        find_hit: Whether an event model takes the onset nearest to `at` instead, or without `at` the loudest onset.

    Raises:
        SoundsightError: If the sound cannot be read or has no samples, or `at` is outside it.
    """
    rate, size = inputs.sample_rate, inputs.window_samples
    if isinstance(sound, str | os.PathLike):
        sound = read(sound)
    if isinstance(sound, Clip):
        clip, name = sound, sound.source.audio or sound.source.path
        if not clip.has_sound:
            raise SoundsightError(f"{name} has no sound. Give a sound file, or a video with a sound track.")
        length = round(clip.duration * rate)

        def samples(first: int, last: int) -> Samples:
            return clip.sound(first / rate, last / rate, rate)
    else:
        given = as_array(sound)
        if not given.size or (given.dtype.kind == "f" and not np.isfinite(given).any()):
            raise SoundsightError("A sound array has no finite samples. Give an array of samples.")
        array, name = to_mono(given, sample_rate, rate), Path("The sound")
        length = len(array)

        def samples(first: int, last: int) -> Samples:
            inside = array[max(first, 0) : max(last, 0)]
            before = min(max(-first, 0), last - first)
            return np.pad(inside, (before, last - first - before - len(inside)))

    def read_at_rate(start: float, end: float, wanted: int) -> Samples:
        first, count = round(start * rate), round((end - start) * wanted)
        return to_mono(samples(first, first + math.ceil(count * rate / wanted) + 1), rate, wanted)[:count]

    duration = length / rate
    at = None if at is None else _checked_time(at, duration, name)
    time = inputs.task.query_time(read_at_rate, duration, at, find_hit)
    if time is None and length > size:
        return np.stack(heapq.nlargest(MAX_WINDOWS, _overlapping_windows(samples, length, size), key=np.var))
    time = duration / 2 if time is None else time
    return inputs.cut_windows(lambda start, end: samples(round(start * rate), round(end * rate)), time, 0, duration)


def sound_examples(sound: SoundLike | Sequence[SoundLike]) -> Sequence[SoundLike]:
    """Return a query's sounds as a list. A list of numbers is one sound, and a list of anything else is several."""
    is_several = isinstance(sound, list | tuple) and sound and not isinstance(sound[0], Number | list | tuple)
    return cast(Sequence[SoundLike], sound if is_several else [sound])


def image_examples(image: ImageLike | Sequence[ImageLike], inputs: Inputs) -> Sequence[ImageLike]:
    """Return a query's pictures as a list. A list as long as the model's stack of frames is one picture."""
    is_several = isinstance(image, list | tuple) and image and not len(image) == inputs.frames > 1
    return cast(Sequence[ImageLike], image if is_several else [image])


def require_list(things: Iterable[Item], name: Literal["image", "sound"], frames: int = 1) -> Iterable[Item]:
    """Return `things` after checking that it is a collection of images or of sounds, and not a single one.

    Iterating over a single one would take each of its letters, rows or colour planes for an item.

    Args:
        things: What the caller gave. A torch tensor is returned as an array.
        name: The kind of item.
        frames: The number of frames in the model's stacks.

    Raises:
        SoundsightError: If `things` looks like a single image or sound.
    """
    things, is_single = from_tensor(things), isinstance(things, str | os.PathLike | Image.Image | Clip)
    if isinstance(things, np.ndarray) and things.dtype.kind in "fiu":
        is_one_sound = things.ndim < 2 or things.shape[1] == things.shape[-1] <= 8  # mono, or up to 8 channels
        is_single = things.ndim < 4 + (frames > 1) if name == "image" else is_one_sound
    if is_single:
        raise SoundsightError(f"`{name}s` looks like a single one. Give a list: [{name}].")
    return things


def _overlapping_windows(samples: Callable[[int, int], Samples], length: int, size: int) -> Iterator[Samples]:
    """Yield windows of `size` samples that cover `length` samples, each overlapping the last by half or more."""
    starts = np.linspace(0, length - size, math.ceil(2 * (length - size) / size) + 1).round().astype(int)
    for some in np.split(starts, range(_WINDOWS_PER_READ, len(starts), _WINDOWS_PER_READ)):
        chunk = samples(int(some[0]), int(some[-1]) + size)
        yield from (chunk[start : start + size].copy() for start in some - some[0])


def _checked_time(at: float, duration: float, name: Path) -> float:
    if not 0 <= at <= duration + _CLOCK_SLACK:
        raise SoundsightError(f"{name} lasts {duration:.2f} s, so there is nothing at {at:g} s. Give a time within it.")
    return min(at, duration)
