"""Writes MP4 files that every browser can play, or QuickTime files for a sound that AAC cannot hold."""

import math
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
from soundsight.media.rates import exact_rate
from soundsight.media.types import SAMPLE_RATE, Pixels, Samples
from soundsight.media.writing import TAG, new_file, refuse_foreign_file

_FEWEST_TICKS_PER_SECOND = 90_000
_AAC_LAYOUTS = {"mono": "mono", "stereo": "stereo", "5.1": "5.1", "5.1(side)": "5.1", "7.1": "7.1"}
_AAC_BIT_RATE = 96_000  # for each channel of a sound that is kept as it is
_MATROSKA_ERROR = 5e-7  # relative; FFmpeg reads 60000/1001 from Matroska as 19001/317
_BT709_MATRIX = 1  # as AVColorSpace
# Without B-frames, packets leave in display order, so MP4 derives the right duration for frames at uneven times.
_X264_OPTIONS = {"preset": "veryfast", "crf": "20", "bf": "0"}
_QUICK_X264_OPTIONS = _X264_OPTIONS | {
    "preset": "superfast",
    "crf": "22",
    "x264-params": "partitions=none:weightp=0:aq-mode=0:scenecut=0",
}


def aac_holds(layout: str, sample_rate: int) -> bool:
    """Return whether AAC can keep a sound's channels and rate in a form that players know."""
    return layout in _AAC_LAYOUTS and sample_rate in (av.Codec("aac", "w").audio_rates or ())


class VideoWriter:
    """Writes H.264 video and AAC sound inside a `with` block. The file appears only if the block succeeds.

    Args:
        path: The file to write. An existing file is replaced only if soundsight made it.
        size: The width and height. An odd one grows by a repeated pixel, since 4:2:0 needs even sizes.
        frame_rate: The nominal frames per second. Each frame also has its own time.
        sample_rate: The rate of the samples given to `add_sound`, which start at time 0.
        with_sound: Whether the file has a sound track.
        layout: The layout of those samples' channels, such as "stereo". The file then keeps it and their rate,
            and is QuickTime with PCM unless `aac_holds` them. By default they are mono, and become 48 kHz.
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
        layout: str | None = None,
        quick: bool = False,
    ):
        self.path = Path(path)
        refuse_foreign_file(self.path)
        self._size, self._sample_rate, self._with_sound, self._quick = size, sample_rate, with_sound, quick
        self._layout = layout and _AAC_LAYOUTS.get(layout, layout)
        self._is_pcm = layout is not None and not aac_holds(layout, sample_rate)
        self._frame_rate = rate = exact_rate(frame_rate, _MATROSKA_ERROR)
        # A frame must last a whole number of ticks, or the file's rate is not exact.
        self._ticks_per_second = rate.numerator * math.ceil(_FEWEST_TICKS_PER_SECOND / rate.numerator)
        self._converter = VideoReformatter()
        self._last_tick = -1
        self._samples_written = 0

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            url = file_url(stack.enter_context(new_file(self.path)))
            kind = "mov" if self._is_pcm else "mp4"  # MP4 needs to know where each channel's speaker is
            self._container = stack.enter_context(av.open(url, "w", kind, options={"movflags": "+faststart"}))
            self._container.metadata["comment"] = TAG
            self._video = self._add_video_stream()
            self._audio = self._add_audio_stream() if self._with_sound else None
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
        tick = round(time * self._ticks_per_second)
        if self._last_tick < 0 < tick:
            self.add_planes(0, planes)
        frame = av.VideoFrame.from_ndarray(planes, FORMAT)
        frame.pts = self._last_tick = max(tick, self._last_tick + 1)
        frame.time_base = Fraction(1, self._ticks_per_second)
        self._encode_picture(frame)

    def add_sound(self, samples: Samples) -> None:
        """Append samples of shape (n,), or (channels, n) with a `layout`. They are dropped if the file has no sound."""
        if self._audio is None or not samples.size:
            return
        frame = audio_frame(to_float(samples).clip(-1, 1), self._sample_rate, self._layout or "mono")
        frame.pts, frame.time_base = self._samples_written, Fraction(1, self._sample_rate)
        self._samples_written += frame.samples
        self._container.mux(self._audio.encode(frame))

    def _add_audio_stream(self) -> av.AudioStream:
        layout, rate = self._layout, self._sample_rate
        if layout is None:
            return self._container.add_stream("aac", SAMPLE_RATE, layout="mono")
        if not self._is_pcm:
            bit_rate = _AAC_BIT_RATE * av.AudioLayout(layout).nb_channels
            return self._container.add_stream("aac", rate, layout=layout, bit_rate=bit_rate)
        stream = self._container.add_stream("pcm_s24le", rate, layout=layout)
        assert isinstance(stream, av.AudioStream)
        return stream

    def _add_video_stream(self) -> av.VideoStream:
        options = _QUICK_X264_OPTIONS if self._quick else _X264_OPTIONS
        stream = self._container.add_stream("libx264", self._frame_rate, options=options)
        assert isinstance(stream, av.VideoStream)
        codec = stream.codec_context
        codec.width, codec.height = (side + side % 2 for side in self._size)
        codec.pix_fmt = FORMAT
        codec.thread_type = "FRAME" if self._quick else "SLICE"  # with slices, the caller waits for each frame
        codec.time_base = Fraction(1, self._ticks_per_second)
        codec.gop_size = max(1, round(2 * self._frame_rate))  # a browser seeks to key frames
        codec.colorspace, codec.color_range = _BT709_MATRIX, ColorRange.MPEG
        codec.color_primaries, codec.color_trc = ColorPrimaries.BT709, ColorTrc.BT709
        return stream

    def _encode_picture(self, frame: av.VideoFrame | None) -> None:
        for packet in self._video.encode(frame):
            packet.duration = round(self._ticks_per_second / self._frame_rate)  # MP4 uses it for the last frame only
            self._container.mux(packet)

    def _flush(self, kind: type[BaseException] | None, *details: object) -> None:
        if kind is None:
            self._encode_picture(None)
            if self._audio is not None:
                self._container.mux(self._audio.encode(None))
