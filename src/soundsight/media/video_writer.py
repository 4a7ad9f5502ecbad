"""Writes MP4 files that every browser can play."""

from contextlib import ExitStack
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import av
from av.video.reformatter import ColorPrimaries, ColorRange, ColorTrc, VideoReformatter

from soundsight.folders import PathLike
from soundsight.media.containers import file_url
from soundsight.media.display import FORMAT, blend_overlay, to_planes
from soundsight.media.mono import audio_frame, to_float
from soundsight.media.types import SAMPLE_RATE, Pixels, Samples
from soundsight.media.writing import TAG, new_file, refuse_foreign_file

_TICKS_PER_SECOND = 90_000
_BT709_MATRIX = 1  # as AVColorSpace
# Without B-frames, packets leave in display order, so MP4 derives the right duration for frames at uneven times.
_X264_OPTIONS = {"preset": "veryfast", "crf": "20", "bf": "0"}
_QUICK_X264_OPTIONS = _X264_OPTIONS | {
    "preset": "superfast",
    "crf": "22",
    "x264-params": "partitions=none:weightp=0:aq-mode=0:scenecut=0",
}


class VideoWriter:
    """Writes H.264 video and AAC sound inside a `with` block. The file appears only if the block succeeds.

    Args:
        path: The file to write. An existing file is replaced only if soundsight made it.
        size: The width and height. An odd one grows by a repeated pixel, since 4:2:0 needs even sizes.
        frame_rate: The nominal frames per second. Each frame also has its own time.
        sample_rate: The rate of the samples given to `add_sound`, which start at time 0.
        with_sound: Whether the file has a sound track.
        quick: Encode in background threads and in under half the time, for a slightly larger file.

    Raises:
        SoundsightError: The file cannot be written or replaced.
    """

    def __init__(
        self,
        path: PathLike,
        size: tuple[int, int],
        frame_rate: float,
        sample_rate: int = SAMPLE_RATE,
        with_sound: bool = True,
        *,
        quick: bool = False,
    ):
        self.path = Path(path)
        refuse_foreign_file(self.path)
        self._size, self._frame_rate, self._sample_rate, self._with_sound = size, frame_rate, sample_rate, with_sound
        self._quick = quick
        self._converter = VideoReformatter()
        self._last_tick = -1
        self._samples_written = 0

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            url = file_url(stack.enter_context(new_file(self.path)))
            self._container = stack.enter_context(av.open(url, "w", "mp4", options={"movflags": "+faststart"}))
            self._container.metadata["comment"] = TAG
            self._video = self._add_video_stream()
            self._audio = self._container.add_stream("aac", SAMPLE_RATE, layout="mono") if self._with_sound else None
            self._container.start_encoding()
            stack.push(self._flush)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._stack.__exit__(*exception)

    def add_frame(self, time: float, pixels: Pixels) -> None:
        """Show RGB `pixels` of shape (H, W, 3) from `time` on. Times must not decrease. The first frame starts at 0."""
        width, height = self._size
        if pixels.shape != (height, width, 3):
            raise ValueError(f"expected pixels of shape {(height, width, 3)}, got {pixels.shape}")
        self.add_planes(time, to_planes(pixels, self._converter))

    def add_planes(self, time: float, planes: Pixels, overlay: Pixels | None = None) -> None:
        """Add a frame of YUV planes. An RGBA `overlay` of any size is first stretched over them, in place."""
        if overlay is not None:
            blend_overlay(planes, overlay, self._converter)
        tick = round(time * _TICKS_PER_SECOND)
        if self._last_tick < 0 < tick:
            self.add_planes(0, planes)
        frame = av.VideoFrame.from_ndarray(planes, FORMAT)
        frame.pts = self._last_tick = max(tick, self._last_tick + 1)
        frame.time_base = Fraction(1, _TICKS_PER_SECOND)
        self._encode_picture(frame)

    def add_sound(self, samples: Samples) -> None:
        """Append mono samples. They are dropped if the file has no sound."""
        if self._audio is None or not len(samples):
            return
        frame = audio_frame(to_float(samples).clip(-1, 1), self._sample_rate)
        frame.pts, frame.time_base = self._samples_written, Fraction(1, self._sample_rate)
        self._samples_written += len(samples)
        self._container.mux(self._audio.encode(frame))

    def _add_video_stream(self) -> av.VideoStream:
        rate = Fraction(self._frame_rate).limit_denominator(1001)
        options = _QUICK_X264_OPTIONS if self._quick else _X264_OPTIONS
        stream = self._container.add_stream("libx264", rate, options=options)
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.width, codec.height = (side + side % 2 for side in self._size)
        codec.pix_fmt = FORMAT
        codec.thread_type = "FRAME" if self._quick else "SLICE"  # with slices, the caller waits for each frame
        codec.time_base = Fraction(1, _TICKS_PER_SECOND)
        codec.gop_size = max(1, round(2 * self._frame_rate))  # a browser seeks to key frames
        codec.colorspace, codec.color_range = _BT709_MATRIX, ColorRange.MPEG
        codec.color_primaries, codec.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
        return stream

    def _encode_picture(self, frame: av.VideoFrame | None) -> None:
        for packet in self._video.encode(frame):
            packet.duration = round(_TICKS_PER_SECOND / self._frame_rate)  # MP4 uses it for the last frame only
            self._container.mux(packet)

    def _flush(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None:
            self._encode_picture(None)
            if self._audio is not None:
                self._container.mux(self._audio.encode(None))
