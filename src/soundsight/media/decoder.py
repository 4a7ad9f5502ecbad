"""Streams a whole recording in one pass and in constant memory."""

import math
from collections.abc import Generator, Iterator
from contextlib import AbstractContextManager

import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image

from soundsight.errors import SoundsightError
from soundsight.media.display import add_bars, fit, fit_inside, to_planes
from soundsight.media.frame_choice import choose_frames
from soundsight.media.images import load_image
from soundsight.media.mono import check_sample_rate
from soundsight.media.picture_track import PictureTrack
from soundsight.media.sound_track import silence
from soundsight.media.source import Source
from soundsight.media.tracks import Tracks
from soundsight.media.types import SAMPLE_RATE, Frame, Sound


class Decoder(AbstractContextManager["Decoder"]):
    """Iterates over the `Frame`s and `Sound` blocks of a recording. Each frame follows the sound that precedes it.

    If there is sound, its blocks are contiguous from `start` to `duration`.

    Args:
        source: The files or arrays to read.
        frame_rate: The real frames nearest `(k + 0.5) / frame_rate` are given. None gives every frame.
        short_side: Frames are scaled down to this many pixels on their shorter side. None keeps their size.
        sample_rate: The rate of the mono sound, in hertz.
        start: The time at which to begin, in seconds.
        end: The time before which to stop. None reads to the end.
        remove_bias: Subtract a DC offset if it is larger than the sound itself, and give muted sound as zeros.
        shortcuts: Decode a large, sparsely sampled video faster. A frame may then be slightly rougher, and may be up to
            half an interval from its usual time.
        as_planes: Give video frames as YUV planes (see `display`), for `VideoWriter.add_planes`.
        with_sound: Whether to give the sound, if there is any.

    Raises:
        SoundsightError: An argument is out of range, or the source cannot be read.
    """

    def __init__(
        self,
        source: Source,
        frame_rate: float | None,
        short_side: int | None,
        sample_rate: int = SAMPLE_RATE,
        start: float = 0.0,
        end: float | None = None,
        *,
        remove_bias: bool = False,
        shortcuts: bool = False,
        as_planes: bool = False,
        with_sound: bool = True,
    ):
        self._end = math.inf if end is None else end
        if frame_rate is not None and not 0 < frame_rate < math.inf:
            raise SoundsightError(f"The frame rate is {frame_rate}. Give a number above 0.")
        if short_side is not None and short_side < 1:
            raise SoundsightError(f"The short side is {short_side}. Give a number of pixels above 0.")
        if not 0 <= start <= self._end or math.isinf(start):
            raise SoundsightError(f"{source.path}: cannot read from {start} s to {end} s. Give 0 <= start <= end.")
        check_sample_rate(sample_rate)
        self.source = source
        self._frame_rate, self._short_side, self._sample_rate, self._start = frame_rate, short_side, sample_rate, start
        self._remove_bias, self._as_planes = remove_bias, as_planes
        sparse = (frame_rate, short_side) if shortcuts and frame_rate and short_side else None
        self._tracks = Tracks(source, sparse)
        self.has_picture = self._tracks.has_picture
        self.has_sound = with_sound and self._tracks.sound is not None
        self._items = self._interleave()

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Frame | Sound]:
        return self._items

    def close(self) -> None:
        """Stop decoding and close the files."""
        self._items.close()
        self._tracks.close()

    @property
    def duration(self) -> float:
        """The time at which the recording ends, or `end` if that is earlier. It is valid after iteration."""
        return min(self._end, max([0.0, *(track.end for track in self._tracks.tracks)]))

    @property
    def problem(self) -> str | None:
        """Why the file was only partly read, or None. It is valid after iteration."""
        return self._tracks.problem

    def _interleave(self) -> Generator[Frame | Sound, None, None]:
        rate = self._sample_rate
        position = round(self._start * rate)
        with self._tracks:
            blocks = self._blocks(position)
            for frame in self._frames():
                while self.has_sound and position < round(frame.time * rate):
                    # Pad a sound that has ended with silence, so that callers do not buffer frames waiting for it.
                    block = next(blocks, None) or next(silence(position, round(frame.time * rate), rate))
                    position = block.end
                    yield block
                yield frame
            for block in blocks:
                position = block.end
                yield block
            if self.has_sound:
                yield from silence(position, round(self.duration * rate), rate)

    def _frames(self) -> Iterator[Frame]:
        if self._tracks.is_still:
            image = Image.fromarray(load_image(self.source.path))
            yield Frame(self._start, np.array(image.resize(fit(image.size, self._short_side))))
        elif track := self._tracks.picture:
            size, scaler = fit(track.size, self._short_side), VideoReformatter()
            for time, frame in choose_frames(track, self._frame_rate, self._start, self._end):
                shape = track.size_of(frame)
                inner = size if shape == track.size else fit_inside(shape, size)
                ready = None
                if self._as_planes and inner == size and isinstance(track, PictureTrack):
                    ready = track.display_of(frame).ready_planes(frame, size)
                if ready is None:
                    pixels = add_bars(track.pixels(frame, inner), size)
                    ready = to_planes(pixels, scaler) if self._as_planes else pixels
                yield Frame(time, ready)

    def _blocks(self, start: int) -> Iterator[Sound]:
        if not (self.has_sound and self._tracks.sound):
            return
        if self._remove_bias:
            self._tracks.sound.remove_bias()
        end = None if math.isinf(self._end) else round(self._end * self._sample_rate)
        for block in self._tracks.sound.blocks(start, self._sample_rate):
            if end is not None and block.end >= end:
                if block.start < end:
                    yield Sound(block.start, block.samples[: end - block.start])
                return
            yield block
